"""Killed processes, failed writes and bad data."""

import fcntl
import io
import json
import os
import re
import shutil
import signal
import zipfile

import pandas as pd
import pytest
from PIL import Image

from predseg.data.crop_file import open_crops
from predseg.data.image_sources import get_sample_directory
from tests.workflow.project import wait_until

pytestmark = pytest.mark.reruns
TRAIN_PIXEL = "snakemake", "model", "--config", "member=pixel-n4-a0.1-factor"
LONG_STEP_COUNT = 400
# Appended to a module that every job imports, and that is in no cache key.
FAULT_INJECTION = """
def _inject_fault():
    import os, resource, signal, sys

    def kill_before_publishing(event, arguments):
        if event == "os.rename" and str(arguments[1]).endswith(os.environ["KILL_AT"]):
            if ".partial" not in str(arguments[1]):
                os.killpg(0, signal.SIGKILL)

    if hasattr(sys.modules["__main__"], "snakemake"):
        if "FULL_DISK" in os.environ:
            resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        if "KILL_AT" in os.environ:
            sys.addaudithook(kill_before_publishing)

_inject_fault()
"""


def plan_long_training(project):
    """Return the id and checkpoint path of a training that lasts long enough to be interrupted."""
    project.set_param("presets.tiny.train.pixel.steps", LONG_STEP_COUNT)
    project.set_param("checkpoint_seconds", 0)
    [job] = project.plan_jobs(*TRAIN_PIXEL[1:])
    return job, project.get_job_directory(job) / "checkpoint.safetensors"


def train_and_delete(project, job):
    """Run `job` without interruption, delete it, and return its weights' path and content."""
    weights_path = project.get_job_directory(job) / "weights.safetensors"
    project.run(*TRAIN_PIXEL)
    content = weights_path.read_bytes()
    shutil.rmtree(weights_path.parent)
    return weights_path, content


def test_killed_training_resumes_to_the_same_weights(project):
    job, checkpoint = plan_long_training(project)
    weights_path, expected_weights = train_and_delete(project, job)

    def get_checkpoint_size():  # it grows by one loss with each step
        return checkpoint.stat().st_size if checkpoint.exists() else 0

    for signal_number in signal.SIGKILL, signal.SIGTERM:
        previous_size = get_checkpoint_size()
        process = project.start(*TRAIN_PIXEL)
        wait_until(lambda size=previous_size: get_checkpoint_size() > size)
        os.killpg(process.pid, signal_number)
        process.communicate()
        assert not project.is_finished(job)
    status = project.run("snakemake", "status")
    assert re.search(rf"stopped, [1-9]\d* of {LONG_STEP_COUNT} steps", status)
    project.run(*TRAIN_PIXEL)
    assert "Resuming" in project.read_log(job)
    assert weights_path.read_bytes() == expected_weights


def test_a_restart_waits_for_the_job_of_a_killed_snakemake(project):
    job, checkpoint = plan_long_training(project)
    original = project.start(*TRAIN_PIXEL)
    wait_until(checkpoint.exists)
    original.kill()  # only Snakemake; its job continues
    os.killpg(original.pid, signal.SIGSTOP)
    restart = project.start(*TRAIN_PIXEL, fork=True)
    wait_until(lambda: "Waiting for another" in project.read_log(job))
    os.killpg(original.pid, signal.SIGCONT)
    assert restart.communicate() and restart.returncode == 0
    assert project.is_finished(job) and "Resuming" not in project.read_log(job)


def test_a_training_that_ends_after_snakemake_was_killed_is_not_repeated(project):
    job, checkpoint = plan_long_training(project)
    process = project.start(*TRAIN_PIXEL)
    wait_until(checkpoint.exists)
    process.kill()
    wait_until(lambda: project.is_finished(job))
    assert not project.plan_jobs(*TRAIN_PIXEL[1:])


# All rules publish through the same code. `select` has two files, and `collect` a directory.
@pytest.mark.parametrize("rule", ["select", "collect"])
def test_a_failed_write_or_a_kill_leaves_nothing_that_looks_finished(rule, project):
    job = project.list_jobs(f"{rule}/")[0]
    job_directory = project.get_job_directory(job)
    files = json.loads((job_directory / "record.json").read_text())["files"]
    outputs = sorted({job_directory / name.partition("/")[0] for name in files})
    targets = [path.relative_to(project.root) for path in outputs]
    project.remove_directories(job_directory, "exports")
    project.append_text("workflow/lib/lifecycle.py", FAULT_INJECTION)

    project.run("env", "FULL_DISK=1", "snakemake", *targets, fails=True)
    assert not project.is_finished(job)

    # The job kills its process group, with Snakemake, just before it renames this output.
    process = project.start("env", f"KILL_AT={outputs[0].name}", "snakemake", *targets)
    output = process.communicate()[0]
    assert process.returncode == -signal.SIGKILL, output
    assert not outputs[0].exists() and list(job_directory.glob(".*.partial"))

    assert project.run_jobs("snakemake", *targets) == {job}
    assert all(path.exists() for path in outputs) and not list(job_directory.glob(".*.partial"))


