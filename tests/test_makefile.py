"""The Makefile's selection of the Python interpreter, tested in a temporary project directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

VERSION = (ROOT / ".python-version").read_text().strip()
INTERPRETER = Path(sys.executable).resolve()


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def run_make(tmp_path):
    """Return a function that runs make on a PATH with pyenv-like shims and without uv."""
    for name in "Makefile", ".python-version", "pyproject.toml", "requirements.txt":
        shutil.copy(ROOT / name, tmp_path)
    shims = tmp_path / "shims"
    write_script(shims / f"python{VERSION}", "exit 127")
    write_script(shims / "python3", f'[ ! -e .python-version ] && exec "{INTERPRETER}" "$@"')
    for name in "make", "bash", "cat":
        (shims / name).symlink_to(shutil.which(name))
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHON", "MAKEFLAGS")  # inherited from `make test PYTHON=...`
    }
    # UV_PYTHON_SEARCH_PATH replaces uv's download of the interpreter.
    environment |= {"PATH": str(shims), "UV_PYTHON_SEARCH_PATH": str(INTERPRETER.parent)}
    environment |= {"UV_PYTHON_DOWNLOADS": "never"}

    def run_in_project(*arguments):
        command = ["make", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    return run_in_project


@pytest.mark.reruns
@pytest.mark.network
def test_failing_shim_falls_back_to_bootstrapped_uv(run_make, tmp_path):
    write_script(tmp_path / ".venv/bin/stale", "")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    run_make("venv")
    pip_version = subprocess.check_output([tmp_path / ".venv/bin/pip", "--version"], text=True)
    assert f"(python {VERSION})" in pip_version
    assert not (tmp_path / ".venv/bin/stale").exists()


def test_working_interpreter_needs_no_uv(run_make):
    commands = run_make("--dry-run", "install", f"PYTHON={INTERPRETER}")
    assert f"{INTERPRETER} -m venv" in commands and "bin/uv" not in commands


@pytest.mark.parametrize(
    ("pip_script", "is_recreated"),
    [
        (f"echo 'pip 26.0 (python {VERSION})'", False),
        ("echo 'pip 26.0 (python 3.11)'", True),
        ("exit 127", True),
    ],
)
def test_only_an_invalid_venv_is_recreated(pip_script, is_recreated, run_make, tmp_path):
    write_script(tmp_path / ".venv/bin/pip", pip_script)
    (tmp_path / ".venv/.ready").touch()
    assert ("venv --clear" in run_make("--dry-run", "install")) == is_recreated
