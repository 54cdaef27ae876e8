"""Runs on the real Slurm that with_slurm.sh starts."""

import os
import shutil
from typing import NamedTuple

import pytest
import torch

from predseg.model.weights import load_weights
from tests.workflow.project import wait_until
from tests.workflow.test_faults import TRAIN_PIXEL, plan_long_training, train_and_delete

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("PREDSEG_TEST_SLURM" not in os.environ, reason="run make test-slurm"),
]
SLURM_PROFILE = "--profile", "slurm"
# The plugin lengthens its polling interval by 10 s after each poll, and has no option for that.
FAST_POLLING = """
import asyncio
from snakemake_executor_plugin_slurm import Executor
Executor.sleep = lambda self: asyncio.sleep(1)
"""


class SlurmJob(NamedTuple):
    rule: str
    state: str
    time_limit: str
    memory: str
    id: str


@pytest.fixture
def project(project):
    project.append_text("workflow/lib/cluster/environment.py", FAST_POLLING)
    return project


def list_slurm_jobs(project):
    """Return the jobs that were submitted from `project`, oldest first."""
    lines = project.run("squeue", "-h", "-t", "all", "-S", "i", "-o", "%Z|%k|%T|%l|%m|%i")
    rows = (line.split("|") for line in lines.splitlines())
    return [
        SlurmJob(comment.removeprefix("rule_").partition("_wildcards")[0], *fields)
        for directory, comment, *fields in rows
        if directory == str(project.root)
    ]


def set_partition_state(project, state):
    project.run("scontrol", "update", "PartitionName=main", f"State={state}")


def test_a_cluster_run_reproduces_the_local_results_and_is_tracked_by_dvc(project):
    local_results = project.read_results()
    project.remove_all_but_the_pixel_model()
    project.remove_directories(".dvc/cache")
    project.run("snakemake", *SLURM_PROFILE)
    cluster_results = project.read_results()
    for path, content in local_results.items():
        assert path.suffix not in (".csv", ".safetensors") or cluster_results[path] == content, path
    rules = {job.rule for job in list_slurm_jobs(project)}
    assert {"train", "globalize", "score"} <= rules
    assert rules.isdisjoint({"calibrate", "select", "report"})  # these run on the submit host

    project.run("dvc", "remote", "add", "-d", "storage", project.root.parent / "remote")
    assert not project.run_jobs("dvc", "repro")
    project.run("dvc", "push")
    assert "in sync" in project.run("dvc", "status", "--cloud")


def test_dvc_submits_jobs_and_a_queued_job_keeps_its_parameters(project):
    project.env["SNAKEMAKE_PROFILE"] = "slurm"
    project.set_param("presets.tiny.train.pixel.steps", 7)
    set_partition_state(project, "DOWN")
    process = project.start("dvc", "repro", "train", fork=True)
    wait_until(lambda: list_slurm_jobs(project), interval=0.2)
    project.set_param("presets.tiny.train.pixel.steps", 8)
    set_partition_state(project, "UP")
    output = process.communicate()[0]
    assert list_slurm_jobs(project)[0][:2] == ("train", "COMPLETED"), output
    paths = project.get_job_directory().glob("train/pixel*/weights.safetensors")
    assert sorted(load_weights(path)[1]["train"]["steps"] for path in paths) == [3, 7]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_gpu_job_fails_at_once_without_cuda_and_retries_with_more_resources(project):
    project.set_param("presets.tiny.train.pixel.steps", 10**6)
    project.set_param("max_minutes", 8)
    output = project.run(*TRAIN_PIXEL, "device=cuda", *SLURM_PROFILE, "--retries", "1", fails=True)
    assert "needs a GPU" in output and "cannot compute on the device cuda" in output
    first_attempt, second_attempt = list_slurm_jobs(project)
    assert first_attempt[:4] == ("train", "FAILED", "5:00", "1000M")
    assert "gpu:1" in project.run("scontrol", "show", "job", first_attempt.id)
    assert second_attempt[:4] == ("train", "FAILED", "8:00", "2000M")


def test_training_stopped_by_the_time_limit_resumes_to_the_same_weights(project):
    job, checkpoint = plan_long_training(project)
    weights_path, expected_weights = train_and_delete(project, job)

    process = project.start(*TRAIN_PIXEL, *SLURM_PROFILE)
    wait_until(checkpoint.exists)
    # Suspend the script, and move the limit forward. Slurm checks it every 30 s.
    project.run("pkill", "-STOP", "--ns", str(os.getpid()), "-f", f"{project.root}.*[.]train[.]py")
    [slurm_job] = list_slurm_jobs(project)
    project.run("scontrol", "update", f"JobId={slurm_job.id}", "EndTime=now+2")
    output = process.communicate()[0]
    assert [each.state for each in list_slurm_jobs(project)] == ["TIMEOUT", "COMPLETED"], output
    assert "Resuming" in project.read_log(job)
    assert weights_path.read_bytes() == expected_weights


def test_a_gpu_requested_with_gres_never_trains_on_the_cpu(project, tmp_path):
    project.set_param("presets.tiny.train.pixel.steps", 4)
    options = "--set-resources", "train:gpu=0", "train:gres='gpu:1'", "--retries", "0"
    options += "--directory", tmp_path / "work"  # also covers that option on a cluster
    project.env["PREDSEG_SCRATCH"] = str(project.root / "scratch")
    command = *TRAIN_PIXEL, "device=cuda", *SLURM_PROFILE, *options
    assert "train on cuda" in project.run(*command, fails=not torch.cuda.is_available())


@pytest.mark.parametrize(
    "sed_script", ["s/|CANCELLED/|PREEMPTED/", "/CANCELLED/d"], ids=["preempted", "unlisted"]
)
def test_a_job_that_is_preempted_or_leaves_the_queue_is_retried(sed_script, project, tmp_path):
    # Slurm cancels the job, and this squeue reports it as preempted, or omits it.
    squeue = tmp_path / "squeue"
    squeue.write_text(f"#!/bin/sh\n{shutil.which('squeue')} \"$@\" | sed '{sed_script}'\n")
    squeue.chmod(0o755)
    project.env["PATH"] = f"{tmp_path}{os.pathsep}{project.env['PATH']}"
    project.set_param("presets.tiny.train.pixel.steps", 4)
    set_partition_state(project, "DOWN")
    process = project.start(*TRAIN_PIXEL, *SLURM_PROFILE, "--latency-wait", "1", fork=True)
    [slurm_job] = wait_until(lambda: list_slurm_jobs(project), interval=0.2)
    project.run("scancel", slurm_job.id)
    set_partition_state(project, "UP")
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output


def test_the_executor_without_the_profile_requests_a_jobs_threads(project):
    project.set_param("presets.tiny.train.pixel.steps", 4)
    project.set_param("presets.tiny.resources.pixel.threads", 7)
    options = "--executor", "slurm", "--jobs", "10", "--slurm-status-command", "squeue"
    project.run(*TRAIN_PIXEL, *options)
    assert "NumCPUs=7" in project.run("scontrol", "show", "job", list_slurm_jobs(project)[0].id)
