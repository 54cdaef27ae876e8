"""The steps around a script's body: logging, locking, validating the key and publishing outputs."""

import os
import platform
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from predseg.errors import PredsegError, format_warning
from predseg.io.files import (
    create_staging_path,
    list_local_staging_paths,
    read_json,
    remove_path,
    sync_file,
    write_json,
)
from predseg.runtime import disable_heap_trimming
from workflow.lib.cache.code_hash import hash_rule_code
from workflow.lib.cache.data_hash import hash_data
from workflow.lib.cache.locks import FileLock, Lease
from workflow.lib.cache.timestamps import create_timestamp
from workflow.lib.cluster.gpus import claim_gpu
from workflow.lib.paths import LEASE_FILE, RECORD_FILE

_STALE_KEY_MESSAGE = "changed after this job was planned. Nothing was written; run Snakemake again."
# The libraries whose versions are recorded, by module name.
_LIBRARIES = {name: name for name in ("h5py", "matplotlib", "numba", "numpy", "scipy", "torch")}
_LIBRARIES |= {"cv2": "opencv", "PIL": "pillow", "skimage": "scikit-image"}


class _Namespace:
    """Attribute access to `values`. An unknown name raises an error that lists the valid ones."""

    def __init__(self, kind: str, values: Mapping[str, Any]) -> None:
        self._kind, self._values = kind, values

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            valid_names = ", ".join(self._values) or "none"
            raise AttributeError(f"Unknown {self._kind} {name}. Valid names: {valid_names}.")
        return self._values[name]


class JobContext:
    """A script's view of its job.

    Attributes:
        input: The inputs by name: a `Path`, a list of them, or None for an absent optional input.
            Custom code is a dictionary of `file.py:Class` strings by component id.
        output: The outputs by name, as paths in `staging_directory`.
        settings: The settings from the plan, by name.
        params: The rule's `params`.
        spec: The rest of the job's plan, from `get_job_params` in `common.smk`.
        directory: The job directory, into which the outputs are moved on success.
    """

    def __init__(self, snakemake: Any) -> None:
        self.params, self.spec = snakemake.params, snakemake.params.job
        self.threads: int = snakemake.threads
        self.device: str = self.spec["device"]
        self.directory = Path(self.spec["directory"])
        self.staging_directory = create_staging_path(self.directory)
        self._input_paths = list(map(Path, snakemake.input))
        self._staged_paths = {
            path: self.staging_directory / path.relative_to(self.directory)
            for path in map(Path, snakemake.output)
        }

        inputs = {name: _convert_paths(value) for name, value in snakemake.input.items()}
        outputs = {
            name: self._staged_paths[Path(value)]
            for name, value in snakemake.output.items()
            if isinstance(value, str)
        }
        self.input = _Namespace("input", inputs | self.spec["non_file_inputs"])
        self.output = _Namespace("output", outputs)
        self.settings = _Namespace("setting", self.spec["settings"])

        self.gpu_lock: FileLock | None = None
        # The original standard error, before it is redirected to the log.
        self.terminal = os.fdopen(os.dup(sys.stderr.fileno()), "w", buffering=1)

    def echo_warnings(self) -> None:
        """Print warnings on the terminal as well as in the log."""

        def show_warning(message: Warning | str, *_: object) -> None:
            for stream in self.terminal, sys.stderr:
                stream.write(format_warning(message))

        warnings.showwarning = show_warning  # type: ignore[assignment]

    def build_provenance(self) -> dict[str, Any]:
        """Return the setting `provenance`, with the environments of the input jobs by rule."""
        steps: dict[str, list[dict[str, Any]]] = {}
        record_paths = (path.with_name(RECORD_FILE) for path in self._input_paths)
        for record in map(read_json, filter(Path.is_file, record_paths)):
            environments = steps.setdefault(record["rule"], [])
            if record["how"] not in environments:
                environments.append(record["how"])
        return self.settings.provenance | {"steps": steps}

    def is_finished(self) -> bool:
        """Return whether all outputs exist under their final names."""
        return all(map(Path.exists, self._staged_paths))

    def publish_outputs(self, environment: dict[str, Any]) -> None:
        """Write the job's record, and then move the staged outputs to their final paths."""
        files = [path for path in self.staging_directory.rglob("*") if path.is_file()]
        for path in files:
            sync_file(path)
        record = {
            "rule": self.spec["rule"],
            "how": environment,
            "time": create_timestamp(self._input_paths),
            "files": {str(p.relative_to(self.staging_directory)): p.stat().st_size for p in files},
        }
        write_json(self.directory / RECORD_FILE, record)
        for final_path, staged_path in self._staged_paths.items():
            remove_path(final_path)
            final_path.parent.mkdir(exist_ok=True)
            staged_path.rename(final_path)


