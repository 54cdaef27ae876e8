"""Atomic writes and temporary paths: neither a kill nor a full disk leaves a truncated output."""

import json
import os
import shutil
import socket
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from predseg.errors import InputError

_temporary_paths: set[Path] = set()
_temporary_paths_lock = threading.Lock()


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success."""
    with _reserve_temporary_path(target.parent) as temporary_path:
        yield temporary_path
        for path in temporary_path.rglob("*") if temporary_path.is_dir() else [temporary_path]:
            sync_file(path)
        temporary_path.replace(target)


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private directory in `parent` (default: TMPDIR), and delete it after the block."""
    with _reserve_temporary_path(parent or Path(tempfile.gettempdir())) as path:
        path.mkdir(0o700)
        yield path


@contextmanager
def _reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`, registered for `remove_temporary_paths`."""
    path = create_staging_path(directory)
    with _temporary_paths_lock:
        directory.mkdir(parents=True, exist_ok=True)
        _temporary_paths.add(path)
    try:
        yield path
    finally:
        remove_path(path)
        with _temporary_paths_lock:
            _temporary_paths.remove(path)


def remove_temporary_paths() -> None:
    """Delete the temporary paths of all threads. The process must exit afterwards."""
    _temporary_paths_lock.acquire()  # never released, so that the other threads create no more
    for path in _temporary_paths:
        with suppress(OSError):  # the thread that reserved it may be deleting it too
            remove_path(path)


def create_staging_path(directory: Path) -> Path:
    """Return an unused hidden path in `directory` whose name identifies this host."""
    return directory / f".{uuid.uuid4().hex}.{socket.gethostname()}.partial"


def list_local_staging_paths(directory: Path) -> list[Path]:
    """Return the staging paths in `directory` that processes on this host have created."""
    return list(directory.glob(f".{'?' * 32}.{socket.gethostname()}.partial"))


def ensure_writable_directory(directory: Path) -> None:
    """Create `directory` if necessary, and raise `InputError` unless it accepts a new file."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        cause = "it is a file, not a directory" if directory.is_file() else error.strerror
        raise InputError(f"Cannot write to {directory}: {cause}.") from error


def remove_path(path: Path) -> None:
    """Delete the file, symbolic link or directory tree `path`, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush `path` to storage, if it is a regular file.

    A network file system may report a full disk only at this call.
    """
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())


def read_json(path: Path) -> Any:
    """Return the value in the JSON file `path`."""
    return json.loads(path.read_bytes())


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2) + "\n")
