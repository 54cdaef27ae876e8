"""Fixtures for the tests of the command line."""

import shutil

import pytest

from predseg.cli.app import run_command
from predseg.data.params import ScenesParams
from predseg.data.synthetic.scenes import write_scenes


@pytest.fixture(scope="session")
def scenes_template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    write_scenes(directory, ScenesParams(seed=0, height=321, width=481, train=1, val=1, test=2))
    return directory


@pytest.fixture
def scenes(scenes_template, tmp_path, monkeypatch):
    """Change to a directory with synthetic `images/<split>` and `groundTruth/<split>`."""
    shutil.copytree(scenes_template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Return a function that runs a command line in this process.

    It returns the standard output. With `fails=True`, it requires exit status 1 and returns the
    error output.
    """
    # `train` calls these, which would affect all later tests.
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    monkeypatch.setattr("torch.set_flush_denormal", lambda _: None)

    def run_arguments(*arguments, fails=False):
        with pytest.raises(SystemExit) as exit_info:
            run_command(list(map(str, arguments)))
        stdout, stderr = capsys.readouterr()
        status = exit_info.value.code
        if isinstance(status, str):  # the interpreter would print it and exit with status 1
            status, stderr = 1, stderr + status
        assert status == (1 if fails else 0), stderr
        return stderr if fails else stdout

    return run_arguments
