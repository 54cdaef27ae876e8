import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.segmentation import find_boundaries

from predseg.training.copy_paste import apply_copy_paste


def make_constant_batch(greys, targets):
    values = torch.tensor(
        [[grey] * 3 + [target] for grey, target in zip(greys, targets, strict=True)]
    )
    return values[..., None, None].expand(-1, -1, 120, 120)


@pytest.mark.parametrize("seed", range(5))
def test_added_contour_follows_the_mask_boundary(seed):
    batch = make_constant_batch([0.1, 0.9], [0, 0])
    for grey, _, _, target in apply_copy_paste(batch, np.random.default_rng(seed), 1).numpy():
        distance = ndimage.distance_transform_edt(~find_boundaries(grey > 0.5))
        assert (grey > 0.5).mean() == pytest.approx(0.5, abs=0.15)
        assert (target[distance == 0] > 0.5).mean() > 0.98
        assert (distance[target > 0.5] <= 1.5).mean() > 0.98


def test_each_part_keeps_the_target_of_its_source():
    batch = make_constant_batch([0, 1], [0.95, 0])
    for grey, _, _, target in apply_copy_paste(batch, np.random.default_rng(0), 1):
        assert target[grey < 0.01].median() == pytest.approx(0.95, abs=1e-4)
        assert target[grey > 0.99].median() < 1e-4


def test_boundary_without_contrast_adds_no_contour():
    batch = make_constant_batch([0.4, 0.4], [0, 0])
    assert not apply_copy_paste(batch, np.random.default_rng(0), 1)[:, 3].any()


def test_samples_are_pasted_with_the_given_probability():
    batch = torch.rand(2000, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    is_changed = (apply_copy_paste(batch, np.random.default_rng(0), 0.3) != batch).flatten(1).any(1)
    assert is_changed.float().mean() == pytest.approx(0.3, abs=0.04)
