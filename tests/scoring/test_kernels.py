"""The thinning and matching kernels, against scikit-image and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage import morphology

from predseg.scoring.bitmaps import pack, thin, unpack
from predseg.scoring.boundaries import count_proximity_matches
from predseg.scoring.matching import Matcher

seeds = st.integers(0, 9999)
# The widths include both sides of a 64-bit word boundary.
shapes = st.tuples(st.integers(1, 24), st.sampled_from([1, 7, 63, 64, 65, 130]))
max_distances = st.sampled_from([0, 1, 1.5, 4.34, 40, 70])


def solve_assignment(predicted, annotated, max_distance):
    """Return the pair count and the total distance of an optimal matching of two masks."""
    distances = cdist(np.argwhere(predicted), np.argwhere(annotated))
    assigned = distances[linear_sum_assignment(np.where(distances <= max_distance, distances, 1e6))]
    matched = assigned[assigned <= max_distance]
    return len(matched), matched.sum()


@settings(max_examples=200)
@given(seeds, shapes, st.floats(0, 4), st.floats(0, 1))
def test_thinning_matches_scikit_image(seed, shape, sigma, quantile):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), sigma)
    mask = noise >= np.quantile(noise, quantile)
    np.testing.assert_array_equal(unpack(thin(pack(mask)), shape[1]), morphology.thin(mask))


@settings(max_examples=150)
@given(seeds, shapes, max_distances)
def test_matching_has_maximum_cardinality_and_minimum_distance(seed, shape, max_distance):
    rng = np.random.default_rng(seed)
    predicted, annotated = rng.random((2, *shape)) < 0.2 * rng.random((2, 1, 1))
    matcher = Matcher(pack(predicted).shape, max_distance)
    pairs = matcher.find_pairs(pack(predicted), pack(annotated))
    distances = np.linalg.norm(pairs[:, 0] - pairs[:, 1], axis=1)
    assert predicted[*pairs[:, 0].T].all() and annotated[*pairs[:, 1].T].all()
    assert len(np.unique(pairs[:, 1], axis=0)) == len(pairs) and (distances <= max_distance).all()
    expected = solve_assignment(predicted, annotated, max_distance)
    assert (len(pairs), distances.sum()) == pytest.approx(expected, abs=1e-3)


@given(seeds, shapes, max_distances)
def test_warm_started_matching_is_optimal(seed, shape, max_distance):
    rng = np.random.default_rng(seed)
    annotated = rng.random(shape) < 0.08
    noise = rng.random(shape)
    masks = [(noise + 0.03 * rng.normal(size=shape)) < rng.random() / 5 for _ in range(6)]
    bitmaps = np.stack([pack(mask) for mask in masks])
    matcher = Matcher(bitmaps.shape[1:], max_distance)
    matcher.match(bitmaps, pack(noise > 0.9))  # an earlier call must not affect the next
    for predicted, bitmap in zip(masks, matcher.match(bitmaps, pack(annotated)), strict=True):
        matched = unpack(bitmap, shape[1])
        expected = solve_assignment(predicted, annotated, max_distance)
        assert matched.sum() == expected[0] and not (matched & ~predicted).any()
        actual = solve_assignment(matched, annotated, max_distance)
        assert actual == pytest.approx(expected, abs=1e-3)


@given(seeds, shapes, st.sampled_from([0, 0.02, 0.0517, 0.1]))
def test_proximity_counts_match_pairwise_distances(seed, shape, tolerance):
    rng = np.random.default_rng(seed)
    strength, thresholds = rng.integers(5, size=shape) / 4, np.array([0.25, 0.6, 1])
    annotations = list(rng.random((3, *shape)) < 0.05 * rng.random((3, 1, 1)))
    annotated_points = np.vstack([np.argwhere(annotation) for annotation in annotations])
    counts = count_proximity_matches(strength, thresholds, annotations, tolerance)
    for threshold, actual in zip(thresholds, counts, strict=True):
        distances = cdist(annotated_points, np.argwhere(strength >= threshold))
        is_near = distances <= tolerance * np.hypot(*shape)
        expected = [is_near.any(1).sum(), len(is_near), is_near.any(0).sum(), is_near.shape[1]]
        assert list(actual) == expected
