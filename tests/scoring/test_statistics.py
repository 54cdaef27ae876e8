"""Bootstrap intervals and paired differences."""

import numpy as np
import pytest
from scipy import stats

from predseg.scoring import BoundaryScores, Comparison, bootstrap

THRESHOLDS = np.arange(1, 10) / 10
IMAGE_COUNT = 40


def generate_counts(rng, quality):
    """Return counts that vary far more between images than between values of `quality` near 1."""
    image_scores = np.linspace(0.4, 0.9, IMAGE_COUNT)[:, None] * quality
    image_scores += rng.normal(0, 0.01, (IMAGE_COUNT, 1))
    recall = image_scores * (1.05 - THRESHOLDS / 2)
    precision = image_scores * (0.55 + THRESHOLDS / 2)
    total = np.ones_like(recall)
    return np.rint(1000 * np.stack([recall, total, precision, total], 2)).astype(int)


def compute_ods(counts):
    return BoundaryScores(THRESHOLDS, counts).ods.f


def compute_scipy_interval(statistic):
    """Return SciPy's percentile interval of `statistic`, a function of image indices."""
    result = stats.bootstrap(
        [np.arange(IMAGE_COUNT)], statistic, n_resamples=2000, method="percentile", rng=1
    )
    return list(result.confidence_interval)


def test_intervals_match_scipy_and_differences_are_paired():
    rng = np.random.default_rng(0)
    a, b = generate_counts(rng, 1), generate_counts(rng, 1.02)
    scores = {"a": BoundaryScores(THRESHOLDS, a), "b": BoundaryScores(THRESHOLDS, b)}
    rows = Comparison(scores).headlines

    expected = compute_scipy_interval(lambda indices: compute_ods(a[indices]))
    assert [rows["a"]["ods_low"], rows["a"]["ods_high"]] == pytest.approx(expected, abs=0.006)

    low, high = rows["b"]["ods_difference_low"], rows["b"]["ods_difference_high"]
    expected = compute_scipy_interval(
        lambda indices: compute_ods(b[indices]) - compute_ods(a[indices])
    )
    assert [low, high] == pytest.approx(expected, abs=0.0006)
    assert 0 < low < rows["b"]["ods"] - rows["a"]["ods"] == rows["b"]["ods_difference"]
    assert "ods_difference" not in rows["a"]


def test_bootstrap_matches_the_standard_error_of_a_mean():
    matched_counts = np.random.default_rng(0).integers(40, 90, 200)
    counts = np.stack([matched_counts, np.full(200, 100)] * 2, axis=1)[:, None]
    mean, margin = matched_counts.mean() / 100, 1.96 * matched_counts.std() / 100 / np.sqrt(200)
    expected = pytest.approx([mean - margin, mean + margin], abs=0.002)
    intervals = bootstrap(BoundaryScores(np.array([0.5]), counts))
    assert intervals["ods"] == expected and intervals["ois"] == expected
