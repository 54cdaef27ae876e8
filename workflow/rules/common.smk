# The start-up code, and the functions that the rules use.
import atexit
import gc
import os
import shlex
import sys
import threading
import time
import warnings
from pathlib import Path

# Planning allocates many objects and leaves little garbage, so collect rarely, and not at exit.
gc.set_threshold(1_000_000)
atexit.register(gc.freeze)

from snakemake.settings.types import DeploymentMethod

from predseg.data.archives import BSDS500_SPLIT_SIZES
from predseg.errors import PredsegError, format_warning
from workflow.lib import exports, results
from workflow.lib.cache import locks, maintenance, snakemake_patches
from workflow.lib.cache.code_hash import ROOT, hash_rule_code
from workflow.lib.cluster import environment
from workflow.lib.lifecycle import read_commit
from workflow.lib.paths import (
    BENCHMARKS_DIRECTORY,
    JOBS_DIRECTORY,
    LOGS_DIRECTORY,
    SCRATCH_DIRECTORY,
)
from workflow.lib.plan.jobs import DataInput
from workflow.lib.plan.planner import Plan
from workflow.lib.plan.targets import TARGETS


def call_or_exit(function, *arguments):
    """Call `function`, and exit without a traceback on a user's error.

    In a `run` block, the exit would hang Snakemake, so use `run_preflight` there.
    """
    try:
        return function(*arguments)
    except PredsegError as error:
        sys.exit(f"Error: {error}")


# Start-up

if sum(argument.partition("=")[0] in ("--config", "-C") for argument in sys.argv) > 1:
    sys.exit("Error: Snakemake keeps only the last --config. Put all values after a single one.")

warnings.formatwarning = format_warning
PLAN = call_or_exit(Plan, config, workflow.is_main_process)
PRESET = PLAN.preset.name
IS_CONFIRMED = str(config.get("confirm")).lower() in ("true", "yes")
EXECUTION_PARAMETERS = {"compile", "loader_workers", "checkpoint_seconds"}
EXPORT_DIRECTORY = exports.EXPORTS_DIRECTORY / PRESET
RUNS = locks.RunRegistry(SCRATCH_DIRECTORY / "leases") if workflow.is_main_process else None
RUN_LOCKS = {}  # a lock is held for as long as its object is referenced

USES_CONDA = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
CONDA_ENVIRONMENT = environment.write_environment_file() if USES_CONDA else "../envs/predseg.yaml"

# Scripts import this checkout's code. They distribute their threads themselves, so the libraries'
# thread pools are disabled.
THREAD_LIMITS = " ".join(f"{name}_NUM_THREADS=1" for name in ("OMP", "MKL", "OPENBLAS", "NUMBA"))
SCRIPT_VARIABLES = f"{THREAD_LIMITS} PYTHONUNBUFFERED=1 PYTHONPATH={shlex.quote(str(ROOT))}"
shell.prefix(f"set -euo pipefail; export {SCRIPT_VARIABLES}; ")

environment.install_shim()
snakemake_patches.use_record_timestamps()
snakemake_patches.protect_shared_files(RUNS)

if workflow.is_main_process:
    print(PLAN, file=sys.stderr)
    RUN_LOCKS["working_directory"] = locks.remove_stale_snakemake_locks()
    PLAN.save_snapshot()
    exports.restore_job_store(PRESET)


onstart:
    RUN_LOCKS["job_store"] = maintenance.register_run(PLAN)
    maintenance.remove_abandoned_staging_paths()
    if (options := workflow.dag_settings).forceall or options.forcerun or options.forcetargets:
        maintenance.remove_final_checkpoints(PLAN)


onsuccess:
    snakemake_patches.remove_deferred_temp_files(RUNS)
    cancel_timers()


onerror:
    cancel_timers()


def cancel_timers():
    """Cancel the timers of `max-jobs-per-timespan`, which Python would wait for at exit."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()


# For the rules that have a script. Each looks up its job in the plan by the wildcard `key`.


def get_job_paths(rule_name, name_pattern="[^/]+"):
    """Return the pathvars <job> (the output directory), <log> and <benchmark>.

    `name_pattern` constrains the wildcard `name`. Snakemake does not apply `wildcard_constraints`
    to a wildcard inside a pathvar.
    """
    job_id = Path(rule_name, "{name}.{key}")
    constrained_id = Path(rule_name, "{name,%s}.{key,[0-9a-f]{12}}" % name_pattern)
    return {
        "job": str(JOBS_DIRECTORY / constrained_id),
        "log": f"{LOGS_DIRECTORY / job_id}.log",
        "benchmark": f"{BENCHMARKS_DIRECTORY / job_id}.tsv",
    }


def get_job(wildcards):
    return call_or_exit(PLAN.find_job, wildcards.key)


def get_inputs(wildcards):
    """Return the paths of the job's planned inputs by name."""
    inputs = get_job(wildcards).get_file_inputs()
    return {name: get_input_paths(value) for name, value in inputs.items()}


def get_input_paths(value):
    if isinstance(value, list):
        return list(map(get_input_paths, value))
    # A data set's content is in the key, so its timestamp must not trigger a rerun.
    return ancient(value.path) if isinstance(value, DataInput) else value.path


