"""Runs that share a job store, on nodes whose `flock` does not exclude one another."""

import os
import signal
import time

import pytest

from predseg.data.crop_file import read_image_counts
from tests.workflow.project import wait_until
from workflow.lib.cache.locks import Lease

pytestmark = pytest.mark.reruns
CROPS_COMMAND = "snakemake", "--until", "crops"
MOCK_NODE = """
import fcntl, os, socket
fcntl.flock = lambda *_: None
socket.gethostname = lambda: os.environ["NODE"]
"""
BLOCK_ON_FIRST_NODE = """
    import os, time
    open("blocked", "w").close()
    while os.environ["NODE"] == "first" and not os.path.exists("unblock"):
        time.sleep(0.05)
"""
TEMP_FILE_WORKFLOW = """
from pathlib import Path
from workflow.lib.cache import locks, snakemake_patches
RUNS = locks.RunRegistry(Path("leases"))
snakemake_patches.protect_shared_files(RUNS)
onsuccess:
    snakemake_patches.remove_deferred_temp_files(RUNS)
rule consume:
    input: "intermediate"
    output: "{name}.out"
    shell: "touch {output}"
rule end_other_run:
    input: "second.out"
    shell: "test -e intermediate; rm leases/other.lease"
rule produce:
    output: temp("intermediate")
    shell: "touch {output}"
"""


@pytest.fixture
def blocked_run(new_project):
    """Yield a run on the node `first` that waits for the file `unblock`, and its staging path."""
    new_project.append_text("workflow/lib/__init__.py", MOCK_NODE)
    new_project.append_text("workflow/scripts/crops.py", BLOCK_ON_FIRST_NODE)
    locks_source = "workflow/lib/cache/locks.py"
    new_project.replace_text(locks_source, "LEASE_SECONDS = 120", "LEASE_SECONDS = 3")
    new_project.replace_text(locks_source, "HEARTBEAT_SECONDS = 2", "HEARTBEAT_SECONDS = 0.2")
    process = new_project.start("env", "NODE=first", *CROPS_COMMAND)
    wait_until((new_project.root / "blocked").exists, 60)
    [staging_path] = new_project.get_job_directory().glob("crops/*/.*.partial")
    new_project.env["NODE"] = "second"
    yield process, staging_path
    (new_project.root / "unblock").touch()
    process.communicate(timeout=60)


def test_a_live_run_on_another_node_is_not_unlocked_cleaned_or_restarted(new_project, blocked_run):
    first_run, staging_path = blocked_run
    [job] = new_project.list_jobs("crops/")
    assert "cannot be locked" in new_project.run(*CROPS_COMMAND, fails=True)

    first_run.kill()  # Snakemake alone; its job continues
    output = new_project.run("snakemake", "clean", "--config", "confirm=yes", fails=True)
    assert "still running" in output
    restart = new_project.start(*CROPS_COMMAND)
    wait_until(lambda: "Waiting" in new_project.read_log(job), 60)
    staged_inode = (staging_path / "crops.h5").stat().st_ino
    (new_project.root / "unblock").touch()
    output = restart.communicate(timeout=60)[0]
    assert restart.returncode == 0, output
    assert (new_project.get_job_directory(job) / "crops.h5").stat().st_ino == staged_inode


def test_a_job_suspended_past_its_lease_and_its_replacement_both_succeed(new_project, blocked_run):
    first_run, staging_path = blocked_run
    os.killpg(first_run.pid, signal.SIGSTOP)
    try:
        new_project.run(*CROPS_COMMAND, "--nolock")
        assert (staging_path / "crops.h5").exists()
    finally:
        os.killpg(first_run.pid, signal.SIGCONT)
    crops, record = staging_path.with_name("crops.h5"), staging_path.with_name("record.json")
    published = crops.stat().st_ino, record.read_text()
    (new_project.root / "unblock").touch()
    assert first_run.wait(60) == 0
    assert (crops.stat().st_ino, record.read_text()) == published
    assert read_image_counts(crops)["used"] == 2 and not staging_path.exists()


def test_outputs_that_another_run_finishes_after_planning_are_kept(project):
    jobs = project.list_jobs("calibrate/")
    outputs = [project.get_job_directory(job) / "calibration.json" for job in jobs]
    inodes = [path.stat().st_ino for path in outputs]
    for job, path in zip(jobs, outputs, strict=True):
        path.rename(path.with_name("hidden"))
        project.get_log_path(job).unlink()
    with project.lock_job(jobs[0]), project.lock_job(jobs[1]):
        targets = (path.relative_to(project.root) for path in outputs)
        process = project.start("snakemake", "--cores", "1", *targets)
        wait_until(lambda: any(project.get_log_path(job).exists() for job in jobs), 60)
        for path in outputs:
            path.hardlink_to(path.with_name("hidden"))
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 0, output
    assert [path.stat().st_ino for path in outputs] == inodes


def test_a_later_run_deletes_only_abandoned_staging_directories(project):
    paths = [
        project.get_job_directory(f"crops/{name}/.0.node.partial")
        for name in ("dead", "live", "recent")
    ]
    for path, age_hours in zip(paths, (25, 25, 1), strict=True):
        path.mkdir(parents=True)
        os.utime(path, (time.time() - 3600 * age_hours,) * 2)
    with Lease(paths[1].with_name(".lease")):
        project.run("snakemake", "status")
    assert [path.exists() for path in paths] == [False, True, True]


def test_a_temp_file_stays_until_the_last_run_ends(project):
    (project.root / "Snakefile").write_text(TEMP_FILE_WORKFLOW)
    # This Snakefile does not cancel the rate limiter's timers, which delay the exit.
    project.replace_text("profiles/default/config.yaml", "10000/20s", "10000/1s")
    with Lease(project.root / "leases/other.lease"):
        project.run("snakemake", "first.out")
        assert (project.root / "intermediate").exists()
        project.run("snakemake", "end_other_run")
    assert not (project.root / "intermediate").exists()
