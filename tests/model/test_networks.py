"""The built-in feature networks and the U-Net."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from predseg.detectors.registry import load_detector
from predseg.model.model import Model
from predseg.model.networks.layers import correlate_with_row_fft
from predseg.model.networks.unet import UNet
from predseg.model.params import UNetLevel
from predseg.model.weights import load_weights, save_weights
from tests.support import make_model_params


@pytest.mark.parametrize(
    ("network", "expected_shapes"),
    [
        ("pixel", [(3, 48, 72)]),
        ("linear", [(50, 32, 48)]),
        ("predseg1", [(3, 32, 48), (64, 16, 24), (128, 8, 12), (256, 4, 6)]),
    ],
)
def test_feature_maps_cover_the_image(network, expected_shapes):
    model = Model(make_model_params(network)).eval()
    feature_maps = model.extract_features(torch.rand(1, 3, 96, 144))
    assert [tuple(features.shape[1:]) for features in feature_maps] == expected_shapes


@pytest.mark.parametrize(("network", "layer"), [("linear", 0), ("predseg1", 0), ("predseg1", 1)])
def test_receptive_field_is_centred_on_the_inferred_position(network, layer):
    model = Model(make_model_params(network, layerwise=False)).eval()
    torch.manual_seed(0)
    images = (0.5 + 0.01 * torch.rand(1, 3, 150, 150)).requires_grad_()
    for parameter in model.parameters():
        parameter.data.fill_(1)
    model.extract_features(images)[layer][0, 0, 12, 12].backward()
    gradient = images.grad[0, 0]
    receptive_field = (gradient > gradient.max() / 2).nonzero()
    geometry = model.layers[layer]
    expected = torch.tensor(geometry.origin) + 12 * torch.tensor(geometry.stride)
    actual = (receptive_field.amin(0) + receptive_field.amax(0)) / 2
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("window", [None, 1.5])
def test_linear_model_correlates_with_its_windowed_weights(stride, window):
    network = Model(make_model_params("linear", stride=stride, window=window, gamma=1)).network
    images = torch.rand(2, 3, 30, 40)
    squared_radii = (torch.arange(11.0)[:, None] - 5) ** 2 + (torch.arange(11.0) - 5) ** 2
    filters = network.first.weight * ((-squared_radii / (2 * window**2)).exp() if window else 1)
    expected = torch.conv2d(images - images.mean((2, 3), keepdim=True), filters, stride=stride)
    torch.testing.assert_close(network(images), expected, atol=1e-5, rtol=0)


@given(st.integers(11, 40), st.integers(11, 70))
def test_row_fft_correlation_matches_conv2d(height, width):
    torch.manual_seed(0)
    inputs = torch.randn(2, 3, height, width, dtype=torch.float64)
    filters = torch.randn(4, 3, 11, 11, dtype=torch.float64)
    expected = torch.conv2d(inputs, filters)
    torch.testing.assert_close(correlate_with_row_fft(inputs, filters), expected)


@pytest.mark.parametrize("layerwise", [False, True])
def test_layerwise_training_stops_gradients_between_layers(layerwise):
    model = Model(make_model_params("predseg1", layerwise=layerwise))
    model.extract_features(torch.rand(1, 3, 96, 96))[1].abs().sum().backward()
    assert (model.network.first.weight.grad is None) == layerwise


def test_truncated_model_round_trips_through_a_weight_file(tmp_path):
    model, images = Model(make_model_params("predseg1")).eval(), torch.rand(1, 3, 60, 60)
    save_weights(tmp_path / "weights", model.copy_first_layers(2), {"key": 1})
    loaded, metadata = load_weights(tmp_path / "weights")
    assert (loaded.params, metadata, len(loaded.fields)) == (model.params, {"key": 1}, 2)
    assert torch.equal(loaded(images, 1), model(images, 1))


@given(st.integers(1, 40), st.integers(1, 40))
def test_each_unet_head_has_the_image_size(height, width):
    levels = [UNetLevel(channels=channels, blocks=1) for channels in (8, 16)]
    outputs = UNet(levels, [1, 2, 1]).eval().predict(np.zeros((height, width, 3), np.uint8))
    expected = [(channels, height, width) for channels in (1, 2, 1)]
    assert [logits.shape for logits in outputs] == expected


@pytest.mark.parametrize(("height", "width"), [(161, 241), (170, 250)])
def test_unet_padding_creates_no_contour_at_the_image_border(height, width):
    gravel = data.gravel()[:height, :width]
    strength = load_detector("fast").compute_strength(np.dstack([gravel] * 3))
    assert max(strength[-4:].mean(), strength[:, -4:].mean()) < 1.5 * strength.mean()
