"""The ownership scores, and the convexity baseline."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from predseg.data.synthetic.compositing import Scene
from predseg.ownership.baselines import count_convex_owners
from predseg.ownership.ground_truth import compute_ground_truth
from predseg.ownership.scores import OwnershipScores, count_ownership_matches
from predseg.scoring.boundaries import apply_thresholds, count_matches, make_thresholds

THRESHOLDS = make_thresholds(4)
DISC = np.hypot(*np.indices((60, 60)) - 30) < 15


def test_wrong_side_lowers_accuracy_and_oriented_precision_but_not_recall():
    true_side, overlaps = np.zeros((2, 200, 200)), np.zeros((200, 200), bool)
    true_side[0, 50, 20:120], overlaps[50, 20:60] = 1, True
    side = np.roll(true_side, 1, axis=1)
    side[..., :40] *= -1  # 20 of the 100 contour pixels, and of the 40 at overlaps
    counts = count_ownership_matches(np.abs(side[0]), side, true_side, overlaps, THRESHOLDS)
    metrics = OwnershipScores(THRESHOLDS, counts[None]).get_summary_metrics()
    assert metrics["ods"] == 1
    assert metrics["ownership_accuracy"] == 0.8
    assert metrics["overlap_accuracy"] == 0.5
    assert metrics["oriented_ods"] == pytest.approx(2 * 0.8 / 1.8)


@given(st.integers(0, 999))
def test_contour_counts_equal_those_of_the_boundary_benchmark(seed):
    rng = np.random.default_rng(seed)
    strength = rng.random((150, 170)) * (rng.random((150, 170)) < 0.1)
    side = np.zeros((2, 150, 170))
    side[0, rng.choice(np.arange(0, 150, 3), 9), 5:-5] = 1
    counts = count_ownership_matches(strength, side, side, strength > 0, THRESHOLDS)
    expected = count_matches(apply_thresholds(strength, THRESHOLDS), [side.any(0)])
    np.testing.assert_array_equal(counts[:, :4], expected)


@pytest.mark.parametrize(("mask", "expected"), [(DISC, 1), (~DISC, 0)], ids=["disc", "hole"])
def test_convexity_baseline_is_correct_on_a_disc_and_wrong_on_a_hole(mask, expected):
    surfaces = mask.astype(int)
    ground_truth = compute_ground_truth(Scene(None, surfaces, -surfaces, np.zeros_like(surfaces)))
    correct, total = count_convex_owners(ground_truth)[-1]
    assert correct / total == pytest.approx(expected, abs=0.02)
