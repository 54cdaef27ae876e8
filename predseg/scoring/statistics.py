"""Bootstrap confidence intervals, inter-annotator agreement, and contour localisation."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.ndimage import distance_transform_edt

from predseg.scoring.boundaries import count_matches
from predseg.scoring.metrics import BoundaryScores, Curve, compute_recall_precision_f

_PROFILE_LENGTH = 25  # pixels


def bootstrap(
    scores: BoundaryScores, resamples: int = 1000, seed: int = 0
) -> dict[str, list[float]]:
    """Compute 95% percentile bootstrap intervals by resampling the images.

    Parameters
    ----------
    scores : BoundaryScores
        The result of `score_folder` or `score_maps`.
    resamples : int, optional
        The number of resamples. The best thresholds are selected again in each.
    seed : int, optional
        The seed of the random number generator.

    Returns
    -------
    dict of str to list of float
        The [lower, upper] bounds of `ods`, `ois` and `ap`.
    """
    samples = resample_metrics(scores, resamples, seed)
    return {metric: compute_percentile_interval(values) for metric, values in samples.items()}


def resample_metrics(
    scores: BoundaryScores, resamples: int = 1000, seed: int = 0
) -> dict[str, np.ndarray]:
    """Return `ods`, `ois` and `ap` of `scores` on each bootstrap resample, as [resamples] arrays.

    The resamples depend only on `seed` and the image count, so two detectors' results are paired.
    """
    image_count = len(scores.counts)
    rng = np.random.default_rng(seed)
    multiplicities = rng.multinomial(image_count, np.full(image_count, 1 / image_count), resamples)
    totals = multiplicities @ scores.counts.reshape(image_count, -1).astype(float)
    recalls, precisions, _ = compute_recall_precision_f(totals.reshape(resamples, -1, 4))
    curves = [
        Curve(scores.thresholds, recall, precision)
        for recall, precision in zip(recalls, precisions, strict=True)
    ]
    return {
        "ods": np.array([curve.best_point.f for curve in curves]),
        "ois": compute_recall_precision_f(multiplicities @ scores.best_counts)[2],
        "ap": np.array([curve.ap for curve in curves]),
    }


def compute_percentile_interval(samples: np.ndarray) -> list[float]:
    """Return the 2.5th and 97.5th percentiles of `samples`."""
    return np.quantile(samples, [0.025, 0.975]).tolist()


def score_annotators(annotations_per_image: Iterable[Sequence[np.ndarray]]) -> BoundaryScores:
    """Score each annotator's [H, W] boundary map against those of the image's other annotators."""
    counts = [
        count_matches([held_out], [*annotations[:index], *annotations[index + 1 :]])
        for annotations in annotations_per_image
        for index, held_out in enumerate(annotations)
    ]
    return BoundaryScores(np.array([0.5]), np.stack(counts))


def compute_distance_profile(
    images: Iterable[tuple[np.ndarray, Sequence[np.ndarray]]],
) -> np.ndarray:
    """Return the fraction of pixels predicted as contour at 0 to 24 px from an annotated boundary.

    Each of `images` is a predicted mask and its annotations, all [H, W] booleans. A single contour
    gives a peak at distance 0, and a double contour a peak further out.
    """
    predicted_counts, pixel_counts = np.zeros(_PROFILE_LENGTH), np.zeros(_PROFILE_LENGTH)
    for mask, annotations in images:
        for annotation in annotations:
            distances = np.rint(distance_transform_edt(~annotation)).astype(int)
            predicted_counts += _count_distances(distances[mask])
            pixel_counts += _count_distances(distances.ravel())
    return predicted_counts / pixel_counts.clip(min=1)


def _count_distances(distances: np.ndarray) -> np.ndarray:
    return np.bincount(distances, minlength=_PROFILE_LENGTH)[:_PROFILE_LENGTH]
