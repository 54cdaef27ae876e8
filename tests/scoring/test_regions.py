"""The region measures of one image, against their definitions."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import variation_of_information

from predseg.ops.labels import ucm_regions
from predseg.scoring.boundaries import make_thresholds
from predseg.scoring.regions import RegionMeasures, measure_ucm


def split_into_masks(label_images):
    return [labels == label for labels in label_images for label in np.unique(labels)]


def compute_covered_areas(targets, covers):
    """Return the area of each region in `targets`, times its best IoU with one in `covers`."""
    cover_masks = split_into_masks(covers)
    return [
        mask.sum() * max((mask & cover).sum() / (mask | cover).sum() for cover in cover_masks)
        for mask in split_into_masks(targets)
    ]


def compute_rand_index(labels, annotation):
    pixel_pairs = itertools.combinations(zip(labels.ravel(), annotation.ravel(), strict=True), 2)
    return np.mean([(p[0] == q[0]) == (p[1] == q[1]) for p, q in pixel_pairs])


@given(st.integers(0, 9999), st.integers(2, 6), st.integers(2, 6))
def test_region_measures_match_their_definitions(seed, height, width):
    rng = np.random.default_rng(seed)
    ucm2 = rng.random((2 * height + 1, 2 * width + 1)) ** 0.3
    ucm2[1::2, 1::2] = 0
    annotations, thresholds = rng.integers(1, 4, (2, height, width)) * 3, make_thresholds(4)
    segmentations = [ucm_regions(ucm2, threshold) for threshold in thresholds]
    covered_areas = np.array([compute_covered_areas(annotations, [s]) for s in segmentations])
    expected = RegionMeasures(
        covered_area=covered_areas.sum(1),
        best_covered_area=covered_areas.max(0).sum(),
        annotated_area=annotations.size,
        prediction_covering=[
            sum(compute_covered_areas([s], annotations)) / s.size for s in segmentations
        ],
        rand_index=[
            np.mean([compute_rand_index(s, a) for a in annotations]) for s in segmentations
        ],
        variation_of_information=[
            np.mean([sum(variation_of_information(s, a)) for a in annotations])
            for s in segmentations
        ],
    )
    actual = measure_ucm(ucm2, thresholds, annotations)
    for name in RegionMeasures._fields:
        np.testing.assert_allclose(
            getattr(actual, name), getattr(expected, name), atol=1e-9, err_msg=name
        )
