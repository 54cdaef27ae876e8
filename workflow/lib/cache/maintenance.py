"""Maintenance of the job store: the targets `status` and `clean`, and cleanup when a run starts."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from safetensors import safe_open

from predseg.errors import InputError
from predseg.io.files import read_json, remove_path, write_json
from workflow.lib.cache.code_hash import hash_json
from workflow.lib.cache.locks import (
    FileLock,
    RunRegistry,
    has_live_holder,
    has_recent_heartbeat,
    is_file_locked,
)
from workflow.lib.exports import list_exported_jobs
from workflow.lib.paths import (
    BENCHMARKS_DIRECTORY,
    CHECKPOINT_FILE,
    JOBS_DIRECTORY,
    LEASE_FILE,
    LOGS_DIRECTORY,
    RECORD_FILE,
    SCRATCH_DIRECTORY,
)
from workflow.lib.plan.jobs import Job
from workflow.lib.plan.planner import Plan

_RUNS_DIRECTORY = SCRATCH_DIRECTORY / "runs"  # `<preset>/<digest>.json` lists the jobs of a run
_NEVER_CLEANED_RULES = "download", "unpack", "backbone"
_ABANDONED_SECONDS = 24 * 3600


def register_run(plan: Plan) -> FileLock:
    """Record the jobs of `plan` under its preset. Return a lock that blocks `clean` while held."""
    lock = FileLock(_RUNS_DIRECTORY / "lock")
    lock.acquire(shared=True, wait=True)
    run = {
        "jobs": sorted(_get_job_id(job.directory) for job in plan.jobs.values()),
        "own_data": [name for name, source in plan.paper.sources.items() if source.counts],
    }
    write_json(_RUNS_DIRECTORY / plan.preset.name / f"{hash_json(run)}.json", run)
    return lock


def remove_final_checkpoints(plan: Plan) -> None:
    """Delete the checkpoints of finished jobs, so that a forced run trains from the start.

    Other runs keep them: a job that ended after Snakemake was killed then needs no retraining.
    """
    for job in filter(_is_finished, plan.jobs.values()):
        remove_path(job.directory / CHECKPOINT_FILE)


def remove_abandoned_staging_paths() -> None:
    """Delete the staging paths that killed jobs on any node left more than a day ago."""
    for path in JOBS_DIRECTORY.glob("*/*/.*.partial"):
        with suppress(FileNotFoundError):  # its job has just ended
            is_old = time.time() - path.lstat().st_mtime > _ABANDONED_SECONDS
            if is_old and not _is_running(path.parent):
                remove_path(path)


def format_progress(plan: Plan) -> str:
    """Return a line with the state of each model, and the number of unfinished jobs per rule."""
    training_jobs, lines = plan.paper.training_jobs, []
    for label, job in training_jobs.items():
        score_jobs = (
            jobs[label] for jobs in plan.paper.selection_score_jobs.values() if label in jobs
        )
        state = "scored" if all(map(_is_finished, score_jobs)) else _format_training_state(job)
        lines.append(f"{label:32}{state}")
    job_counts = _count_unfinished_jobs(plan.plan_report("paper"))
    remaining = ", ".join(f"{count} {rule}" for rule, count in sorted(job_counts.items())) or "none"
    trained_count = sum(map(_is_finished, training_jobs.values()))
    lines.append(f"{trained_count} of {len(training_jobs)} models trained. Jobs left: {remaining}.")
    return "\n".join(lines)


def validate_data_visibility(plan: Plan) -> None:
    """Raise InputError if an earlier run of this preset used local data that `plan` cannot find."""
    for path in (_RUNS_DIRECTORY / plan.preset.name).glob("*.json"):
        for name in read_json(path)["own_data"]:
            if not plan.paper.sources[name].root:
                raise InputError(
                    f"Earlier runs read their {name} from PREDSEG_DATA. Without that data, all "
                    "their jobs would be listed as obsolete. Set PREDSEG_DATA, or delete "
                    f"{path.parent} to discard the record of those runs."
                )


def clean_obsolete_jobs(plan: Plan, lock: FileLock, runs: RunRegistry, confirmed: bool) -> str:
    """Return a listing of the obsolete jobs of this preset, and delete them if `confirmed`.

    `lock` is the result of `register_run`.
    """
    directories = _find_obsolete_jobs(plan)
    megabytes = {directory: _measure_megabytes(directory) for directory in directories}
    lines = [f"{size:10.1f} MB  {_get_job_id(directory)}" for directory, size in megabytes.items()]
    if confirmed:
        with runs.registration_lease:
            _delete_jobs(directories, lock, runs)
    summary = f"{len(directories)} obsolete jobs, {sum(megabytes.values()):.1f} MB."
    if directories:
        summary += " Deleted." if confirmed else " To delete them, add --config confirm=yes."
    return "\n".join([*lines, summary])


def _find_obsolete_jobs(plan: Plan) -> list[Path]:
    """Return the jobs of this preset's runs that no target, other preset or export refers to."""
    candidates: set[Path] = set()
    in_use = set(list_exported_jobs())
    for path in _RUNS_DIRECTORY.glob("*/*.json"):
        directories = (JOBS_DIRECTORY / job_id for job_id in read_json(path)["jobs"])
        (candidates if path.parent.name == plan.preset.name else in_use).update(directories)
    for target in plan.report_targets:
        plan.plan_report(target)  # adds the target's jobs to `plan.jobs`
    in_use |= {job.directory for job in plan.jobs.values()}
    return [
        directory
        for directory in sorted(candidates - in_use)
        if directory.exists() and directory.parent.name not in _NEVER_CLEANED_RULES
    ]


