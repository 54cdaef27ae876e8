"""Scoring one image at 99 thresholds, against pyEdgeEval 0.2.8."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.inputs import (
    INPUT_COUNT,
    compute_dense_map,
    get_bsds_directory,
    read_annotated_images,
)
from benchmarks.timing import Timing, measure_compile_seconds, measure_seconds
from predseg.api import Protocol, load_detector, score_maps
from predseg.io.images.decode import read_grey
from predseg.ops.nms import apply_benchmark_nms
from predseg.scoring.boundaries import make_thresholds
from predseg.scoring.ground_truth import read_boundaries

Case = tuple[np.ndarray, list[np.ndarray]]  # a contour map and its annotations
# The equivalent of `disable_heap_trimming` for the peer's process.
_ALLOCATOR_SETTINGS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}


def run_benchmark(source: str) -> Timing:
    """Time the scoring of maps from `source`: `dense`, `pidinet` or a detector's name.

    PiDiNet's maps need NMS. That counts in predseg's time, but not in pyEdgeEval's.
    """
    nms = source == "pidinet"

    def score(strength: np.ndarray, annotations: list[np.ndarray]) -> None:
        score_maps([strength], [annotations], Protocol(nms=nms), jobs=1).get_summary_metrics()

    cases, pairs = _load_cases(source), []
    compile_seconds = measure_compile_seconds(score, *cases[0])
    for strength, annotations in cases:
        seconds = measure_seconds(score, strength, annotations)
        peer_input = apply_benchmark_nms(strength) if nms else strength
        pairs.append((seconds, _measure_peer_seconds(peer_input, annotations)))
    return Timing.from_pairs(pairs, compile_seconds)


def _measure_peer_seconds(strength: np.ndarray, annotations: list[np.ndarray]) -> float:
    """Run pyEdgeEval in a subprocess, which inherits the thread limits and times itself."""
    script = Path(__file__).with_name("pyedgeeval_peer.py")
    with tempfile.TemporaryDirectory() as directory:
        case_path = Path(directory, "case.npz")
        np.savez(
            case_path, thresholds=make_thresholds(99), strength=strength, annotations=annotations
        )
        command = [sys.executable, "-m", "uv", "run", "--quiet", str(script), str(case_path)]
        return float(subprocess.check_output(command, env=os.environ | _ALLOCATOR_SETTINGS))


def _load_cases(source: str) -> list[Case]:
    if source == "pidinet":
        paths = sorted(get_bsds_directory().parents[1].glob("pidinet/test/*.png"))[-INPUT_COUNT:]
        if not paths:
            sys.exit("This benchmark needs PiDiNet's published maps in $PREDSEG_DATA/pidinet/test.")
        ground_truth_directory = get_bsds_directory() / "groundTruth/test"
        return [
            (read_grey(path) / 255, read_boundaries(ground_truth_directory / f"{path.stem}.mat"))
            for path in paths
        ]
    detect = compute_dense_map if source == "dense" else load_detector(source).contours
    samples = read_annotated_images(INPUT_COUNT)
    return [(detect(image), annotations) for image, annotations in samples]
