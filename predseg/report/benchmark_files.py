"""Storing the scores on custom benchmarks in a `source/` directory.

This is separate from `custom_benchmarks`, so that editing a plot does not change the cache key of
the job that writes these files.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from predseg.io.files import read_json, write_json
from predseg.scoring.metrics import BoundaryScores, read_counts

_INDEX_NAME = "benchmarks.json"


class BenchmarkScores(NamedTuple):
    """The scores of all models on one custom benchmark."""

    setting: dict[str, Any]  # the protocol, and the digests of the images and the ground truth
    scores_by_model: dict[str, BoundaryScores]


def write_benchmark_counts(
    source_directory: Path, entries: Sequence[Mapping[str, Any]], counts_paths: Sequence[Path]
) -> None:
    """Copy `counts_paths` into `source_directory`, and write `entries` as their index.

    Each entry describes one file, with the keys `benchmark`, `setting` and `model`.
    """
    for entry, counts_path in zip(entries, counts_paths, strict=True):
        destination = _get_counts_path(source_directory, entry)
        destination.parent.mkdir(exist_ok=True)
        shutil.copyfile(counts_path, destination)
    if entries:
        write_json(source_directory / _INDEX_NAME, entries)


def read_benchmark_counts(*source_directories: Path) -> dict[str, BenchmarkScores]:
    """Return the scores in `source_directories` by benchmark name.

    A later directory adds its models to a benchmark only if it used the same data and protocol.
    """
    benchmarks: dict[str, BenchmarkScores] = {}
    for directory in source_directories:
        index_path = directory / _INDEX_NAME
        for entry in read_json(index_path) if index_path.exists() else []:
            setting, scores_by_model = benchmarks.setdefault(
                entry["benchmark"], BenchmarkScores(entry["setting"], {})
            )
            if setting == entry["setting"]:
                scores_by_model[entry["model"]] = read_counts(_get_counts_path(directory, entry))
    return benchmarks


def _get_counts_path(source_directory: Path, entry: Mapping[str, Any]) -> Path:
    return source_directory / f"counts/{entry['benchmark']}/{entry['model']}.npz"