def test_a_nan_fails_its_model_and_the_others_continue(project):
    project.set_param("presets.tiny.train.pixel.field_rate", 1e9)
    project.set_param("presets.tiny.train.linear.steps", 4)
    linear_job, pixel_job = sorted(project.plan_jobs("export_models"))
    assert "NaN" in project.run("snakemake", "export_models", "--cores", "1", fails=True)
    assert project.is_finished(linear_job) and not project.is_finished(pixel_job)


def test_a_corrupt_training_image_is_skipped_and_reported(new_project):
    (new_project.data / "coco/broken.jpg").write_text("not an image")
    [job] = new_project.run_jobs("snakemake", "--until", "crops")
    assert "broken.jpg cannot be read" in new_project.read_log(job)


@pytest.mark.parametrize("name", ["images/test/0001.jpg", "groundTruth/test/0001.mat"])
def test_a_corrupt_benchmark_file_stops_the_run(name, project):
    expected_results, path = project.read_results(), project.data / "BSDS500/data" / name
    path.write_bytes(path.read_bytes()[:-200])
    assert f"{name} cannot be read" in project.run("snakemake", fails=True)
    assert project.read_results() == expected_results


def test_data_edited_after_planning_writes_nothing_under_the_old_key(new_project):
    [job] = new_project.plan_jobs("--until", "crops")
    with new_project.lock_job(job):
        process = new_project.start("snakemake", "--until", "crops", fork=True)
        wait_until(new_project.get_log_path(job).exists)
        new_project.add_training_image("astronaut")
    assert "changed after" in process.communicate()[0] and not new_project.is_finished(job)


def test_jobs_run_on_a_file_system_without_flock(new_project):
    mock = "def _refuse(*_): raise OSError(errno.ENOSYS, '')\nfcntl.flock = _refuse"
    new_project.append_text("workflow/lib/cache/locks.py", mock)
    new_project.run(*TRAIN_PIXEL)
    [job] = new_project.list_jobs("train/")
    assert new_project.is_finished(job)


def test_jobs_read_the_crops_concurrently_without_file_locks(project):
    project.set_param("train.all.seed", 5)
    [crops_path] = project.get_job_directory().glob("crops/*/crops.h5")
    with crops_path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # any reader that requests a lock now fails
        assert len(project.run_jobs("snakemake", "export_models", "--cores", "2")) == 2


def test_a_zip_of_cocos_size_is_cropped_and_streamed_in_little_memory(new_project):
    member_count, crop_count = 123_404, 123_400
    thumbnail = io.BytesIO()
    Image.open(get_sample_directory() / "coffee.png").resize((36, 32)).save(thumbnail, "JPEG")
    shutil.rmtree(new_project.data / "coco")
    with zipfile.ZipFile(new_project.data / "coco.zip", "w") as archive:
        for index in range(member_count):
            archive.writestr(f"unlabeled2017/{index:012}.jpg", thumbnail.getvalue())
    new_project.set_param("crops.size", 32)
    # Decoding dominates the time, so each decoded image gives 40 crops.
    new_project.set_param("presets.tiny.crops.per_photograph", 40)
    new_project.set_param("presets.tiny.crops.max_photographs", crop_count // 40)
    new_project.set_param("presets.tiny.train.all.patch", 32)
    new_project.set_param("presets.tiny.grid.networks", ["pixel"])
    new_project.set_param("presets.tiny.train.pixel.steps", 500)  # long enough to be measured
    new_project.fork_server = None  # Snakemake measures only its own descendants

    def measure_peak_megabytes():
        """Return the id of the crops job, and the peak memory of that job and of the training."""
        jobs = sorted(new_project.run_jobs("snakemake", "export_models"))
        paths = (new_project.root / f"scratch/benchmarks/{job}.tsv" for job in jobs)
        return jobs[0], *(pd.read_csv(path, sep="\t").max_rss[0] for path in paths)

    crops_job, cropping_megabytes, training_megabytes = measure_peak_megabytes()
    crops = open_crops(new_project.get_job_directory(crops_job) / "crops.h5")
    assert cropping_megabytes < 300 and len(crops) == crop_count
    new_project.set_param("presets.tiny.crops.max_photographs", 1)
    assert training_megabytes < measure_peak_megabytes()[2] + 200  # the crops alone take 380 MB
