"""Globalization from log-odds to a contour map, against a library's eigensolver alone."""

from benchmarks.direct import build_eigenproblem, solve_with_eigsh
from benchmarks.inputs import INPUT_COUNT, read_annotated_images
from benchmarks.models import load_bundled_detector
from benchmarks.solvers import solve_with_cholmod
from benchmarks.timing import Timing, measure_compile_seconds, measure_seconds
from predseg.spectral.globalization import globalize

SOLVERS = {"cholmod": solve_with_cholmod, "eigsh": solve_with_eigsh}


def run_benchmark(solver: str, grid: str = "dense") -> Timing:
    """Time the pixel and linear models (20 neighbours) in turn, on a `dense` or `strided` grid."""
    detectors = [load_bundled_detector(name, grid == "dense") for name in ("pixel", "linear")]
    images = (image for image, _ in read_annotated_images(INPUT_COUNT))
    cases = [detectors[index % 2].connectivity(image) for index, image in enumerate(images)]
    compile_seconds = measure_compile_seconds(globalize, cases[0])
    seconds = [measure_seconds(globalize, case) for case in cases]
    baseline_seconds = [
        measure_seconds(SOLVERS[solver], *build_eigenproblem(case)) for case in cases
    ]
    return Timing.from_pairs(list(zip(seconds, baseline_seconds, strict=True)), compile_seconds)