@contextmanager
def manage_job[Context: JobContext](job: Context, snakemake: Any) -> Iterator[Context]:
    """Run the block once across processes, publish its outputs atomically, and exit.

    The block's output goes to the log. Nothing is published if the code or data in the job's key
    has changed since it was planned.
    """
    # A download's progress bar stays on the terminal.
    _redirect_to_log(snakemake.log[0], keep_stderr=snakemake.rule == "download")
    disable_heap_trimming()
    print(f"{snakemake.rule} on {job.device}, with {job.threads} threads: {job.directory}")
    lock, lease = FileLock(job.directory / ".lock"), Lease(job.directory / LEASE_FILE)
    # A process that was suspended until its `lease` expired can run the job concurrently.
    publish_lease = Lease(job.directory / f"{LEASE_FILE}-publish")
    try:
        if not (lock.acquire() and lease.try_acquire()):
            print("Waiting for another process that is running this job.")
            lock.acquire(wait=True)
            lease.acquire()
        if lock.is_supported:  # it proves only that no other process on this host runs the job
            for abandoned_path in list_local_staging_paths(job.directory):
                remove_path(abandoned_path)
        with publish_lease:
            if job.is_finished():
                print("Another process has finished this job.")
                sys.exit()
            remove_path(job.directory / RECORD_FILE)
        _validate_code_hash(job)
        if job.device == "cuda":
            _acquire_gpu(job)
        _validate_data_hashes(job)
        environment, start_time = _describe_environment(job), time.monotonic()
        job.staging_directory.mkdir()
        yield job
        _validate_data_hashes(job)
        with publish_lease:
            if not job.is_finished():
                job.publish_outputs(environment)
        print(f"Done in {time.monotonic() - start_time:.1f} s.")
    except Exception as error:
        # With --quiet, Snakemake does not show the log of a failed job.
        print(f"Error: {error}\nSee {snakemake.log[0]}", file=job.terminal)
        if isinstance(error, PredsegError | OSError):
            sys.exit(f"Error: {error}")
        raise
    finally:
        remove_path(job.staging_directory)
        lease.release()
    # The outputs are synced, and unloading torch and Numba would take a third of a short job.
    os._exit(0)


@cache
def read_commit(directory: Path, *dirty_paths: str) -> str | None:
    """Return the abbreviated HEAD of the checkout whose root is `directory`, or None without one.

    The result ends in `-dirty` if there are uncommitted changes in `dirty_paths`.
    """
    if not (shutil.which("git") and (directory / ".git").exists()):
        return None

    def run_git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout.strip()

    commit = run_git("rev-parse", "--short=12", "HEAD")
    if commit and dirty_paths and run_git("status", "--porcelain", *dirty_paths):
        return f"{commit}-dirty"
    return commit or None


def _convert_paths(value: Any) -> Path | list[Path]:
    return Path(value) if isinstance(value, str) else list(map(Path, value))


def _redirect_to_log(log_path: str, keep_stderr: bool) -> None:
    with Path(log_path).open("w") as log:
        for stream in (sys.stdout,) if keep_stderr else (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    warnings.formatwarning = format_warning


def _validate_code_hash(job: JobContext) -> None:
    # The script's imports are loaded by now, so later edits cannot affect them.
    if hash_rule_code(job.spec["rule"], job.spec["registry_entries"]) != job.spec["code_hash"]:
        raise PredsegError(f"The code {_STALE_KEY_MESSAGE}")


def _validate_data_hashes(job: JobContext) -> None:
    for key, path, kind in job.spec["hashed_data"]:
        if kind == "code":
            from workflow.lib.cache.custom_code import is_class_unchanged

            is_unchanged = is_class_unchanged(key, path)
        else:
            is_unchanged = hash_data(kind, Path(path)).key == key
        if not is_unchanged:
            raise PredsegError(f"{path} {_STALE_KEY_MESSAGE}")


def _acquire_gpu(job: JobContext) -> None:
    """Check that CUDA works. A local job first waits for a GPU; Slurm assigns a cluster job's."""
    import torch

    from predseg.model.devices import validate_device

    if job.spec["is_local"] and (gpu_count := torch.cuda.device_count()):
        print("Waiting for a free GPU.")
        job.gpu_lock = claim_gpu(gpu_count)
    try:
        validate_device(job.device)
    except PredsegError as error:
        raise PredsegError(
            f"This job needs a GPU, but {error} See docs/cluster.md to install CUDA torch, "
            "or use the CPU with --config device=cpu."
        ) from error


def _describe_environment(job: JobContext) -> dict[str, Any]:
    """Return the job's commit, versions and device. It contains no paths, as it is published."""
    versions = {"predseg": version("predseg"), "python": platform.python_version()}
    for module, library in _LIBRARIES.items():
        if module in sys.modules:
            versions[library] = sys.modules[module].__version__
    return {
        "commit": job.spec["commit"],
        "code": job.spec["code_hash"],
        "versions": versions,
        "device": job.device,
        "threads": job.threads,
    }
