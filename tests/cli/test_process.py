"""Behaviour that needs a separate process: standard error, imports, signals and resource limits."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from PIL import Image

from predseg.spectral.hierarchy import import_higra
from tests.support import ROOT, run_predseg

BLOCKING_COMMAND = """
import hashlib
from predseg.cli.app import app, main
from predseg.io.files import create_temporary_directory, write_atomically

@app.command()
def block():
    with create_temporary_directory() as directory:
        with write_atomically(directory.parent / "result") as path:
            path.touch()
            (directory / "crops.h5").touch()
            print(flush=True)
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # minutes in compiled code

main()
"""
WRITE_CROPS_TO_FULL_DISK = """
import pathlib, resource, numpy
from predseg.data.crop_file import append_crops, create_crop_file

resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    with create_crop_file(pathlib.Path("crops.h5"), (64, 64, 3)) as crops:
        append_crops(crops, numpy.ones((50, 64, 64, 3), numpy.uint8))
except OSError as error:
    print(error)
"""
CALL_KERNEL = """
# Numba looks for a cache directory when it decorates a function, so importing is sufficient.
import predseg.scoring.benchmark, predseg.scoring.region_benchmark
from predseg.jit import kernel

@kernel()
def increment(value):
    return value + 1

print(increment(1), increment.stats.cache_path)
"""


def make_environment(module_directory):
    """Return an environment in which the modules in `module_directory` shadow installed ones."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(module_directory), str(ROOT)])}


def run_python(code, directory):
    """Run `code` in `directory`, and return the exit status, stdout and stderr."""
    process = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=directory,
        env=make_environment(directory),
        capture_output=True,
        text=True,
    )
    return process.returncode, process.stdout, process.stderr


def test_help_imports_no_numerical_library(tmp_path):
    code = "import sys, predseg.cli.app; print({'numpy', 'torch', 'numba'} & set(sys.modules))"
    assert run_python(code, tmp_path) == (0, "set()\n", "")


def test_error_is_one_line_without_a_traceback(tmp_path):
    process = run_predseg("score", tmp_path / "missing", tmp_path)
    assert process.returncode == 1
    assert process.stderr == f"Error: {tmp_path}/missing is not a directory.\n"


def test_proxy_error_is_one_line(tmp_path):
    class ForbiddingProxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    Image.new("RGB", (32, 32)).save(tmp_path / "a.jpg")
    with HTTPServer(("127.0.0.1", 0), ForbiddingProxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        environment = {
            "HOME": str(tmp_path),
            "HTTPS_PROXY": f"http://127.0.0.1:{proxy.server_port}",
            "PYTHONPATH": str(ROOT),
        }
        arguments = "contours", "a.jpg", "--out", "maps", "--model", "best"
        process = run_predseg(*arguments, cwd=tmp_path, env=environment)
        proxy.shutdown()
    assert process.stderr.startswith("Error: The backbone") and process.stderr.count("\n") == 1


def test_contours_runs_without_higra_and_prints_one_line_per_warning_and_error(tmp_path):
    (tmp_path / "higra.py").write_text("raise ImportError")
    Image.new("RGB", (32, 32)).save(tmp_path / "a.jpg")
    (tmp_path / "broken.jpg").touch()
    process = run_predseg(
        "contours", ".", "--out", "maps", cwd=tmp_path, env=make_environment(tmp_path)
    )
    assert (process.returncode, process.stdout) == (1, "Wrote 1 of 2 images to maps.\n")
    assert process.stderr.splitlines() == [
        "Warning: Skipped files in . without an image suffix: higra.py",
        "Error: broken.jpg cannot be read as an image: it is damaged or in an unsupported format",
    ]


def test_segment_requires_higra(run_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "higra", None)  # makes the import fail
    import_higra.cache_clear()
    message = run_cli("segment", tmp_path, "--out", tmp_path, fails=True)
    assert message.startswith("Error: Regions need higra")


def test_syntax_warnings_of_higra_are_suppressed(tmp_path):
    (tmp_path / "higra.py").write_text('VERSION = "\\pi"')
    code = "from predseg.spectral.hierarchy import import_higra; print(import_higra().VERSION)"
    assert run_python(code, tmp_path) == (0, "\\pi\n", "")


def test_kernels_run_without_a_writable_cache_directory_or_a_compiler(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__", "*.safetensors")
    shutil.copytree(ROOT / "predseg", tmp_path / "predseg", ignore=ignore)
    (tmp_path / "call_kernel.py").write_text(CALL_KERNEL)
    # Permissions do not restrict root, so regular files occupy the paths of the cache directories.
    for directory in {path.parent for path in tmp_path.rglob("*.py")}:
        (directory / "__pycache__").touch()
    (tmp_path / "home").touch()
    command = [sys.executable, "call_kernel.py"]
    environment = {"HOME": str(tmp_path / "home"), "PATH": ""}
    assert subprocess.check_output(command, cwd=tmp_path, env=environment, text=True) == "2 None\n"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_interrupts_compiled_code_and_deletes_temporary_files(signal_number, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_COMMAND, "block"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),  # `make &` ignores SIGINT
    ) as process:
        try:
            process.stdout.readline()
            assert len(list(tmp_path.iterdir())) == 2
            process.send_signal(signal_number)
            assert process.wait(timeout=10) == 128 + signal_number
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


def test_failed_write_of_crops_raises_os_error_and_does_not_crash(tmp_path):
    expected = 0, "[Errno 27] File too large: 'crops.h5'\n", ""
    assert run_python(WRITE_CROPS_TO_FULL_DISK, tmp_path) == expected
    assert not list(tmp_path.iterdir())
