import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from predseg.ops.filters import compute_gradients, find_strongest_orientation


@given(st.integers(1, 20), st.integers(1, 20))
def test_oriented_filters_match_scipy(height, width):
    maps = np.random.default_rng(0).random((height, width, 3), np.float32)
    dy, dx = (
        ndimage.gaussian_filter(maps, (1, 1, 0), order, mode="nearest", truncate=3)
        for order in ((1, 0, 0), (0, 1, 0))
    )
    responses = [
        abs(np.sin(angle) * dy + np.cos(angle) * dx).sum(2) for angle in np.arange(8) * np.pi / 8
    ]
    strength, _ = find_strongest_orientation(*compute_gradients(maps, 1.0, (height, width)), 8)
    np.testing.assert_allclose(strength, np.max(responses, axis=0), rtol=0.01, atol=1e-6)


def test_upsampled_gradients_are_aligned_with_the_cell_centres():
    centres = (1 + 3 * np.arange(20, dtype=np.float32))[None, :, None]
    _, dx = compute_gradients(centres**2 / 2, 1.0, (1, 60), stride=3, origin=1)
    np.testing.assert_allclose(dx[0, 9:50, 0], np.arange(9, 50), atol=0.01)
