import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support import ROOT
from tests.workflow.project import Project, compile_kernels


@pytest.fixture(scope="session")
def fork_server():
    """Yield the directory of a new server's commands, or None where forking is unsafe (macOS)."""
    if sys.platform != "linux":
        yield None
        return
    environment = Project(Path()).env | {"NUMBA_NUM_THREADS": "1"}
    environment.pop("PYTHONPATH", None)
    # A socket's path is limited to 107 bytes, which pytest's directories can exceed.
    with tempfile.TemporaryDirectory() as directory:
        script = ROOT / "tests/workflow/fork_server.py"
        command = sys.executable, "-uP", script, "serve", directory
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield directory


def build_once(tmp_path_factory, name, build):
    """Return the directory `name`, which the first xdist worker to need it fills with `build`."""
    parent = tmp_path_factory.getbasetemp()
    parent = parent.parent if "PYTEST_XDIST_WORKER" in os.environ else parent
    with FileLock(parent / f"{name}.lock"):
        if not (parent / name).exists():
            shutil.rmtree(staging_directory := parent / f"{name}.partial", ignore_errors=True)
            build(staging_directory)
            staging_directory.rename(parent / name)
    return parent / name


@pytest.fixture(scope="session")
def new_template(tmp_path_factory):
    def build(directory):
        compile_kernels()
        Project(directory).create()

    return build_once(tmp_path_factory, "new", build)


@pytest.fixture(scope="session")
def finished_template(tmp_path_factory, new_template, fork_server):
    def build(directory):
        shutil.copytree(new_template, directory, symlinks=True)
        project = Project(directory, fork_server)
        project.run("dvc", "repro")
        project.commit()

    return build_once(tmp_path_factory, "finished", build)


def copy_project(template, tmp_path, fork_server):
    def link_or_copy(source, destination):
        is_never_edited = "/.git/objects/" in source or re.search("/predseg/.*safetensors$", source)
        (os.link if is_never_edited else shutil.copy2)(source, destination)

    home = shutil.copytree(template, tmp_path / "home", symlinks=True, copy_function=link_or_copy)
    return Project(home, fork_server)


@pytest.fixture
def new_project(new_template, tmp_path, fork_server):
    """A project in which no job has run."""
    return copy_project(new_template, tmp_path, fork_server)


@pytest.fixture
def project(finished_template, tmp_path, fork_server):
    """A project after `dvc repro`, with everything committed."""
    return copy_project(finished_template, tmp_path, fork_server)
