"""Patches to Snakemake's internals, for behaviour that it has no option for.

Modification times: Snakemake fails a job and deletes its output if any input, even an `ancient`
one, is dated later, and it reruns a job whose output came from a node with a slow clock.

Shared outputs: Snakemake assumes that no other run uses its files. It deletes a job's outputs when
the job starts, even if another process has finished them since the job was planned, and it deletes
a `temp` file once its own jobs are done.
"""

from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

from snakemake.dag import DAG
from snakemake.io import _IOFile
from snakemake.jobs import Job

from predseg.io.files import remove_path
from workflow.lib.cache.locks import RunRegistry, has_recent_heartbeat
from workflow.lib.cache.timestamps import read_timestamp, update_timestamp
from workflow.lib.paths import get_job_directory

_deferred_temp_files: set[Path] = set()  # unneeded by this run, but possibly needed by another


def use_record_timestamps() -> None:
    """Make Snakemake compare the timestamps in job records instead of modification times.

    Files without a record keep their modification times.
    """
    original_is_newer, original_output_mintime = _IOFile.is_newer, vars(Job)["output_mintime"].fget
    original_register_running = DAG.register_running

    async def is_newer(file: Any, time: float) -> bool:
        timestamp = None if file.is_ancient else read_timestamp(file)
        return timestamp > time if timestamp else await original_is_newer(file, time)

    async def get_output_mintime(job: Any) -> float | None:
        mtime = await original_output_mintime(job)
        return (mtime and job.output and read_timestamp(job.output[0])) or mtime

    async def skip_mtime_check(*_: object) -> None:
        pass

    def register_running(dag: Any, jobs: Collection[Any]) -> None:
        for job in jobs:
            if dag.workflow.touch and job.output:  # the option --touch
                update_timestamp(job.output[0], job.input)
        original_register_running(dag, jobs)

    for owner, name, replacement in (
        (_IOFile, "is_newer", is_newer),
        (Job, "output_mintime", property(get_output_mintime)),
        (DAG, "check_output_mtime", skip_mtime_check),
        (DAG, "register_running", register_running),
    ):
        setattr(owner, name, replacement)


def protect_shared_files(runs: RunRegistry | None) -> None:
    """Keep Snakemake from deleting files that another run has written or needs.

    `runs` is None in a cluster job, which deletes nothing.
    """
    original_remove_output, original_register_running = (
        Job.remove_existing_output,
        DAG.register_running,
    )
    original_is_needed = DAG.is_needed_tempfile

    async def remove_existing_output(job: Any) -> None:
        if not _writes_to_store(job):
            return await original_remove_output(job)
        for log in job.log:
            await log.remove()
        return None

    def register_running(dag: Any, jobs: Collection[Any]) -> None:
        if runs and not (dag.workflow.dryrun or dag.workflow.touch):
            for job in _find_rerun_jobs(dag).intersection(jobs):
                for path in job.output:
                    remove_path(Path(path))
        original_register_running(dag, jobs)

    def is_needed_tempfile(dag: Any, job: Any, path: str, **options: Any) -> bool:
        if not runs or original_is_needed(dag, job, path, **options):
            return True
        if is_shared := _has_other_run(runs):
            _deferred_temp_files.add(Path(path))
        return is_shared

    for owner, name, replacement in (
        (Job, "remove_existing_output", remove_existing_output),
        (DAG, "register_running", register_running),
        (DAG, "is_needed_tempfile", is_needed_tempfile),
    ):
        setattr(owner, name, replacement)


def remove_deferred_temp_files(runs: RunRegistry) -> None:
    """End this run's registration. The last run deletes the `temp` files that it deferred."""
    with runs.registration_lease:
        runs.run_lease.release()
        if not _has_other_run(runs):
            for path in _deferred_temp_files:
                remove_path(path)


def _has_other_run(runs: RunRegistry) -> bool:
    return any(map(has_recent_heartbeat, runs.list_other_leases()))


def _writes_to_store(job: Any) -> bool:
    return any(map(get_job_directory, job.output))


@cache
def _find_rerun_jobs(dag: Any) -> set[Any]:
    """Return the jobs that are to run although their outputs existed before the first job."""
    jobs = (job for job in dag.needrun_jobs() if not dag.reason(job).missing_output)
    return {job for job in jobs if _writes_to_store(job) and Path(job.output[0]).exists()}
