"""The arrays behind `predseg inspect`, and detectors from weights without a calibration."""

import numpy as np
import pytest
import torch
from skimage import data

from predseg.api import load_detector, load_weights
from predseg.detectors.bundled import find_weights
from predseg.detectors.paper.inspection import (
    compute_effective_filters,
    extract_parameters,
    infer_image,
)
from predseg.errors import InputError
from predseg.model.model import Model
from predseg.model.params import ModelParams
from predseg.model.weights import save_weights
from tests.support import make_model_params

IMAGE = data.astronaut()[:120, 150:310]
CUSTOM_NETWORKS = """
import torch
from torch import nn


class TwoLayers(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 2, 3, stride=2, padding=1))


class Detached(TwoLayers):
    def forward(self, images):
        return super().forward(images.detach())
"""


def create_custom_model(class_name, directory):
    (directory / "networks.py").write_text(CUSTOM_NETWORKS)
    params = ModelParams(network="custom", architecture=None, neighbours=4, noise=0, loss="factor")
    torch.manual_seed(0)
    return Model(params, custom_code={"network": f"{directory}/networks.py:{class_name}"})


def test_filters_of_a_linear_model_are_its_kernels():
    torch.manual_seed(0)
    model = Model(make_model_params("linear", gamma=1, window=None))
    filters = compute_effective_filters(model, np.array([7, 0]))
    np.testing.assert_allclose(filters, model.network.first.filters[[7, 0]].detach(), atol=1e-3)


def test_filters_of_a_custom_network_compose_its_layers(tmp_path):
    model = create_custom_model("TwoLayers", tmp_path)
    first, second = (layer.weight.detach() for layer in model.network)
    expected = torch.nn.functional.conv_transpose2d(second, first)
    np.testing.assert_allclose(compute_effective_filters(model, np.arange(2)), expected, atol=1e-6)


def test_a_layer_that_was_trained_layerwise_has_filters():
    model = Model(make_model_params("predseg1", layerwise=True), depth=2)
    filters = compute_effective_filters(model, np.arange(2))
    assert min(filters.shape[2:]) > 3 and filters.any()  # wider than layer 0's


def test_a_network_without_an_input_gradient_has_no_filters(tmp_path):
    model = create_custom_model("Detached", tmp_path)
    assert compute_effective_filters(model, np.arange(2)) is None


def test_parameters_are_sorted_by_precision():
    detector = load_detector("linear")
    parameters = extract_parameters(detector)
    assert (np.diff(parameters.precision.mean(0)) <= 0).all()
    np.testing.assert_array_equal(
        parameters.precision[:, 0], detector.field.precision[:, parameters.channels[0]].detach()
    )
    assert len(parameters.filters) == 50 and parameters.prior.shape == (len(parameters.offsets),)


def test_switches_and_eigenvectors_separate_two_regions():
    pixels = np.random.default_rng(0).normal(60, 2, (60, 90, 3))
    pixels[:, 45:] += 120
    detector = load_detector("predseg1-layer0")
    inference = infer_image(detector, pixels.astype(np.uint8))
    rightwards = inference.switch_probabilities[detector.field.offsets.index((0, 1))]
    assert np.isnan(rightwards[:, -1]).all()
    assert rightwards[:, :-1].mean(0).argmin() == 14  # the last cell left of column 45
    left, right = (
        np.sign(inference.eigenvectors[0, :, :13]),
        np.sign(inference.eigenvectors[0, :, 17:]),
    )
    assert abs(left.mean() - right.mean()) == 2


@pytest.fixture(scope="module")
def uncalibrated_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "weights.safetensors"
    save_weights(path, load_weights(find_weights("predseg1-layer1"))[0], {})
    return path


def test_uncalibrated_weights_give_calibrated_contours_of_layer_0(uncalibrated_path):
    detector = load_detector(uncalibrated_path)
    assert len(detector.model.layers) == 1
    # The scale is the 0.97 quantile of the samples' contours, which maps to 0.5.
    assert 0.015 < (detector.contours(data.chelsea()) > 0.5).mean() < 0.06


def test_a_selected_layer_gives_that_layers_contours_at_another_scale(uncalibrated_path):
    actual, expected = load_detector(uncalibrated_path, layer=1), load_detector("predseg1-layer1")
    np.testing.assert_allclose(
        actual.compute_strength(IMAGE), expected.compute_strength(IMAGE), atol=1e-4
    )
    assert 0.5 < actual.calibration.scale / expected.calibration.scale < 2


@pytest.mark.parametrize(
    ("model", "layer", "message"),
    [("linear", 1, "layer is 1, but must be between 0 and 0"), ("fast", 0, "takes no --layer")],
)
def test_an_invalid_layer_is_rejected(model, layer, message):
    with pytest.raises(InputError, match=message):
        load_detector(model, layer=layer)
