"""Heuristic baselines that show the difficulty of a data set.

They are Canny for contours, and "the convex side owns" and "the lower side owns" for ownership.
Canny and convexity are reported at their best scale.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from predseg.data.crop_file import open_crops
from predseg.detectors.base import ContourDetector
from predseg.detectors.canny import generate_canny_masks
from predseg.ownership.figure_ground import LabelledImage
from predseg.ownership.ground_truth import GroundTruth, unpack_crop
from predseg.ownership.scores import thin_to_bitmap
from predseg.ownership.tcnet import Ownership
from predseg.runtime import thread_map
from predseg.scoring import bitmaps
from predseg.scoring.boundaries import count_matches
from predseg.scoring.metrics import BoundaryScores

_MAX_SCENE_COUNT = 200  # a subset suffices to show that a data set is not trivial
_CANNY_SIGMAS = 1, 2, 4
_OUTLINE_SIGMAS = 2, 4, 8, 16  # pixels of arc length, for smoothing an outline
# With dx = 0, "the lower side owns" would always be wrong on a vertical contour, not at chance.
_TIE_BREAKING_DX = 1e-6


def score_baselines(path: Path) -> dict[str, float]:
    """Return Canny's ODS and the convexity accuracy on the first scenes of the crop file `path`."""
    crops = open_crops(path)
    canny_counts, convexity_counts = [], []
    for index in range(min(len(crops), _MAX_SCENE_COUNT)):
        image, ground_truth = unpack_crop(crops[index])
        canny_counts.append(_count_canny_matches(image, ground_truth))
        convexity_counts.append(count_convex_owners(ground_truth))
    canny_ods = max(
        BoundaryScores(np.arange(counts.shape[1]), counts).ods.f
        for counts in np.stack(canny_counts, axis=1)
    )
    return {"canny_ods": canny_ods, "convex_accuracy": _compute_best_accuracy(convexity_counts)}


def compute_convexity_accuracy(labelled_images: Sequence[LabelledImage], threads: int = 1) -> float:
    """Return the accuracy of "the convex side owns" on the outlines of the annotated regions."""

    def count_image(labelled_image: LabelledImage) -> np.ndarray:
        _, annotations = labelled_image.read()
        return np.sum(list(map(count_convex_owners, annotations)), axis=0)

    return _compute_best_accuracy(list(thread_map(count_image, labelled_images, threads)))


def predict_lower_side(detector: ContourDetector, image: np.ndarray) -> Ownership:
    """Assign every contour that `detector` finds in `image` to its lower side."""
    contours = detector.contours(image)
    side = np.stack([np.ones_like(contours), np.full_like(contours, _TIE_BREAKING_DX)])
    return Ownership(contours, side, np.empty((0, *contours.shape)))


def count_convex_owners(ground_truth: GroundTruth) -> np.ndarray:
    """Return [scales, 2] counts of true contour points: owned by the convex side, and in total.

    A point on a straight section counts as one half.
    """
    counts = np.zeros((len(_OUTLINE_SIGMAS), 2))
    for outline, (y, x) in _trace_outlines(ground_truth.surfaces):
        true_side = ground_truth.side[:, y, x].T
        for scale_counts, sigma in zip(counts, _OUTLINE_SIGMAS, strict=True):
            # Smoothing moves a curve towards its centre of curvature.
            shift = ndimage.gaussian_filter1d(outline, sigma, axis=0, mode="wrap") - outline
            signs = np.sign((shift * true_side).sum(1).round(6))[true_side.any(1)]
            scale_counts += (signs + 1).sum() / 2, len(signs)
    return counts


def _trace_outlines(surfaces: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each object's closed [n, 2] curves, with the [2, n] indices of its outermost pixels."""
    for label in np.unique(surfaces[surfaces > 0]):
        for curve in find_contours(np.pad(surfaces == label, 1), 0.99):
            outline = curve[1:] - 1  # without the repeated first point and the padding
            yield outline, np.rint(outline).astype(int).T


def _compute_best_accuracy(image_counts: Sequence[np.ndarray]) -> float:
    """Pool each image's [scales, 2] counts, and return the accuracy at the best scale."""
    correct, total = np.sum(image_counts, axis=0).T
    return float((correct / np.maximum(total, 1)).max())


def _count_canny_matches(image: np.ndarray, ground_truth: GroundTruth) -> np.ndarray:
    """Return Canny's [scales, thresholds, 4] boundary counts."""
    contours = bitmaps.unpack(thin_to_bitmap(ground_truth.contours), image.shape[1])
    return np.stack(
        [count_matches(generate_canny_masks(image, sigma), [contours]) for sigma in _CANNY_SIGMAS]
    )