def get_training_inputs(wildcards):
    """Return the inputs of `train`, such that regenerating deleted crops retrains no model."""
    inputs = get_inputs(wildcards)
    is_trained = (get_job(wildcards).directory / "weights.safetensors").exists()
    needs_crops = not is_trained or Path(inputs["crops"]).exists()
    return inputs | {"crops": ancient(inputs["crops"]) if needs_crops else []}


def get_job_params(wildcards):
    """Return what `run_job` needs from the plan. It checks the hashes before it writes."""
    job = get_job(wildcards)
    return {
        "rule": job.rule,
        "directory": str(job.directory),
        "settings": job.settings,
        "non_file_inputs": job.get_non_file_inputs(),
        "registry_entries": job.registry_entries,
        "code_hash": hash_rule_code(job.rule, job.registry_entries),
        "hashed_data": list(map(tuple, job.list_hashed_data())),
        # Read once for all jobs, as `git status` can take 0.1 s. Results do not make it dirty.
        "commit": None if workflow.dryrun else read_commit(ROOT, "predseg", "workflow"),
        "device": job.resources.device,
        "is_local": workflow.is_main_process,
        "execution": PLAN.preset.model_dump(include=EXECUTION_PARAMETERS),
    }


def get_threads(wildcards):
    return get_job(wildcards).resources.threads


def get_gpu_count(wildcards):
    return int(get_job(wildcards).resources.device == "cuda")


def get_mem_mb(wildcards, attempt):
    return get_job(wildcards).resources.mem_mb * attempt


def get_runtime(wildcards, attempt):
    """Return the time limit in minutes, which grows with each `attempt` up to `max_minutes`."""
    minutes = get_job(wildcards).resources.minutes
    return max(minutes, min(minutes * attempt, PLAN.preset.max_minutes))


# For the targets


def run_preflight(function, *arguments):
    """Call `function` as an input function without files, to report errors before a `run` block."""
    call_or_exit(function, *arguments)
    return []


def list_output_paths(plan_outputs, *arguments):
    """Return the path of each output that `plan_outputs(*arguments)` returns."""
    return [output.path for output in call_or_exit(plan_outputs, *arguments)]


def list_report_paths(*targets):
    """Return the `source/` directory and the report directory of each of `targets`."""
    jobs = (call_or_exit(PLAN.plan_report, target) for target in targets)
    return [file.path for job in jobs for file in (job.inputs["source"], job.get_output("report"))]


def get_report_target(file_name):
    """Return the target that writes `file_name` in results/<preset>/."""
    if file_name.startswith("sweep"):
        return file_name.partition("/")[0]
    parts = (part for part in ("extensions", "ownership") if file_name.startswith(part))
    return next(parts, "paper")


def get_result_inputs(wildcards):
    """Return inputs that make a file in results/ out of date exactly if its content is.

    Its path contains no key, so Snakemake could not tell by itself.
    """
    if wildcards.preset != PRESET:
        sys.exit(f"Error: for results/{wildcards.preset}/, add --config preset={wildcards.preset}.")
    target = get_report_target(wildcards.file)
    paths, job = list_report_paths(target), PLAN.plan_report(target)
    results_directory, conflict = results.select_results_directory(PRESET, job, IS_CONFIRMED)
    if conflict:
        sys.exit(f"Error: {conflict}")
    if results.is_published(job, results_directory, wildcards.file):
        return list(map(ancient, paths))
    # Snakemake compares both the checksum and the modification time of a small input.
    trigger_path = Path(".snakemake/outdated")
    trigger_path.write_text(f"{time.time_ns()}\n")
    if (published_path := results_directory / wildcards.file).exists():
        os.utime(trigger_path, (published_path.stat().st_mtime + 1,) * 2)
    return [*paths, trigger_path]


def publish_reports(targets, log):
    """Copy the report of each of `targets` to results/, and print its scores."""
    messages = []
    for job in map(PLAN.plan_report, targets):
        directory, conflict = results.select_results_directory(PRESET, job, IS_CONFIRMED)
        results.copy_report(job, directory, IS_CONFIRMED)
        location = directory / job.name if job.name.startswith("sweep") else directory
        messages += [results.format_scores(job.name, directory)]
        messages += [f"Results are in {location}/. {conflict}"]
    print_and_log(log, "\n".join(messages))


def clean_obsolete_jobs(log):
    for name in TARGETS:  # a planned job is not obsolete
        PLAN.plan_target(name)
    summary = maintenance.clean_obsolete_jobs(PLAN, RUN_LOCKS["job_store"], RUNS, IS_CONFIRMED)
    print_and_log(log, summary)


def export_hashes():
    """Record everything that decides which DVC stages rerun, and that DVC cannot detect itself."""
    exports.remove_outdated_copies(PRESET)
    hashes = {"ownership": PLAN.hash_ownership_data(), "own": PLAN.hash_custom_inputs()}
    exports.export_hashes(PRESET, PLAN.paper.sources, hashes)


def export_stage(name, outputs):
    """Copy the job of each of `outputs` to the subdirectory `name` of exports/<preset>/."""
    exports.export_jobs(EXPORT_DIRECTORY / name, [output.job for output in outputs])


def print_and_log(log, text):
    Path(log[0]).write_text(f"{text}\n")
    print(text.rstrip(), flush=True)
