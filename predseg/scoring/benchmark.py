"""The boundary benchmark for a set of images, from files or from arrays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from predseg.errors import InputError, format_names
from predseg.ops.labels import find_label_boundaries
from predseg.ops.nms import apply_benchmark_nms
from predseg.runtime import count_available_cores, thread_map, track_progress
from predseg.scoring import diagnostics
from predseg.scoring.boundaries import (
    apply_thresholds,
    count_above_thresholds,
    count_matches,
    count_proximity_matches,
    make_segmentation_thresholds,
    make_thresholds,
)
from predseg.scoring.ground_truth import binarise_annotation, read_boundaries
from predseg.scoring.metrics import BoundaryScores
from predseg.scoring.pairing import PredictionLoader, pair_files
from predseg.scoring.predictions import (
    Prediction,
    read_prediction,
    scale_to_unit_range,
    to_edge_map,
    to_numpy,
    validate_polarity,
)
from predseg.scoring.protocol import BSDS500, Protocol


class Sample(NamedTuple):
    """One image's prediction and annotations, with the names that messages use for them."""

    prediction_name: str
    prediction: Prediction
    ground_truth_name: str
    annotations: Sequence[np.ndarray]


class _SampleResult(NamedTuple):
    thresholds: np.ndarray
    counts: np.ndarray
    map_statistics: diagnostics.MapStatistics | None  # None for segmentations and masks
    ground_truth_name: str
    annotation_thickness: float


def score_folder(
    predictions: Path | str,
    truth: Path | str,
    protocol: Protocol = BSDS500,
    jobs: int | None = None,
) -> BoundaryScores:
    """Score a directory of predictions against the ground-truth files with the same stems.

    Parameters
    ----------
    predictions : path
        A directory with one file for each annotated image: an [H, W] edge map as an image, `.npy`
        or `.mat` file, or a `.mat` file with `ucm2` or `segs`.
    truth : path
        A directory of BSDS `.mat` files or of binary images, such as `groundTruth/test`.
    protocol : Protocol, optional
        The options of the benchmark. The default is that of BSDS500.
    jobs : int, optional
        The number of threads. The default is the number of available cores.

    Returns
    -------
    BoundaryScores
        The counts and metrics, with the images in the lexicographic order of their file names.

    Raises
    ------
    InputError
        If a file is missing, unreadable or of the wrong size, or has invalid values.
    """
    loaders = [
        PredictionLoader(str(path), partial(read_prediction, path), ground_truth_path)
        for path, ground_truth_path in pair_files(predictions, truth)
    ]
    return score_predictions(loaders, protocol, jobs)


def score_maps(
    maps: Iterable[Any] | Mapping[str, Any],
    annotations: Iterable[Sequence[Any]] | Mapping[str, Sequence[Any]],
    protocol: Protocol = BSDS500,
    jobs: int | None = None,
) -> BoundaryScores:
    """Score edge maps in memory against their annotations.

    Parameters
    ----------
    maps : iterable or mapping of [H, W] arrays or tensors
        The edge strength of each image: floats in 0–1, or uint8 or uint16 as in an image file.
    annotations : iterable or mapping of lists of [H, W] arrays or tensors
        For each image, one binary boundary map per annotator, as `load_truth` returns them. Two
        mappings are paired by their keys, and anything else in order.
    protocol : Protocol, optional
        The options of the benchmark. The default is that of BSDS500.
    jobs : int, optional
        The number of threads. The default is the number of available cores.

    Returns
    -------
    BoundaryScores
        The counts and metrics, with the images in the order of `annotations`.

    Raises
    ------
    InputError
        If `maps` and `annotations` differ in keys, length or shape, or have invalid values.

    Examples
    --------
    >>> line = np.eye(50)
    >>> score_maps([0.8 * line], [[line]]).ods.f
    1.0
    """
    if isinstance(maps, Mapping) and isinstance(annotations, Mapping):
        if unpaired_keys := sorted(maps.keys() ^ annotations.keys(), key=str):
            raise InputError(
                "These keys are in maps or in annotations, but not both: "
                f"{format_names(unpaired_keys)}."
            )
        maps = {key: maps[key] for key in annotations}
    map_items, annotation_items = (
        list(values.items() if isinstance(values, Mapping) else enumerate(values))
        for values in (maps, annotations)
    )
    if not 0 < len(map_items) == len(annotation_items):
        raise InputError(
            "maps and annotations must have the same nonzero length, "
            f"not {len(map_items)} and {len(annotation_items)}."
        )

    def load_sample(index: int) -> Sample:
        (_, values), (key, image_annotations) = map_items[index], annotation_items[index]
        name, ground_truth_name = f"Map {key}", f"The annotation of map {key}"
        edge_map, arrays = to_edge_map(values, name), list(map(to_numpy, image_annotations))
        if (shapes := {array.shape for array in arrays}) != {edge_map.shape}:
            raise InputError(
                f"{name} needs a list of annotations of shape {edge_map.shape}, but the list "
                + (f"has items of shape {format_names(sorted(shapes))}." if shapes else "is empty.")
            )
        boundaries = [binarise_annotation(array, ground_truth_name) for array in arrays]
        return Sample(name, edge_map, ground_truth_name, boundaries)

    return score_samples(load_sample, len(map_items), protocol, jobs)


