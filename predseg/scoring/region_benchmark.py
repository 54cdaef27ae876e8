"""The region benchmark for a set of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from predseg.runtime import count_available_cores, thread_map, track_progress
from predseg.scoring.benchmark import Sample, get_common_thresholds, score_samples
from predseg.scoring.boundaries import make_segmentation_thresholds, make_thresholds
from predseg.scoring.ground_truth import read_boundaries, read_segmentations
from predseg.scoring.matlab import MatReader, read_mat
from predseg.scoring.metrics import BoundaryScores
from predseg.scoring.pairing import PredictionLoader, pair_files
from predseg.scoring.predictions import Prediction, extract_edge_map, read_prediction
from predseg.scoring.protocol import BSDS500, Protocol
from predseg.scoring.regions import RegionMeasures, measure_segmentations, measure_ucm

REGION_METRICS = "covering", "pri", "vi"


@dataclass(frozen=True)
class RegionScores:
    """The result of the region benchmark on N images at T thresholds.

    The metrics are `covering`, `pri` (the probabilistic Rand index) and `vi` (the variation of
    information in bits, for which lower is better).

    Parameters
    ----------
    thresholds : [T] float array
        The thresholds, in ascending order.
    images : list of RegionMeasures
        The measures of each of the N images.
    """

    thresholds: np.ndarray
    images: list[RegionMeasures]

    def compute_contributions(self, metric: str) -> np.ndarray:
        """Return an [N, T] array whose sum over images is `metric` at each threshold."""
        if metric == "covering":
            return np.array([image.covered_area for image in self.images]) / self._annotated_area
        values = [
            image.rand_index if metric == "pri" else image.variation_of_information
            for image in self.images
        ]
        return np.array(values) / len(values)

    def find_optimum(self, metric: str) -> tuple[float, float, float]:
        """Return the ODS threshold of `metric`, its value at ODS, and its value at OIS."""
        sign = -1 if metric == "vi" else 1
        contributions = sign * self.compute_contributions(metric)
        curve = contributions.sum(0)
        ods, ois = sign * curve.max(), sign * contributions.max(1).sum()
        return self.thresholds[curve.argmax()], ods, ois

    @property
    def best_covering(self) -> float:
        """The covering with the best threshold for each annotated region."""
        return sum(image.best_covered_area for image in self.images) / self._annotated_area

    def get_summary_metrics(self) -> dict[str, float]:
        """Return `covering`, `pri` and `vi` by name, each at its ODS threshold."""
        return {metric: float(self.find_optimum(metric)[1]) for metric in REGION_METRICS}

    @property
    def _annotated_area(self) -> int:
        return sum(image.annotated_area for image in self.images)


def score_regions(
    predictions: Path | str,
    truth: Path | str,
    protocol: Protocol = BSDS500,
    jobs: int | None = None,
) -> RegionScores:
    """Score a directory of segmentations against the ground-truth files with the same stems.

    Parameters
    ----------
    predictions : path
        A directory with one `.mat` file for each annotated image. It contains `ucm2`
        ([2H + 1, 2W + 1], in 0–1) or `segs` (a cell array of [H, W] label images).
    truth : path
        A directory of BSDS `.mat` files, such as `groundTruth/test`.
    protocol : Protocol, optional
        Only `protocol.thresholds` is used, and only for `ucm2`.
    jobs : int, optional
        The number of threads. The default is the number of available cores.

    Returns
    -------
    RegionScores
        The covering, probabilistic Rand index and variation of information, with the images in
        the lexicographic order of their file names.

    Raises
    ------
    InputError
        If a file is missing, unreadable or of the wrong size, or contains no regions.
    """
    loaders = [
        PredictionLoader(str(path), partial(read_prediction, path, regions=True), ground_truth_path)
        for path, ground_truth_path in pair_files(predictions, truth)
    ]
    return score_hierarchies(loaders, protocol, jobs)


def score_hierarchies(
    loaders: Sequence[PredictionLoader], protocol: Protocol = BSDS500, jobs: int | None = None
) -> RegionScores:
    """Score the UCMs or segmentations that `loaders` read or compute lazily, on `jobs` threads."""
    results = thread_map(
        lambda loader: _measure_image(loader.load(), loader.ground_truth_path, protocol),
        loaders,
        jobs or count_available_cores(),
    )
    thresholds, images = zip(*track_progress(results, "Scoring regions", len(loaders)), strict=True)
    return RegionScores(get_common_thresholds(thresholds), list(images))


def score_boundaries_and_regions(
    prediction_directory: Path,
    ground_truth_directory: Path,
    protocol: Protocol,
    jobs: int | None = None,
) -> tuple[BoundaryScores, RegionScores]:
    """Return the results of `score_folder` and `score_regions`, reading each file only once.

    Reading the files takes longer than either benchmark.
    """
    pairs = pair_files(prediction_directory, ground_truth_directory)
    region_results: dict[int, tuple[np.ndarray, RegionMeasures]] = {}

    def load_sample(index: int) -> Sample:
        (path, ground_truth_path), cached_reader = pairs[index], cache(read_mat)
        regions = read_prediction(path, regions=True)
        region_results[index] = _measure_image(regions, ground_truth_path, protocol, cached_reader)
        prediction = regions if isinstance(regions, list) else extract_edge_map(regions)
        annotations = read_boundaries(ground_truth_path, mat_reader=cached_reader)
        return Sample(str(path), prediction, str(ground_truth_path), annotations)

    boundary_scores = score_samples(load_sample, len(pairs), protocol, jobs)
    thresholds, images = zip(*(region_results[index] for index in range(len(pairs))), strict=True)
    return boundary_scores, RegionScores(get_common_thresholds(thresholds), list(images))


def _measure_image(
    prediction: Prediction,
    ground_truth_path: Path,
    protocol: Protocol,
    mat_reader: MatReader = read_mat,
) -> tuple[np.ndarray, RegionMeasures]:
    """Return the thresholds and measures of `prediction`: a `ucm2` or a list of label images."""
    if isinstance(prediction, list):
        annotations = read_segmentations(ground_truth_path, prediction[0].shape, mat_reader)
        thresholds = make_segmentation_thresholds(len(prediction))
        return thresholds, measure_segmentations(prediction, annotations)
    annotations = read_segmentations(ground_truth_path, prediction[1::2, 1::2].shape, mat_reader)
    thresholds = make_thresholds(protocol.thresholds)
    return thresholds, measure_ucm(prediction, thresholds, annotations)
