"""The Slurm shim, against mock commands."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT
from workflow.lib.cluster import slurm_states

# Each line of the file `squeue.jobs` is "<cluster> <option that reveals the job> <id>|<state>".
MOCK_SQUEUE = """
cluster=$(echo "$*" | sed -n 's/.*--clusters \\([a-z]*\\).*/\\1/p')
[ "$cluster" = down ] && { echo "squeue: error: unreachable" >&2; exit 1; }
[ "$cluster" ] && echo "CLUSTER: $cluster"
[ "$SQUEUE_PARTITION" ] && exit
while read -r job_cluster option line; do
  case "$job_cluster: $* " in "${cluster:-local}:"*" $option "*) echo "$line" ;; esac
done <squeue.jobs
"""
NO_ACCOUNTING = "echo 'Slurm accounting storage is disabled' >&2; exit 1"


class MockSlurm:
    """Mock Slurm commands in `directory`, which are called through the real shim."""

    def __init__(self, directory):
        self.directory = directory
        self.set_command("sbatch", 'echo "$SBATCH_OUTPUT"')
        self.set_command("squeue", MOCK_SQUEUE)
        self.set_command("sacct", NO_ACCOUNTING)

    def set_command(self, name, script):
        (self.directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.directory / name).chmod(0o755)

    def run(self, *command, **variables):
        path = f"{ROOT}/workflow/profiles/slurm/bin:{self.directory}:{os.environ['PATH']}"
        environment = {"PATH": path, "PREDSEG_PYTHON": sys.executable, **variables}
        return subprocess.check_output(command, cwd=self.directory, env=environment, text=True)

    def submit(self, output, *options):
        actual = self.run("sbatch", "--job-name", "run", *options, SBATCH_OUTPUT=output)
        assert actual == f"{output}\n"

    def get_states(self, *queued_jobs, tool="squeue", **variables):
        (self.directory / "squeue.jobs").write_text("".join(f"{job}\n" for job in queued_jobs))
        output = self.run(tool, "--name", "run", **variables)
        return dict(line.split("|") for line in output.splitlines())


@pytest.fixture
def slurm(tmp_path):
    return MockSlurm(tmp_path)


@pytest.mark.parametrize("tool", ["squeue", "sacct"])
def test_jobs_on_other_clusters_in_hidden_partitions_and_in_arrays_are_live(tool, slurm):
    slurm.submit("1;remote")
    slurm.submit("Your quota is 80% full.\n2")
    slurm.submit("3", "--array=4-6")
    states = slurm.get_states(
        "remote --name 1|RUNNING",
        "local --all 2|PENDING",
        "local --name 3_5|RUNNING",
        "local --array 3_6|PENDING",
        tool=tool,
    )
    live_states = {"1": "RUNNING", "2": "PENDING", "3_5": "RUNNING", "3_6": "PENDING"}
    assert states == live_states | {"3_4": "UNKNOWN"}


def test_a_default_squeue_filter_hides_no_job(slurm):
    slurm.submit("1")
    assert slurm.get_states("local --name 1|RUNNING", SQUEUE_PARTITION="gpu") == {"1": "RUNNING"}


@pytest.mark.parametrize(
    ("remote_state", "expected"),
    [("RUNNING", "RUNNING"), ("COMPLETED", "COMPLETED"), ("FAILED", "UNKNOWN")],
)
def test_an_id_on_two_clusters_is_final_only_when_both_jobs_are(remote_state, expected, slurm):
    slurm.submit("7")
    slurm.submit("7;remote")
    states = slurm.get_states("local --name 7|COMPLETED", f"remote --name 7|{remote_state}")
    assert states == {"7": expected}


def test_an_unreachable_cluster_leaves_only_its_own_jobs_unconfirmed(slurm):
    slurm.submit("1;down")
    slurm.submit("2")
    assert slurm.get_states("local --name 2|COMPLETED") == {"1": "UNCONFIRMED", "2": "COMPLETED"}


def test_a_job_that_has_left_squeue_takes_its_state_from_the_accounting(slurm):
    for job_id in "12345":
        slurm.submit(job_id)
    slurm.set_command("sacct", "echo '2|TIMEOUT\n3|PREEMPTED\n5|CANCELLED by 1000'")
    expected = {"1": "RUNNING", "2": "TIMEOUT", "3": "FAILED", "4": "UNKNOWN", "5": "CANCELLED"}
    assert slurm.get_states("local --name 1|RUNNING") == expected


@pytest.mark.parametrize(
    ("tool", "script", "expected", "expected_after_timeout"),
    [
        ("squeue", "exec sleep 9", "UNCONFIRMED", "UNCONFIRMED"),
        ("sacct", "exec sleep 9", "UNCONFIRMED", "UNKNOWN"),
        ("sacct", "exit 1", "UNCONFIRMED", "UNKNOWN"),
        ("sacct", "echo '1|RUNNING'", "RUNNING", "UNKNOWN"),
    ],
)
def test_an_inconclusive_query_gives_no_final_state(
    tool, script, expected, expected_after_timeout, slurm, monkeypatch
):
    slurm.submit("1")
    slurm.set_command("squeue", "")
    slurm.set_command(tool, script)
    run_directory = slurm.directory / ".snakemake/slurm_jobs/run"
    monkeypatch.setenv("PATH", f"{slurm.directory}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm_states, "_QUERY_TIMEOUT_SECONDS", 0.5)
    assert slurm_states.get_run_states(run_directory) == {"1": expected}
    monkeypatch.setattr(slurm_states, "_ACCOUNTING_TIMEOUT_SECONDS", 0)
    assert slurm_states.get_run_states(run_directory) == {"1": expected_after_timeout}


@pytest.mark.parametrize("tool", ["srun", "sbatch", "scancel"])
def test_a_command_gets_the_slurm_conf_that_the_plugin_removed(tool, slurm):
    slurm.set_command(tool, 'echo "$SLURM_CONF" "$@"')
    assert slurm.run(tool, "-v", PREDSEG_SLURM_CONF="/site/slurm.conf") == "/site/slurm.conf -v\n"
