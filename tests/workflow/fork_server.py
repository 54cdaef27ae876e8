"""Start Snakemake, DVC and jobs by forking a process that has already imported their libraries.

A tiny job computes for 0.4 s and imports libraries for 3 s. The server imports no module of the
project, so each forked process runs the code of its own project copy, with the arguments,
environment, working directory and standard streams of its client. Signals are not forwarded:
tests that kill a process, or measure its memory, start real ones.

    fork_server.py serve DIRECTORY          writes the commands in DIRECTORY, and serves them
    fork_server.py run DIRECTORY ARGS...    the client: replaces `python ARGS...`
"""

import atexit
import gc
import json
import os
import runpy
import socket
import sys
from pathlib import Path

COMMANDS = "snakemake", "dvc", "predseg"
PRELOADED_MODULES = """
    cv2 docutils.core dulwich.porcelain dvc.cli.parser dvc.dvcfile dvc.repo.index
    dvc.repo.reproduce dvc.schema dvc_data.index h5py higra jinja2 matplotlib.backends.backend_agg
    matplotlib.backends.backend_pdf matplotlib.figure numba pandas pydantic.main pymatreader
    requests ruamel.yaml safetensors.torch scipy.io scipy.ndimage scipy.sparse.linalg
    scmrepo.git.backend.pygit2 skimage.morphology skimage.segmentation smart_open snakemake.cli
    snakemake.report snakemake.script snakemake.workflow snakemake_executor_plugin_slurm tifffile
    torch._dynamo transformers.models.dinov2_with_registers.modeling_dinov2_with_registers yte
""".split()  # noqa: SIM905


def run_client(directory, arguments):
    """Run `python *arguments` in a fork of the server, and exit with its status."""
    if arguments[0].startswith("-") and arguments[0] != "-m":  # a fork cannot take options
        os.execv(sys.executable, [sys.executable, *arguments])
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"{directory}/socket")
        socket.send_fds(connection, [b"\n"], [0, 1, 2])
        request = json.dumps([arguments, dict(os.environ), str(Path.cwd())])
        connection.sendall(f"{request}\n".encode())
        sys.exit(int(connection.makefile().read()))


def serve(directory):
    """Serve until standard input is closed, and print a line when ready."""
    import importlib
    import select
    import shlex
    import signal

    for module in PRELOADED_MODULES:
        importlib.import_module(module)
    sys.modules["numba"].njit(lambda: 0)()  # loads the compiler's registries
    gc.freeze()
    gc.set_threshold(100_000)  # the forks are short-lived

    client = shlex.join([sys.executable, "-IS", __file__, "run", str(directory)])
    scripts = {name: shlex.quote(str(Path(sys.executable).with_name(name))) for name in COMMANDS}
    for name, script in (scripts | {"python": ""}).items():
        (directory / name).write_text(f'#!/bin/sh\nexec {client} {script} "$@"\n')
        (directory / name).chmod(0o755)
    sys.executable = str(directory / "python")  # with which Snakemake starts its jobs

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that finished children need no wait
    with socket.create_server(f"{directory}/socket", family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    handle_request(connection)


def handle_request(connection):
    """Fork the requested process, send its exit status to the client, and exit."""
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    arguments, environment, working_directory = json.loads(connection.makefile().readline())
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)
    if (pid := os.fork()) == 0:
        os._exit(run_main(arguments))
    connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def run_main(arguments):
    """Run `script ARGS...` or `-m module ARGS...` as the interpreter would; return the status."""
    sys.modules["numpy"].random.seed()  # forks must not share their unseeded random numbers
    sys.modules["torch"].seed()
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    status = 0
    try:
        if is_module:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as error:
        status = error.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
    sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()
    return status


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(Path(sys.argv[2]))
    else:
        run_client(sys.argv[2], sys.argv[3:])
