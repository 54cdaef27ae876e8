import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data

from predseg.ops.nms import suppress_non_maxima
from predseg.ops.nms_torch import compute_soft_nms_mask


def compute_gradient(array):
    """Return the central differences `[dy, dx]` of `array`, with replicate padding."""
    return [derivative[1:-1, 1:-1] for derivative in np.gradient(np.pad(array, 1, "edge"))]


@given(st.integers(0, 999))
def test_hard_nms_matches_a_scipy_reference(seed):
    strength, uniform = np.random.default_rng(seed).random((2, 9, 12))
    normal = np.pi * uniform
    offset = np.stack([np.sin(normal), np.cos(normal)])
    neighbours = [
        ndimage.map_coordinates(strength, coordinates, order=1, mode="nearest")
        for coordinates in (np.indices((9, 12)) + offset, np.indices((9, 12)) - offset)
    ]
    expected = strength * (strength >= np.maximum(*neighbours) - 1e-12)
    np.testing.assert_allclose(suppress_non_maxima(strength, normal), expected)


def test_soft_nms_mask_is_one_exactly_at_the_maxima_of_hard_nms():
    strength = ndimage.gaussian_gradient_magnitude(data.camera()[::4, ::4] / 255, 1.5) + 1e-3
    smoothed = ndimage.gaussian_filter(strength, 2, mode="nearest", truncate=3)
    dy, dx = compute_gradient(smoothed)
    (dyy, dyx), dxx = compute_gradient(dy), compute_gradient(dx)[1]
    normal, anisotropy = np.arctan2(-2 * dyx, dyy - dxx) / 2, np.hypot(2 * dyx, dyy - dxx)
    mask = compute_soft_nms_mask(torch.from_numpy(strength)[None])[0].numpy()
    is_maximum = suppress_non_maxima(strength, normal) > 0
    is_unattenuated = (anisotropy > 0.01 * strength) & (np.hypot(dy, dx) < 0.35 * smoothed)
    np.testing.assert_array_equal((mask > 1 - 1e-9)[is_unattenuated], is_maximum[is_unattenuated])
    assert not mask[suppress_non_maxima(strength, normal, multiplier=1.05) == 0].any()


@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 130])
def test_soft_nms_keeps_an_edge_and_suppresses_oscillations_beside_it(degrees):
    (y, x), angle = np.indices((80, 80)) - 40.3, np.radians(degrees)
    normal_distance = x * np.cos(angle) + y * np.sin(angle)
    tangent_distance = y * np.cos(angle) - x * np.sin(angle)
    strength = np.exp(-abs(normal_distance)) * (1 + 0.1 * np.sin(tangent_distance))
    mask = compute_soft_nms_mask(torch.from_numpy(strength)[None])[0].numpy()
    is_maximum = suppress_non_maxima(strength, np.full(y.shape, angle)) > 0
    is_interior = np.hypot(y, x) < 25
    assert (mask > 0.9)[is_maximum & is_interior].mean() > 0.95
    assert (mask * strength)[is_interior & (abs(normal_distance) > 1)].max() < 0.03
