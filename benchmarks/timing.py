"""Measuring the time and peak memory of functions and commands."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Timing(NamedTuple):
    """The mean times of predseg and of a baseline on the same inputs."""

    seconds: float
    baseline_seconds: float
    compile_seconds: float
    worst_ratio: float  # the smallest ratio of the baseline's time to predseg's on any input

    @classmethod
    def from_pairs(cls, pairs: Sequence[tuple[float, float]], compile_seconds: float = 0) -> Timing:
        """Summarise `pairs`, which contain predseg's and the baseline's seconds for each input."""
        mean_seconds, mean_baseline_seconds = map(statistics.mean, zip(*pairs, strict=True))
        worst_ratio = min(baseline_seconds / seconds for seconds, baseline_seconds in pairs)
        return cls(mean_seconds, mean_baseline_seconds, compile_seconds, worst_ratio)

    def __str__(self) -> str:
        mean_ratio, worst_ratio = self.baseline_seconds / self.seconds, self.worst_ratio
        ratios = (
            f"{mean_ratio:.1f}× faster, at worst {worst_ratio:.1f}×"
            if worst_ratio >= 1
            else f"{1 / mean_ratio:.2f}× the time, at worst {1 / worst_ratio:.2f}×"
        )
        times = f"{self.seconds:.3f} s against {self.baseline_seconds:.3f} s"
        return f"{times}: {ratios}; compiling {self.compile_seconds:.1f} s"


def measure_seconds(function: Callable[..., object], *arguments: Any) -> float:
    """Return the wall-clock time of one call of `function` with `arguments`."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure_mean_seconds(
    function: Callable[..., object], cases: Iterable[tuple[Any, ...]]
) -> float:
    """Return the mean time of `function` over the argument tuples in `cases`."""
    return statistics.mean(measure_seconds(function, *case) for case in cases)


def measure_compile_seconds(function: Callable[..., object], *arguments: Any) -> float:
    """Return how much longer the first call of `function` takes than the second."""
    return max(measure_seconds(function, *arguments) - measure_seconds(function, *arguments), 0)


def run_command(*command: object) -> tuple[float, float]:
    """Run `command`, and return its wall-clock seconds and its peak memory in MB."""
    arguments, start = list(map(str, command)), time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if exit_code := os.waitstatus_to_exitcode(status):
        sys.exit(f"`{' '.join(arguments)}` failed with exit status {exit_code}.")
    return time.perf_counter() - start, usage.ru_maxrss / 1000
