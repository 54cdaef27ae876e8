"""The standard options and commands of Snakemake and DVC."""

import re

import pytest
from ruamel.yaml import YAML

from tests.support import ROOT
from tests.workflow.project import count_by_rule
from tests.workflow.test_reruns import BOTH_MODELS


def test_a_finished_run_shows_its_whole_graph_and_passes_the_linter(project):
    rules = set(re.findall(r'label = "(\w+)"', project.run("snakemake", "--rulegraph")))
    assert {"crops", "train", "connectivity", "globalize", "score", "select", "report"} < rules
    assert project.run("snakemake", "--dag").count('"train') == 2
    assert project.run("snakemake", "--summary").count("weights.safetensors\t") == 4
    assert "good condition" in project.run("snakemake", "--lint")


def test_forcerun_and_until_select_the_expected_jobs(project):
    assert count_by_rule(project.plan_jobs("--forcerun", "train")) == BOTH_MODELS
    assert count_by_rule(project.plan_jobs("-R", "train", "--until", "train")) == {"train": 2}


@pytest.mark.reruns
def test_the_report_contains_the_table_and_the_figures(project):
    project.run("snakemake", "--report", "report.html")
    page = (project.root / "report.html").read_text()
    assert "table1.csv" in page and "fig3.png" in page


@pytest.mark.reruns
def test_a_file_in_results_is_a_target_that_is_never_stale(project):
    target = "results/tiny/table1.md"
    original = (project.root / target).read_text()
    assert "Nothing to be done" in project.run("snakemake", target)
    project.set_param("presets.tiny.train.pixel.steps", 4)
    project.run("snakemake", target)
    assert "pixel 4" in (project.root / target).read_text()
    project.set_param("presets.tiny.train.pixel.steps", 3)
    assert not project.run_jobs("snakemake", target)
    assert (project.root / target).read_text() == original


def test_dvc_status_is_quiet_until_an_edit_and_then_names_the_stage(project):
    def list_outdated_stages():
        status = project.run("dvc", "status", "dvc.yaml")
        return set(re.findall(r"^(\S+):$", status, re.M)) - {"data"}

    assert project.run("dvc", "status", "dvc.yaml").split() == ["data:", "always", "changed"]
    assert max(map(len, project.run("dvc", "metrics", "show").splitlines())) <= 80
    project.set_param("globalize.sigma", 2)
    assert list_outdated_stages() == {"score", "report"}
    project.append_text("predseg/training/loop.py", "EDITED = True")
    assert "train" in list_outdated_stages()


def test_the_clusters_template_sends_every_gpu_job_to_the_gpu_partition(new_project):
    profile = new_project.root / "workflow/profiles/slurm/config.yaml"
    profile.write_text(re.sub(r"^# (?=  |[\w-]+:$)", "", profile.read_text(), flags=re.M))
    new_project.reset_params(complete=True)
    new_project.add_figure_ground()
    targets = "studies", "extensions", "ownership"
    output = new_project.run(
        "snakemake", *targets, "-n", "--profile", "slurm", "--config", "device=cuda"
    )
    resource_lines = re.findall(r"^ +resources: (.*)$", output, re.M)
    assert all(("gpu=1" in line) == ("slurm_partition=gpu" in line) for line in resource_lines)
    assert any("gpu=1" in line for line in resource_lines)


def test_the_conda_environment_installs_the_pinned_project():
    path = ROOT / "workflow/envs/predseg.yaml"
    paths = [
        (path.parent / line.split()[1]).resolve()
        for line in YAML().load(path)["dependencies"][-1]["pip"]
    ]
    assert paths == [ROOT / "requirements.txt", ROOT]
