"""Runs whose working directory or conda prefix is not the checkout's."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.workflow.project import count_by_rule

MOCK_CONDA = """#!/bin/sh
case $1 in
  --version) echo conda 99.0.0 ;;
  info) echo '{"conda_prefix": "/nonexistent", "platform": "linux-64"}' ;;
  config) echo '{"get": {"channel_priority": "strict"}}' ;;
  env) for prefix; do :; done; mkdir "$prefix" ;;
esac
"""


@pytest.mark.reruns
def test_directory_receives_all_files_and_leaves_the_checkout_unchanged(project, tmp_path):
    directory = tmp_path / "work directory"
    shutil.copytree(project.root / "scratch", directory / "scratch")
    project.run("snakemake", "--directory", directory)
    table = Path("results/tiny/table1.csv")
    assert (directory / table).read_text() == (project.root / table).read_text()
    assert not project.run("git", "status", "--porcelain")


def test_params_in_the_working_directory_replace_those_of_the_checkout(project, tmp_path):
    checkout, project.root = project.root, tmp_path
    arguments = "-s", checkout / "Snakefile", "--directory", "work", "--profile", checkout / "slurm"
    assert count_by_rule(project.plan_jobs(*arguments))["train"] == 2
    project.root = tmp_path / "work"
    shutil.copy(checkout / "params.yaml", project.root)
    project.set_param("presets.tiny.grid.networks", ["pixel"])
    project.root = tmp_path
    assert count_by_rule(project.plan_jobs(*arguments))["train"] == 1


def test_the_environment_in_a_conda_prefix_refers_to_the_checkout(project, tmp_path):
    (tmp_path / "conda").write_text(MOCK_CONDA)
    (tmp_path / "conda").chmod(0o755)
    project.env["PATH"] = f"{tmp_path}{os.pathsep}{project.env['PATH']}"
    options = "--software-deployment-method", "conda", "--conda-prefix", tmp_path / "shared/envs"
    project.run("snakemake", "--forceall", "--conda-create-envs-only", *options)
    [environment_file] = tmp_path.glob("shared/envs/*.yaml")
    pip_lines = YAML().load(environment_file)["dependencies"][-1]["pip"]
    paths = [Path.from_uri(line.split()[1]) for line in pip_lines]
    assert paths == [project.root / "requirements.txt", project.root]


@pytest.mark.reruns
def test_a_temp_experiment_uses_the_job_store_and_venv_of_the_checkout(new_project):
    (new_project.root / ".venv").symlink_to(sys.prefix)
    new_project.append_text(".gitignore", "/.venv")
    new_project.commit()
    new_project.env["PATH"] = os.environ["PATH"].replace(str(Path(sys.executable).parent), "")
    new_project.run(".venv/bin/dvc", "exp", "run", "--temp", "data", fork=False)
    assert list(new_project.root.glob("scratch/runs/tiny/*.json"))
