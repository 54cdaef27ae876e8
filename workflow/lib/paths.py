"""The layout of the scratch directory, which contains each job's outputs, log and benchmark."""

import os
from pathlib import Path


def resolve_in_workspace(path: str) -> Path:
    """Expand `path`. In a queued or `--temp` DVC experiment, it is relative to the main checkout.

    DVC runs those in a copy of the tracked files under `.dvc/`, which it deletes afterwards.
    """
    dvc_root = os.environ.get("DVC_ROOT")
    if dvc_root and Path.cwd().is_relative_to(Path(dvc_root, ".dvc").resolve()):
        return dvc_root / Path(path).expanduser()
    return Path(path).expanduser()


SCRATCH_DIRECTORY = resolve_in_workspace(os.environ.get("PREDSEG_SCRATCH") or "scratch")
JOBS_DIRECTORY = SCRATCH_DIRECTORY / "jobs"  # the job store: <rule>/<name>.<key>/
LOGS_DIRECTORY = SCRATCH_DIRECTORY / "logs"
BENCHMARKS_DIRECTORY = SCRATCH_DIRECTORY / "benchmarks"

# The files in a job directory that are not outputs of its rule.
RECORD_FILE = "record.json"  # a finished job's provenance, timestamp and file sizes
CHECKPOINT_FILE = "checkpoint.safetensors"  # the state from which a training job resumes
LEASE_FILE = ".lease"  # exists while a process runs the job


def get_job_directory(path: str | Path) -> Path | None:
    """Return the job directory that contains `path`, or None for a path outside the job store."""
    if not Path(path).is_relative_to(JOBS_DIRECTORY):
        return None
    parts = Path(path).relative_to(JOBS_DIRECTORY).parts
    return JOBS_DIRECTORY.joinpath(*parts[:2]) if len(parts) > 2 else None
