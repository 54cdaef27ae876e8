"""Ordering finished jobs by a logical clock, so that clock skew between nodes has no effect."""

import time
from collections.abc import Iterable
from pathlib import Path

from predseg.io.files import read_json, write_json
from workflow.lib.paths import RECORD_FILE, SCRATCH_DIRECTORY, get_job_directory

_CLOCK_FILE = SCRATCH_DIRECTORY / "clock.json"
_TICK_SECONDS = 0.001


def read_timestamp(path: str | Path) -> float | None:
    """Return the recorded time of the job whose output is `path`, or None without a record."""
    directory = get_job_directory(path)
    try:
        return read_json(directory / RECORD_FILE)["time"] if directory else None
    except FileNotFoundError:
        return None


def create_timestamp(input_paths: Iterable[str | Path]) -> float:
    """Return the current time, raised above that of `input_paths` and of the last finished job."""
    timestamps = [read_timestamp(path) or 0 for path in input_paths]
    timestamps.append(read_json(_CLOCK_FILE) if _CLOCK_FILE.exists() else 0)
    timestamp = max(time.time(), max(timestamps) + _TICK_SECONDS)
    write_json(_CLOCK_FILE, timestamp)
    return timestamp


def update_timestamp(output_path: str, input_paths: Iterable[str]) -> None:
    """Mark the job whose output is `output_path` as up to date, if it has a record."""
    directory = get_job_directory(output_path)
    if directory and (record_path := directory / RECORD_FILE).exists():
        write_json(record_path, read_json(record_path) | {"time": create_timestamp(input_paths)})
