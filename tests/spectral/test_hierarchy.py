import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from predseg.ops.labels import ucm_regions
from predseg.spectral.hierarchy import compute_ucm


@given(st.integers(2, 24), st.integers(2, 24), st.integers(0, 999))
def test_every_contour_separates_two_regions_at_every_level(height, width, seed):
    strength = ndimage.gaussian_filter(np.random.default_rng(seed).random((height, width)), 1)
    ucm2 = compute_ucm(strength)
    assert 0 <= ucm2.min() <= ucm2.max() <= strength.max()
    for level in np.unique(ucm2):
        labels = ucm_regions(ucm2, level)
        np.testing.assert_array_equal(np.diff(labels, axis=0) != 0, ucm2[2:-1:2, 1::2] > level)
        np.testing.assert_array_equal(np.diff(labels, axis=1) != 0, ucm2[1::2, 2:-1:2] > level)


def test_regions_merge_in_order_of_contour_strength_despite_a_gap():
    x = np.indices((40, 90))[1]
    strength = 0.9 * np.exp(-((x - 30) ** 2) / 4) + 0.4 * np.exp(-((x - 60) ** 2) / 4)
    strength[18:21] *= 0.5
    ucm2 = compute_ucm(strength + 1e-4 * np.random.default_rng(0).random(x.shape))
    for level, expected in (0.1, [1, 2, 3]), (0.55, [1, 2, 2]), (0.95, [1, 1, 1]):
        assert ucm_regions(ucm2, level)[19, [15, 45, 75]].tolist() == expected


def test_small_region_inside_a_contour_merges_with_only_one_side():
    y, x = np.indices((60, 80))
    half_width = 2.5 * (abs(y - 30) < 8)  # the contour splits in two around the small region
    strength = 0.9 * np.exp(-((abs(x - 40) - half_width) ** 2) / 3)
    strength[[22, 38], 38:43] = 0.9
    labels = ucm_regions(compute_ucm(strength + 1e-4 * abs(x - 40)), 0.6)
    assert labels.max() == 2
    assert labels[30, 5] != labels[30, 75]


def test_upsampled_diagonal_boundary_has_no_staircase_artefacts():
    y, x = np.indices((30, 30))
    ucm2 = compute_ucm(np.exp(-((x - y - 0.5) ** 2) / 4), (240, 240))
    labels = ucm_regions(ucm2, 0.3)
    row_widths = (labels == labels[-1, 0]).sum(1)[20:-20]
    assert labels.max() == 2
    assert np.abs(np.diff(row_widths)).max() <= 4  # nearest-neighbour would give 8
