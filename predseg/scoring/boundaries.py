"""The boundary benchmark for one image: pixel counts at each threshold.

A row of counts has four columns: matched annotated pixels, all annotated pixels (both summed over
annotators), matched predicted pixels, and all predicted pixels.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from predseg.jit import kernel
from predseg.scoring import bitmaps
from predseg.scoring.matching import Matcher
from predseg.scoring.protocol import DEFAULT_TOLERANCE


def make_thresholds(count: int) -> np.ndarray:
    """Return `count` evenly spaced thresholds strictly between 0 and 1."""
    return np.arange(1, count + 1) / (count + 1)


def make_segmentation_thresholds(count: int) -> np.ndarray:
    """Return 1, 2, …, `count`, which stand in for the thresholds of a list of segmentations."""
    return np.arange(count) + 1.0


def apply_thresholds(strength: np.ndarray, thresholds: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the mask `strength >= threshold` for each of `thresholds`."""
    return (strength >= threshold for threshold in thresholds)


def count_above_thresholds(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return how many of `values` are at or above each of `thresholds`."""
    return values.size - np.sort(values, axis=None).searchsorted(thresholds)


def count_matches(
    masks: Iterable[np.ndarray],
    annotations: Sequence[np.ndarray],
    tolerance: float = DEFAULT_TOLERANCE,
    thinning: bool = True,
) -> np.ndarray:
    """Return the [masks, 4] counts of one-to-one matching with each annotator.

    `masks` and `annotations` are [H, W] booleans, and `tolerance` is a fraction of the image
    diagonal. A predicted pixel counts as matched if it is matched for at least one annotator.
    """
    # Matching starts at the highest threshold, which has the fewest pixels.
    predictions = np.stack([bitmaps.pack(mask) for mask in masks])[::-1].copy()
    if thinning:
        for prediction in predictions:
            bitmaps.thin(prediction)
    matcher = Matcher(predictions.shape[1:], tolerance * math.hypot(*annotations[0].shape))
    counts = np.zeros((len(predictions), 4), np.int64)
    matched_by_any = np.zeros_like(predictions)
    for annotation in map(bitmaps.pack, annotations):
        matched = matcher.match(predictions, annotation)
        matched_by_any |= matched
        counts[:, 0] += bitmaps.count_pixels(matched)
        counts[:, 1] += bitmaps.count_pixels(annotation)
    counts[:, 2] = bitmaps.count_pixels(matched_by_any)
    counts[:, 3] = bitmaps.count_pixels(predictions)
    return counts[::-1]


def count_proximity_matches(
    strength: np.ndarray,
    thresholds: np.ndarray,
    annotations: Sequence[np.ndarray],
    tolerance: float,
) -> np.ndarray:
    """Return the [thresholds, 4] counts of the [H, W] map `strength` under proximity matching.

    This lenient protocol is not one to one: a pixel counts as matched if the other side has any
    pixel within `tolerance`, a fraction of the image diagonal.
    """
    annotated_points = np.argwhere(np.stack(annotations))[:, 1:]
    radius = tolerance * math.hypot(*strength.shape)
    max_strengths, in_any_disc = _scan_discs(strength.astype(float), annotated_points, radius)
    matched_annotated, matched_predicted, all_predicted = (
        count_above_thresholds(values, thresholds)
        for values in (max_strengths, strength[in_any_disc], strength)
    )
    all_annotated = np.full(len(thresholds), len(annotated_points))
    return np.column_stack([matched_annotated, all_annotated, matched_predicted, all_predicted])


@kernel()
def _scan_discs(
    strength: np.ndarray, centres: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the maximum of `strength` in the disc around each centre, and the discs' union."""
    height, width = strength.shape
    max_strengths, in_any_disc = np.zeros(len(centres)), np.zeros((height, width), np.bool_)
    for index, (y, x) in enumerate(centres):
        for row in range(max(y - int(radius), 0), min(y + int(radius) + 1, height)):
            half_width = int(math.sqrt(radius**2 - (row - y) ** 2))
            for column in range(max(x - half_width, 0), min(x + half_width + 1, width)):
                max_strengths[index] = max(max_strengths[index], strength[row, column])
                in_any_disc[row, column] = True
    return max_strengths, in_any_disc
