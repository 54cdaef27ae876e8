"""Multi-scale contours: their geometry, the texture feature and the hierarchy's weights."""

from functools import partial

import numpy as np
import pytest

from predseg.api import extract_connectivity, load_detector
from predseg.errors import InputError
from predseg.spectral.multiscale import add_feature, compute_multiscale_edges
from predseg.spectral.params import MultiscaleParams

DETECTOR = load_detector("predseg1-layer0")
SHAPE, EDGE_COLUMN = (96, 150), 91


def compute_strength(image, scales, texture_precision=0, hierarchy_power=0):
    params = MultiscaleParams(
        scales=scales, texture_precision=texture_precision, hierarchy_power=hierarchy_power
    )
    extract = partial(extract_connectivity, DETECTOR.model)
    return compute_multiscale_edges(extract, image, DETECTOR.params, params).strength


def draw_step():
    image = np.random.default_rng(0).normal(90, 4, (*SHAPE, 3))
    image[:, EDGE_COLUMN:] += [90, 20, 50]
    return image.astype(np.uint8)


def test_the_strength_is_the_geometric_mean_of_the_scales():
    image = draw_step()
    single_scale = DETECTOR.compute_strength(image)
    np.testing.assert_allclose(compute_strength(image, [1]), single_scale, rtol=1e-4)
    expected = np.sqrt(single_scale * compute_strength(image, [0.5]))
    np.testing.assert_allclose(compute_strength(image, [1, 0.5]), expected, rtol=1e-4)


@pytest.mark.parametrize("scale", [0.35, 0.7, 2])
def test_each_scale_locates_an_edge_without_bias(scale):
    image, errors = draw_step()[:60], []
    for shift in range(8):  # about one cell of the coarsest scale
        weights = compute_strength(image[:, shift : shift + 140], [scale]).mean(0) ** 4
        errors.append(np.average(np.arange(140), weights=weights) - (EDGE_COLUMN - shift - 0.5))
    cell_size = 3 / scale
    assert abs(np.mean(errors)) < 0.2 * cell_size and np.abs(errors).max() < cell_size


def test_the_texture_feature_reveals_a_boundary_that_downsampling_removes():
    rng = np.random.default_rng(0)
    image = rng.normal(120, 1, (*SHAPE, 3))
    image[:, EDGE_COLUMN:] += rng.normal(0, 12, (SHAPE[0], SHAPE[1] - EDGE_COLUMN, 3))
    image[:20] = [200, 60, 40]  # this dominates the normalisation of the features

    def compute_contrast(precision):
        profile = compute_strength(image.astype(np.uint8), [0.35, 2], precision)[40:].mean(0)
        return profile[EDGE_COLUMN - 6 : EDGE_COLUMN + 6].max() / np.median(profile)

    assert compute_contrast(60) > 1.3 * compute_contrast(0)


def test_a_feature_lowers_the_log_odds_as_a_channel_of_the_field_would():
    connectivity = DETECTOR.connectivity(draw_step()[:21, :24])
    feature = np.random.default_rng(0).random(connectivity.log_odds.shape[1:], np.float32)
    expected = connectivity.log_odds.copy()
    for k, y, x in zip(*np.nonzero(np.isfinite(expected)), strict=True):
        dy, dx = connectivity.offsets[k]
        expected[k, y, x] -= 0.5 * 7 * (feature[y, x] - feature[y + dy, x + dx]) ** 2
    np.testing.assert_allclose(add_feature(connectivity, feature, 7).log_odds, expected, atol=1e-5)


def test_the_hierarchy_favours_the_boundary_between_two_regions():
    gains = compute_strength(draw_step(), [1], hierarchy_power=1) / compute_strength(
        draw_step(), [1]
    )
    assert gains[:, EDGE_COLUMN - 1 : EDGE_COLUMN + 1].mean() > 5 * np.median(gains)


def test_a_constant_image_has_no_edges_and_a_tiny_one_is_rejected():
    assert not compute_strength(np.full((*SHAPE, 3), 80, np.uint8), [0.5, 1], 60, 0.4).any()
    with pytest.raises(InputError, match="24x30 is too small"):
        compute_strength(draw_step()[:24, :30], [0.35, 1])
