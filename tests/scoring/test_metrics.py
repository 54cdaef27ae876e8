"""Counts and boundary metrics on small examples with known results."""

import numpy as np
import pytest

from predseg.ops.labels import find_label_boundaries
from predseg.scoring.boundaries import count_matches
from predseg.scoring.metrics import BoundaryScores, Curve
from predseg.scoring.statistics import compute_distance_profile


def draw_lines(*row_indices):
    """Return a 40×30 mask with a horizontal line in each of `row_indices`."""
    mask = np.zeros((40, 30), bool)
    mask[list(row_indices)] = True
    return mask


def test_recall_sums_over_annotators_and_precision_counts_a_pixel_once():
    annotations = [draw_lines(6), draw_lines(5, 21), draw_lines(12)]
    counts = count_matches([draw_lines(5, 20, 30)], annotations, tolerance=0.03)
    assert counts.tolist() == [[90, 120, 60, 90]]


def test_metrics_of_a_worked_example():
    counts = np.array([[[8, 10, 4, 10], [4, 10, 8, 10]], [[8, 10, 8, 10], [4, 10, 8, 10]]])
    scores = BoundaryScores(np.array([0.25, 0.75]), counts)
    # The curve runs from (R, P) = (0.8, 0.6) to (0.4, 0.8).
    weights = np.linspace(0, 1, 100)
    recall, precision = 0.8 - 0.4 * weights, 0.6 + 0.2 * weights
    assert scores.ods.f == pytest.approx((2 * recall * precision / (recall + precision)).max())
    # The first image's thresholds have equal F, and OIS selects the first.
    assert scores.ois == pytest.approx((0.8, 0.6, 2 * 0.48 / 1.4))
    assert scores.ap == pytest.approx(41 * 0.7 / 100)


def test_best_point_matches_an_exhaustive_search():
    thresholds, positions = np.arange(1, 10) / 10, np.linspace(0, 8, 8 * 99 + 1)
    for recall, precision in np.random.default_rng(0).random((200, 2, 9)):
        r, p = (np.interp(positions, range(9), values) for values in (recall, precision))
        expected = (2 * r * p / (r + p)).max()
        assert Curve(thresholds, recall, precision).best_point.f == pytest.approx(expected)


def test_r50_is_the_recall_at_half_precision():
    counts = np.array([[[9, 10, 4, 10], [5, 10, 8, 10]]])
    assert BoundaryScores(np.array([0.3, 0.6]), counts).r50 == pytest.approx(0.8)


def test_empty_maps_score_zero():
    counts = count_matches([draw_lines(), draw_lines()], [draw_lines(3)])
    scores = BoundaryScores(np.array([0.3, 0.6]), counts[None])
    assert (scores.ods.f, scores.ois[2], scores.ap) == (0, 0, 0)


def test_label_boundaries_use_the_2x2_block_that_starts_at_a_pixel():
    labels = np.array([[1, 1, 1], [1, 1, 2], [1, 1, 2]])
    assert find_label_boundaries(labels).astype(int).tolist() == [[0, 1, 1], [0, 1, 0], [0, 1, 0]]


def test_distance_profile_of_a_double_contour_peaks_at_its_offset():
    assert compute_distance_profile([(draw_lines(16, 24), [draw_lines(20)])]).argmax() == 4
