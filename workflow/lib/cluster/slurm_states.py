"""The shim's `sbatch`, `squeue` and `sacct`, which report each job's final state once it has ended.

Snakemake's Slurm plugin never stops waiting for a job that was preempted or has left `squeue`. It
reads lines of `<job id>|<state>`, checks the output files of a job in the state UNKNOWN, and keeps
waiting in any state that it does not know.

The shim runs this file in isolated mode for every query, so it imports only the standard library.
"""

import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

_QUERY_TIMEOUT_SECONDS = 20  # the plugin abandons the whole status query after 60
_ACCOUNTING_TIMEOUT_SECONDS = 600  # for accounting to confirm that a job has ended
_UNCONFIRMED = "UNCONFIRMED"
_FINAL_STATES = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"}
_FINAL_STATES |= {"OUT_OF_MEMORY", "TIMEOUT", "UNKNOWN"}


def main(tool: str, arguments: list[str]) -> None:
    """Act as `tool`. A call without a job name is not the plugin's, and goes to the real tool."""
    run_name = get_option(arguments, "--job-name") or get_option(arguments, "--name")
    if not run_name:
        os.execvp(tool, [tool, *arguments])
    run_directory = Path(".snakemake/slurm_jobs", run_name)
    run_directory.mkdir(parents=True, exist_ok=True)
    if tool == "sbatch":
        sys.exit(submit_job(arguments, run_directory))
    for job_id, state in get_run_states(run_directory).items():
        print(f"{job_id}|{state}")


def get_option(arguments: list[str], name: str) -> str | None:
    """Return the value that follows the option `name` in `arguments`, or None."""
    return arguments[arguments.index(name) + 1] if name in arguments[:-1] else None


def submit_job(arguments: list[str], run_directory: Path) -> int:
    """Run `sbatch`, and create the empty file `<job id>;<cluster>` for each job or array task."""
    result = subprocess.run(["sbatch", *arguments], stdout=subprocess.PIPE, text=True)
    pattern = r"^(?:Submitted batch job )?(\d+)(?:(?:; ?| on cluster )(\S+))? *$"
    for job_id, cluster in re.findall(pattern, result.stdout, re.MULTILINE):
        suffixes = [""]
        for argument in arguments:
            if array := re.fullmatch(r"--array=(\d+)-(\d+)", argument):
                suffixes = [f"_{index}" for index in range(int(array[1]), int(array[2]) + 1)]
        for suffix in suffixes:
            (run_directory / f"{job_id}{suffix};{cluster}").touch()
    print(result.stdout, end="")
    return result.returncode


def get_run_states(run_directory: Path) -> dict[str, str]:
    """Return the state of each job id. Jobs submitted during the queries are not judged missing."""
    job_ids_by_cluster = defaultdict(list)
    for path in sorted(run_directory.iterdir()):
        job_id, _, cluster = path.name.partition(";")
        job_ids_by_cluster[cluster].append(job_id)
    states_by_job_id = defaultdict(set)
    for cluster, job_ids in (job_ids_by_cluster or {"": []}).items():
        for job_id, state in get_cluster_states(run_directory, cluster, job_ids).items():
            states_by_job_id[job_id].add(state)
    return {job_id: merge_states(states) for job_id, states in states_by_job_id.items()}


def merge_states(states: set[str]) -> str:
    """Return one state for jobs on different clusters that share an id, the plugin's only key."""
    if active_states := states - _FINAL_STATES:
        return min(active_states)
    return min(states) if len(states) == 1 else "UNKNOWN"


def get_cluster_states(run_directory: Path, cluster: str, job_ids: list[str]) -> dict[str, str]:
    """Return the states of `job_ids` on `cluster`, which is empty for the local cluster."""
    options = ["--noheader", "--name", run_directory.name]
    options += ["--clusters", cluster] if cluster else []
    states = query_states("squeue", *options, "--all", "--array", "--states=all", "--format=%i|%T")
    if states is None:
        return dict.fromkeys(job_ids, _UNCONFIRMED)
    if missing_ids := [job_id for job_id in job_ids if job_id not in states]:
        options += ["--parsable2", "--allocations", "--format=JobID,State"]
        accounting_states = query_states("sacct", *options, "--jobs", ",".join(missing_ids))
        for job_id in missing_ids:
            state = (
                _UNCONFIRMED
                if accounting_states is None
                else accounting_states.get(job_id, "UNKNOWN")
            )
            if state not in _FINAL_STATES and has_timed_out(run_directory / f"{job_id};{cluster}"):
                state = "UNKNOWN"
            states[job_id] = state
    return states


def has_timed_out(job_file: Path) -> bool:
    """Return whether the accounting timeout has passed since the first call with `job_file`."""
    if not job_file.read_text():
        job_file.write_text(str(time.time()))
    return time.time() - float(job_file.read_text()) > _ACCOUNTING_TIMEOUT_SECONDS


def query_states(*command: str) -> dict[str, str] | None:
    """Return the states that `command` prints, or None if it fails or times out."""
    # Variables such as SQUEUE_PARTITION would filter out live jobs.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")
    }
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=_QUERY_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return None
    except FileNotFoundError:
        return {} if command[0] == "sacct" else None
    if "accounting storage is disabled" in result.stderr:
        return {} if command[0] == "sacct" else None
    states = dict(re.findall(r"^ *([\d_]+) *\| *([A-Z_]+)", result.stdout, re.MULTILINE))
    if result.returncode or (not states and "error" in result.stderr):
        return None
    return {job_id: state.replace("PREEMPTED", "FAILED") for job_id, state in states.items()}


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