def score_predictions(
    loaders: Sequence[PredictionLoader], protocol: Protocol = BSDS500, jobs: int | None = None
) -> BoundaryScores:
    """Score the predictions that `loaders` read or compute lazily, on `jobs` threads."""

    def load_sample(index: int) -> Sample:
        name, load_prediction, ground_truth_path = loaders[index]
        prediction = load_prediction()
        shape = (prediction[0] if isinstance(prediction, list) else prediction).shape[-2:]
        annotations = read_boundaries(ground_truth_path, shape)
        return Sample(name, prediction, str(ground_truth_path), annotations)

    return score_samples(load_sample, len(loaders), protocol, jobs)


def score_samples(
    load_sample: Callable[[int], Sample], sample_count: int, protocol: Protocol, jobs: int | None
) -> BoundaryScores:
    """Score `load_sample(index)` for each index below `sample_count`, and warn about the inputs."""

    def score_all(white_levels: Mapping[str, int]) -> list[_SampleResult]:
        results = thread_map(
            lambda index: _score_sample(load_sample(index), protocol, white_levels),
            range(sample_count),
            jobs or count_available_cores(),
        )
        return list(track_progress(results, "Scoring", sample_count))

    results = score_all({})
    map_statistics = [result.map_statistics for result in results if result.map_statistics]
    if white_levels := diagnostics.infer_white_levels(map_statistics):
        # The first pass cost little: scaled by their dtype's range, these maps were nearly empty.
        results = score_all(white_levels)
    thresholds, counts, statistics, ground_truth_names, thicknesses = zip(*results, strict=True)
    scores = BoundaryScores(get_common_thresholds(thresholds), np.stack(counts))
    if all(statistics):
        diagnostics.warn_about_faint_maps(statistics)
        diagnostics.warn_about_thick_maps(statistics, scores, protocol)
    diagnostics.warn_about_thick_annotations(
        dict(zip(ground_truth_names, thicknesses, strict=True))
    )
    return scores


def get_common_thresholds(thresholds_per_image: Sequence[np.ndarray]) -> np.ndarray:
    """Return the thresholds that all images have, or raise `InputError` if they differ."""
    first = thresholds_per_image[0]
    for number, thresholds in enumerate(thresholds_per_image, start=1):
        if not np.array_equal(thresholds, first):
            raise InputError(
                "The predictions must all be edge maps, or all have the same number of segs, but "
                f"image 1 has {len(first)} thresholds up to {first[-1]:g} and "
                f"image {number} has {len(thresholds)} up to {thresholds[-1]:g}."
            )
    return first


def _score_sample(
    sample: Sample, protocol: Protocol, white_levels: Mapping[str, int]
) -> _SampleResult:
    """Count the matches of `sample`. `white_levels` overrides the range of integer dtypes."""
    name, prediction, ground_truth_name, annotations = sample
    annotations, thickness = diagnostics.prepare_annotations(
        annotations, ground_truth_name, protocol
    )
    if isinstance(prediction, list) or prediction.ndim == 3:
        masks = (
            map(find_label_boundaries, prediction) if isinstance(prediction, list) else prediction
        )
        thresholds, statistics = make_segmentation_thresholds(len(prediction)), None
        counts = _count_mask_matches(masks, annotations, protocol)
    else:
        thresholds = make_thresholds(protocol.thresholds)
        strength = scale_to_unit_range(prediction, white_levels.get(prediction.dtype.name))
        validate_polarity(strength, annotations[0], name)
        max_strength = strength.max() if strength.min() < strength.max() else 0
        if protocol.nms:
            strength = apply_benchmark_nms(strength, protocol.nms_blur, protocol.nms_radius)
        statistics = diagnostics.MapStatistics(
            name=name,
            dtype_name=prediction.dtype.name,
            max_stored_value=float(prediction.max()),
            max_strength=max_strength,
            unthinned_counts=count_above_thresholds(strength, thresholds),
        )
        counts = (
            count_proximity_matches(strength, thresholds, annotations, protocol.tolerance)
            if protocol.matching == "proximity"
            else _count_mask_matches(apply_thresholds(strength, thresholds), annotations, protocol)
        )
    return _SampleResult(thresholds, counts, statistics, ground_truth_name, thickness)


def _count_mask_matches(
    masks: Iterable[np.ndarray], annotations: Sequence[np.ndarray], protocol: Protocol
) -> np.ndarray:
    """Return the [masks, 4] counts of the [H, W] boolean `masks` under `protocol.matching`."""
    if protocol.matching == "official":
        return count_matches(masks, annotations, protocol.tolerance, protocol.thinning)
    threshold = np.ones(1)  # selects the True pixels of a mask
    return np.vstack(
        [
            count_proximity_matches(mask, threshold, annotations, protocol.tolerance)
            for mask in masks
        ]
    )