def _delete_jobs(directories: list[Path], lock: FileLock, runs: RunRegistry) -> None:
    is_locked = not lock.acquire() or any(map(is_file_locked, JOBS_DIRECTORY.glob("*/*/.lock")))
    lease_paths = [*runs.list_other_leases(), *JOBS_DIRECTORY.glob(f"*/*/{LEASE_FILE}")]
    if is_locked or has_live_holder(lease_paths):
        raise InputError("Nothing was deleted, as another run or one of its jobs is still running.")
    for directory in directories:
        # The rename is atomic, so a kill never leaves a partly deleted job under its name.
        remove_path(directory.rename(directory.with_name(f".{directory.name}")))
        remove_path(_get_log_path(directory))
        remove_path(BENCHMARKS_DIRECTORY / f"{_get_job_id(directory)}.tsv")


def _count_unfinished_jobs(target: Job) -> Counter[str]:
    """Return, for each rule, the number of jobs that have yet to run to finish `target`."""
    rules_by_key, pending = {}, [target]
    while pending:
        job = pending.pop()
        if job.key not in rules_by_key and not _is_finished(job):
            rules_by_key[job.key] = job.rule
            pending += job.list_dependencies()
    return Counter(rules_by_key.values())


def _format_training_state(job: Job) -> str:
    if _is_finished(job):
        return "trained"
    saved_steps = 0
    if (checkpoint_path := job.directory / CHECKPOINT_FILE).exists():
        with safe_open(checkpoint_path, "numpy") as file:
            saved_steps = file.get_slice("losses").get_shape()[0]
    progress = f"{saved_steps} of {job.settings['train']['steps']} steps saved"
    if _is_running(job.directory):
        return f"training, {progress}"
    log_path = _get_log_path(job.directory)
    return f"stopped, {progress}; see {log_path}" if log_path.exists() else "waiting"


def _is_finished(job: Job) -> bool:
    return (job.directory / RECORD_FILE).exists()


def _is_running(directory: Path) -> bool:
    return is_file_locked(directory / ".lock") or has_recent_heartbeat(directory / LEASE_FILE)


def _get_job_id(directory: Path) -> str:
    """Return `<rule>/<name>.<key>` for a job's `directory`."""
    return str(directory.relative_to(JOBS_DIRECTORY))


def _get_log_path(directory: Path) -> Path:
    return LOGS_DIRECTORY / f"{_get_job_id(directory)}.log"


def _measure_megabytes(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6
