"""The entry point of the `predseg` command: process settings, signals and error reporting."""

import gc
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Annotated

from typer import Exit, Option, Typer

from predseg.cli.images import contours, inspect, ownership, segment
from predseg.cli.models import export, train
from predseg.cli.results import redraw, score
from predseg.errors import PredsegError, format_warning
from predseg.io.files import remove_temporary_paths
from predseg.runtime import disable_heap_trimming

app = Typer(
    help="Detect contours learned from local prediction, and score them by the BSDS500 protocol.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# Typer names each command after its function, and takes the help text from the docstring.
for command in contours, segment, inspect, ownership, train, score, redraw, export:
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"predseg {version('predseg')}")
        raise Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool,
        Option(
            "--version", help="Show the version and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Declare the options that precede the command name."""


def run_command(arguments: Sequence[str] | None = None) -> None:
    """Run `arguments` (default: `sys.argv[1:]`) and exit, with a message for an expected error."""
    try:
        app(arguments)
    except (PredsegError, OSError) as error:
        sys.exit(f"Error: {error}")


def main() -> None:
    """Configure the process, and run the command in `sys.argv`."""
    # --jobs sets the thread count, which the libraries' thread pools would multiply.
    for library in "OMP", "MKL", "OPENBLAS":
        os.environ[f"{library}_NUM_THREADS"] = "1"
    _install_termination_handler()
    disable_heap_trimming(unmap_largest=True)
    gc.set_threshold(100_000)  # imports allocate many objects and little garbage
    warnings.formatwarning = format_warning
    # Pillow warns about image sizes below predseg's limit, and about metadata that is not used.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        run_command()
    finally:
        if "triton" not in sys.modules:  # triton reports frozen objects as leaks
            gc.freeze()  # skips the garbage collection of torch's objects at exit


def _install_termination_handler() -> None:
    """Make SIGINT, SIGTERM and SIGHUP delete the temporary files and exit with 128 + the number.

    A Python handler would run only after the current compiled kernel has returned, and its
    exception would wait for all worker threads. A thread that reads the wakeup socket does neither.
    """
    signal_numbers = {
        signal_number
        for signal_number in signal.Signals
        if signal_number.name in ("SIGINT", "SIGTERM", "SIGHUP")  # Windows has no SIGHUP
        and signal.getsignal(signal_number) != signal.SIG_IGN  # as under nohup
    }
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def wait_for_signal() -> None:
        while (signal_number := reader.recv(1)[0]) not in signal_numbers:
            pass
        try:
            remove_temporary_paths()
        finally:
            os._exit(128 + signal_number)

    threading.Thread(target=wait_for_signal, daemon=True).start()
    signal.set_wakeup_fd(writer.detach())
    for signal_number in signal_numbers:
        signal.signal(signal_number, lambda *_: None)
