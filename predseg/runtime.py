"""Thread pools, progress bars and allocator settings, none of which affects a result.

The compiled kernels release the GIL, so threads suffice for parallelism.
"""

import ctypes
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h

# tqdm's default multiprocessing lock starts a resource tracker process, which reports a leaked
# semaphore when a job exits.
tqdm.set_lock(threading.RLock())


def count_available_cores() -> int:
    """Return the size of this process's CPU affinity mask, which a cluster may restrict."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result]:
    """Yield `function(item)` in order, computed by `threads` threads (if 1, by the caller's)."""
    return prefetch_map(function, items, 0 if threads == 1 else threads)


def prefetch_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Generator[Result]:
    """Yield `function(item)` in order, computed ahead by `worker_count` threads (possibly 0).

    At most `2 * worker_count + 1` results are pending, which bounds the memory use.
    """
    if worker_count == 0:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(worker_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterable[Item]:
    """Iterate over `items` with a progress bar, which is shown only on a terminal."""
    return tqdm(items, description, total, leave=False, disable=None)


def disable_heap_trimming(unmap_largest: bool = False) -> None:
    """Make glibc keep large freed blocks, so that reallocating an array causes no page faults.

    This affects the whole process, so only entry points call it, and library code never does.
    With `unmap_largest`, blocks from 32 MB are still returned to the system. Their gaps would
    otherwise fragment the heap while a large image is processed in tiles.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(*((_M_MMAP_THRESHOLD, 2**25) if unmap_largest else (_M_MMAP_MAX, 0)))
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
