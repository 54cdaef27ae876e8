"""The time of a feature, against the time of the part of its work that is unavoidable."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.inputs import INPUT_COUNT, get_ground_truth_path, list_image_paths
from benchmarks.timing import Timing, measure_seconds, run_command
from predseg.api import Protocol, load_detector, read_rgb, score_folder
from predseg.detectors.outputs import write_regions
from predseg.scoring.region_benchmark import score_boundaries_and_regions

Case = tuple[Callable[[], object], Callable[[], object]]  # the feature and its baseline


def run_benchmark(name: str) -> Timing:
    """Time the feature `name` and its baseline on each input, after a warm-up call of both."""
    make_case = {
        "start-up": _make_start_up_case,
        "regions": _make_regions_case,
        "scoring-regions": _make_region_scoring_case,
    }[name]
    with tempfile.TemporaryDirectory() as directory:
        cases = [
            make_case(path, Path(directory, path.stem)) for path in list_image_paths(INPUT_COUNT)
        ]
        for function in cases[0]:
            function()
        return Timing.from_pairs(
            [(measure_seconds(feature), measure_seconds(baseline)) for feature, baseline in cases]
        )


def _make_start_up_case(image_path: Path, directory: Path) -> Case:
    program = Path(sys.executable).with_name("predseg")
    run_contours = partial(run_command, program, "contours", image_path, "--out", directory)
    return run_contours, partial(run_command, sys.executable, "-c", "import torch")


def _make_regions_case(image_path: Path, _: Path) -> Case:
    detector, image = load_detector(), read_rgb(image_path)
    return partial(detector.regions, image), partial(detector.contours, image)


def _make_region_scoring_case(image_path: Path, directory: Path) -> Case:
    """Score the hierarchy that `predseg segment` writes, with and without `--regions`."""
    maps, ground_truth = directory / "maps", directory / "ground_truth"
    write_regions(load_detector(), read_rgb(image_path), maps / image_path.stem, 0.5, overlay=False)
    (maps / f"{image_path.stem}.labels.png").unlink()
    ground_truth.mkdir()
    annotation_path = get_ground_truth_path(image_path).absolute()
    (ground_truth / annotation_path.name).symlink_to(annotation_path)
    arguments = maps, ground_truth, Protocol(), 1
    return partial(score_boundaries_and_regions, *arguments), partial(score_folder, *arguments)
