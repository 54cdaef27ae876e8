"""Mutual exclusion between runs and jobs: file locks within a node, and leases between nodes.

A `FileLock` is released when its process ends, which Snakemake's own locks are not. But Lustre's
`localflock` and BeeGFS's default grant one `flock` per node, without an error. A `Lease` works on
any shared file system: it is a file whose holder keeps updating its modification time, so it needs
no synchronised clocks.
"""

import atexit
import errno
import fcntl
import shutil
import socket
import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from filelock import SoftFileLease, Timeout

LEASE_SECONDS = 120  # without a heartbeat, after which a holder on another node counts as dead
_HEARTBEAT_SECONDS = 2
_POLL_SECONDS = 0.25
_RECENT_SECONDS = 900  # includes an allowance for clock skew
_FLOCK_UNSUPPORTED_ERRORS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP


class FileLock:
    """An `flock` on `path`, which is released when this object is deleted or its process ends."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file: IO[str] = path.open("a+")
        self.is_supported = True  # False once `acquire` has found a file system without `flock`

    def acquire(self, shared: bool = False, wait: bool = False) -> bool:
        """Return whether the lock was acquired, which is always so without `flock` support."""
        mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
        try:
            fcntl.flock(self._file, mode)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED_ERRORS:
                raise
            self.is_supported = False
        return True


class Lease:
    """An exclusive lease on `path`. As a context manager, it waits for the current holder."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path.absolute()
        self._lease = SoftFileLease(
            self.path,
            lease_duration=LEASE_SECONDS,
            heartbeat_interval=_HEARTBEAT_SECONDS,
            thread_local=False,
        )

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def try_acquire(self) -> bool:
        """Acquire the lease if it is free, expired or held by a dead process of this node."""
        if self._is_holder_zombie():
            self._lease.force_break()
        for _ in range(2):  # the first attempt may only remove a stale lease
            with suppress(Timeout):
                self._lease.acquire(blocking=False)
                return True
        return False

    def acquire(self) -> None:
        while not self.try_acquire():
            time.sleep(_POLL_SECONDS)

    def release(self) -> None:
        self._lease.release(force=True)

    def is_held(self) -> bool:
        """Return whether another process holds the lease, and remove a stale one."""
        if self.path.exists() and not self.try_acquire():
            return True
        self.release()
        return False

    def _is_holder_zombie(self) -> bool:
        # filelock counts a killed process as alive until its parent has reaped it.
        owner = self._lease.owner
        if owner and owner.hostname.partition("?")[0] == socket.gethostname():
            import psutil  # only here, as every job imports this module and few find an owner

            with suppress(psutil.Error):
                return psutil.Process(owner.pid).status() == psutil.STATUS_ZOMBIE
        return False


class RunRegistry:
    """The Snakemake processes that use `directory`, each with a lease. Registers this process."""

    def __init__(self, directory: Path) -> None:
        # While a process holds this lease, no other run can start.
        self.registration_lease = Lease(directory / "registration")
        self.run_lease = Lease(directory / f"{uuid.uuid4().hex}.lease")
        with self.registration_lease:
            self.run_lease.acquire()
        atexit.register(self.run_lease.release)

    def list_other_leases(self) -> list[Path]:
        """Return the lease files of all other runs, including stale ones."""
        own_path = self.run_lease.path
        return [path for path in own_path.parent.glob("*.lease") if path != own_path]


def is_file_locked(path: Path) -> bool:
    """Return whether an exclusive `FileLock` on `path` is held."""
    return path.exists() and not FileLock(path).acquire(shared=True)


def has_recent_heartbeat(path: Path) -> bool:
    """Return, without waiting, whether the lease at `path` may have a live holder."""
    return time.time() - _read_heartbeat(path) < _RECENT_SECONDS and Lease(path).is_held()


def has_live_holder(paths: Iterable[Path]) -> bool:
    """Wait for a heartbeat on any lease in `paths` (True), or until all have ended (False)."""
    heartbeats = {Lease(path): _read_heartbeat(path) for path in paths}
    message_time = time.monotonic() + 3 * _HEARTBEAT_SECONDS
    while heartbeats := {lease: last for lease, last in heartbeats.items() if lease.is_held()}:
        if any(_read_heartbeat(lease.path) not in (last, 0) for lease, last in heartbeats.items()):
            return True
        if time.monotonic() > message_time:
            message_time = float("inf")
            print(f"Waiting up to {LEASE_SECONDS} s for stale leases to expire.", file=sys.stderr)
        time.sleep(_POLL_SECONDS)
    return False


def remove_stale_snakemake_locks() -> FileLock:
    """Do what `--unlock` does, if no other Snakemake is running in the working directory.

    Return a shared lock, which keeps other runs from removing this run's locks while it is held.
    """
    lock = FileLock(Path(".snakemake/predseg.lock"))
    runs, lock_directory = RunRegistry(Path(".snakemake/leases")), Path(".snakemake/locks")
    with runs.registration_lease:
        is_locked = any(lock_directory.glob("*"))
        if is_locked and lock.acquire() and not has_live_holder(runs.list_other_leases()):
            shutil.rmtree(lock_directory, ignore_errors=True)
            lock_directory.mkdir(exist_ok=True)
    lock.acquire(shared=True, wait=True)
    return lock


def _read_heartbeat(path: Path) -> float:
    """Return the modification time of `path`, or 0 if it does not exist."""
    try:
        with path.open() as file:  # opening it revalidates NFS's attribute cache
            return Path(file.name).stat().st_mtime
    except FileNotFoundError:
        return 0
