"""Real jobs through Snakemake, whose scripts are not importable as a test's modules are."""

import numpy as np
import pytest

from tests.devices.trainers import MUON_RULES
from tests.workflow.project import Project

pytestmark = pytest.mark.reruns
TRAINING_RULES = "train", *MUON_RULES


@pytest.fixture
def project(device, tmp_path):
    project = Project(tmp_path).create()
    project.set_param("presets.tiny.device", device.type)
    project.set_param("contour_device", device.type)
    project.set_param("loader_workers", 2)
    return project


def test_every_kind_of_job_runs_on_the_device(project, device, tiny_backbone, random_encoder):
    if device.type == "cpu":
        pytest.skip("test_extensions_and_ownership.py runs these jobs on a CPU, with workers")
    project.add_figure_ground()
    project.set_param("presets.tiny.grid.networks", ["predseg1"])
    project.set_param("extensions.backbone.name", str(tiny_backbone))
    project.set_param("extensions.ablations", {})
    project.set_param("ownership.photographs.default.encoder.name", str(random_encoder[1]))
    project.set_param("ownership.skip", ["chairs"])
    project.run("snakemake", "publish", "extensions", "ownership")
    for rule in TRAINING_RULES:
        log = project.get_log_path(project.list_jobs(f"{rule}/")[0]).read_text()
        assert f"{rule} on {device.type}" in log and "compile: false, loader_workers: 2" in log


def test_a_compiled_job_has_the_key_and_the_losses_of_an_eager_one(project, compiler):
    project.set_param("presets.tiny.grid.losses", ["position"])
    project.set_param("presets.tiny.train.linear.steps", 8)
    target = "model", "--config", "member=linear-n4-a0.1-position"
    project.run("snakemake", *target)
    [job] = project.list_jobs("train/")
    expected = np.loadtxt(project.get_job_directory(job) / "losses.csv", skiprows=1)

    project.set_param("compile", True)
    project.set_param("loader_workers", 1)
    assert not project.plan_jobs(*target)
    project.run("snakemake", *target, "--forcerun", "train")
    log = project.read_log(job)
    assert "compile: true, loader_workers: 1" in log and "Resuming" not in log
    actual = np.loadtxt(project.get_job_directory(job) / "losses.csv", skiprows=1)
    np.testing.assert_allclose(actual, expected, rtol=0.02)
