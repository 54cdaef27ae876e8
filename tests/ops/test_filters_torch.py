import numpy as np
import pytest
import torch
from scipy import ndimage

from predseg.ops.filters_torch import blur_gaussian, compute_laplacian, compute_local_max


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (31, 17)])
def test_filters_match_scipy(shape):
    maps = np.random.default_rng(0).normal(size=(2, 3, *shape))
    tensor, options = torch.from_numpy(maps), {"mode": "nearest", "axes": (2, 3)}
    for actual, expected in [
        (compute_local_max(tensor), ndimage.maximum_filter(maps, 7, **options)),
        (blur_gaussian(tensor, 2), ndimage.gaussian_filter(maps, 2, truncate=3, **options)),
        (compute_laplacian(tensor), ndimage.laplace(maps, **options)),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-12)
