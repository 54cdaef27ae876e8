"""The copies of finished jobs that DVC tracks, in `exports/<preset>/`.

A copy keeps its job's key in its path, so it can restore the job store after `dvc pull`.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from predseg.io.files import read_json, remove_path, write_atomically, write_json
from workflow.lib.paths import CHECKPOINT_FILE, JOBS_DIRECTORY, RECORD_FILE
from workflow.lib.plan.data import DataSource
from workflow.lib.plan.jobs import Job

EXPORTS_DIRECTORY = Path("exports")
_SOURCES_FILE = "data/digests.json"
_JOB_PATTERN = "*/*." + 12 * "[0-9a-f]"


def export_jobs(directory: Path, jobs: Iterable[Job]) -> None:
    """Update `directory` so that it contains a copy of each of `jobs`, and of no other job."""
    copies = {directory / job.directory.relative_to(JOBS_DIRECTORY): job.directory for job in jobs}
    for obsolete_copy in set(directory.glob("*/*")) - set(copies):
        remove_path(obsolete_copy)
    ignore = shutil.ignore_patterns(".*", CHECKPOINT_FILE)
    for copy, original in copies.items():
        if not (record := _read_valid_record(copy)) or record != _read_valid_record(original):
            remove_path(copy)
            with write_atomically(copy) as staged:
                shutil.copytree(original, staged, ignore=ignore, copy_function=shutil.copyfile)


def export_hashes(
    preset: str, sources: Mapping[str, DataSource], other_hashes: Mapping[str, Any]
) -> None:
    """Write the hashes of the custom `sources`, and each of `other_hashes` to `<name>.json`."""
    for name, hashes in other_hashes.items():
        write_json(EXPORTS_DIRECTORY / preset / f"data/{name}.json", hashes)
    custom_sources = {
        name: source.serialise_without_paths() for name, source in sources.items() if source.counts
    }
    write_json(EXPORTS_DIRECTORY / preset / _SOURCES_FILE, custom_sources)


def export_report(directory: Path, report: Job) -> None:
    """Export `report` with its metrics, its plots, its input jobs and its studies' results."""
    collect_job = report.get_input_job("source")
    study_jobs = [
        output.job
        for input_name in collect_job.inputs
        if input_name.startswith(("study_", "literal_", "multiscale_"))
        for output in collect_job.list_job_inputs(input_name)
    ]
    export_jobs(directory / "report", [report, *report.list_dependencies(), *study_jobs])
    report_directory = report.directory / "report"
    # DVC shows each metrics file as one row, so each model gets a file.
    remove_path(directory / "metrics")
    for model, scores in read_json(report_directory / "metrics.json").items():
        if isinstance(scores, dict):
            metrics = {name: scores[name] for name in ("ods", "ois", "ap")}
            write_json(directory / f"metrics/{model}.json", metrics)
    for name in "losses.csv", "curves.csv", "table1.md":
        shutil.copyfile(report_directory / name, directory / name)


def read_exported_sources(preset: str) -> dict[str, Any]:
    """Return the serialised data sources that `export_hashes` has written for `preset`, if any."""
    path = EXPORTS_DIRECTORY / preset / _SOURCES_FILE
    return read_json(path) if path.exists() else {}


def list_exported_jobs(preset: str = "*") -> dict[Path, Path]:
    """Return the copy of each exported job of `preset`, by its directory in the job store."""
    return {
        JOBS_DIRECTORY / copy.parent.name / copy.name: copy
        for stage in ("models", "scores", "report")
        for copy in EXPORTS_DIRECTORY.glob(f"{preset}/{stage}/{_JOB_PATTERN}")
    }


def remove_outdated_copies(preset: str) -> None:
    """Delete the copies of jobs that have run again, so that DVC reruns their stages."""
    for directory, copy in list_exported_jobs(preset).items():
        if (record := _read_valid_record(directory)) and record != _read_valid_record(copy):
            remove_path(copy)


def restore_job_store(preset: str) -> None:
    """Copy the files that the job store is missing from intact exports, with their job's time."""
    for directory, copy in list_exported_jobs(preset).items():
        missing_paths = [path for path in copy.iterdir() if not (directory / path.name).exists()]
        if not missing_paths or (directory / ".lock").exists():  # the job has run in this store
            continue
        if record := _read_valid_record(copy):
            for path in missing_paths:
                with write_atomically(directory / path.name) as staged:
                    (shutil.copytree if path.is_dir() else shutil.copyfile)(path, staged)
                    os.utime(staged, (record["time"],) * 2)


def _read_valid_record(directory: Path) -> dict[str, Any] | None:
    """Return a job's record, or None if a file is missing or truncated, as after a failed pull."""
    try:
        record = read_json(directory / RECORD_FILE)
        sizes = {name: (directory / name).stat().st_size for name in record["files"]}
    except OSError, ValueError:
        return None
    return record if sizes == record["files"] else None
