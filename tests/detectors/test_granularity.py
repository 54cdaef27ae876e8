"""The granularity of `fast`, and its refinement of large images in tiles."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

from predseg.api import load_detector, ucm_regions
from predseg.detectors.fast import level, pyramid
from predseg.errors import InputError
from predseg.model.networks.unet import UNet
from predseg.model.params import UNetLevel
from predseg.ops import resize_torch

IMAGE = data.astronaut()[20:180, 140:320]


def test_contours_and_regions_increase_with_granularity():
    detectors = [load_detector(granularity=value) for value in (0, None, 0.6, 1)]
    lengths = [(detector.contours(IMAGE) > 0.4).sum() for detector in detectors]
    assert all(1.05 * coarse < fine for coarse, fine in pairwise(lengths))
    coarse_count, fine_count = (ucm_regions(d.regions(IMAGE), 0.4).max() for d in detectors[::3])
    assert 2 * coarse_count < fine_count


@pytest.mark.parametrize(
    ("model", "granularity", "message"),
    [
        ("fast", 1.5, "range 0–1"),
        ("fast", float("nan"), "range 0–1"),
        ("linear", 0.5, "needs fast or best"),
    ],
)
def test_invalid_granularity_is_rejected(model, granularity, message):
    with pytest.raises(InputError, match=message):
        load_detector(model, granularity=granularity)


@pytest.mark.parametrize("block_counts", [[0], [1, 2], [1, 2, 2, 3]])
def test_no_pixel_beyond_the_receptive_radius_affects_the_output(block_counts):
    torch.manual_seed(0)
    network = UNet([UNetLevel(channels=8, blocks=count) for count in block_counts], [1]).eval()
    images = torch.rand(1, 3, 16, 400).add(0.1).requires_grad_()
    network(images)[0][..., 192:208].sum().backward()
    columns = images.grad.abs().sum((0, 1, 2)).nonzero()
    reach = max(192 - columns.min(), columns.max() - 207)
    assert network.receptive_radius / 2 <= reach <= network.receptive_radius


def test_tiles_leave_no_seams(monkeypatch):
    image = np.hstack([data.coffee()[100:260], data.coffee()[100:260, ::-1]])[:, :900]
    image[:, 450:] = ndimage.gaussian_filter(image[:, 450:], (5, 5, 0))  # these tiles are skipped
    detector = load_detector(megapixels=0.015)
    monkeypatch.setattr(pyramid, "_TILE_SIZE", 1000)
    expected = detector.contours(image)
    monkeypatch.setattr(pyramid, "_TILE_SIZE", 70)
    monkeypatch.setattr(level, "_NETWORK_TILE_SIZE", 160)
    monkeypatch.setattr(resize_torch, "_TILE_SIZE", 100)
    assert expected[:, :450].max() > 0.5 and expected[:, 500:].max() > 0.3
    np.testing.assert_allclose(detector.contours(image), expected, atol=1e-3)


@pytest.mark.parametrize("granularity", [0, None, 1])
def test_contours_of_a_large_image_lie_on_its_edges(granularity):
    y, x = np.indices((400, 480))
    distance = np.hypot(y - 203.3, x - 235.6) - 130
    image = (60 + 130 * (distance + 0.5).clip(0, 1)).astype(np.uint8)
    is_contour = load_detector(megapixels=0.003, granularity=granularity).contours(image) > 0.5
    assert np.quantile(np.abs(distance[is_contour]), 0.99) < 1.2  # a working pixel has 8 px
    assert (ndimage.distance_transform_edt(~is_contour)[np.abs(distance) < 0.5] < 2).mean() > 0.98


def test_noise_does_not_break_up_a_blurred_contour():
    y, x = np.indices((400, 480))
    distance = np.hypot(y - 200, x - 240) - 130
    grey = ndimage.gaussian_filter(60 + 130.0 * (distance > 0), 6)
    image = np.random.default_rng(0).normal(grey, 2).round().astype(np.uint8)
    is_contour = load_detector(megapixels=0.006).contours(image) > 0.5
    assert is_contour.sum() == pytest.approx(2 * np.pi * 130, rel=0.25)
    assert np.abs(distance[is_contour]).mean() < 3
