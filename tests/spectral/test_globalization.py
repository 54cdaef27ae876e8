import h5py
import numpy as np
import pytest
import torch

from predseg.detectors.calibration import fit_calibration
from predseg.detectors.params import CalibrateParams
from predseg.errors import InputError
from predseg.model.model import Model
from predseg.spectral.connectivity import Connectivity
from predseg.spectral.extraction import extract_connectivity
from predseg.spectral.globalization import compute_graph_weights, globalize
from predseg.spectral.params import GlobalizeParams
from tests.support import make_model_params


def make_step_edge_image():
    """Return a noisy image with a vertical step edge between columns 35 and 36."""
    image = np.random.default_rng(0).integers(40, 90, (60, 90, 3), dtype=np.uint8)
    image[:, 36:] += 100
    return image


@pytest.mark.parametrize("network", ["pixel", "predseg1"])
def test_step_edge_is_localised(network):
    torch.manual_seed(0)
    model = Model(make_model_params(network, neighbours=20))
    for parameter in model.network.parameters():
        parameter.data.abs_()
    model.fields[0].log_precision.data.fill_(2)
    contours = globalize(extract_connectivity(model, make_step_edge_image()))
    assert set(contours.argmax(1)) <= {35, 36}


@pytest.mark.parametrize("network", ["pixel", "linear", "predseg1"])
def test_constant_image_has_no_contours(network):
    model, image = Model(make_model_params(network)), np.full((50, 70, 3), 77, np.uint8)
    assert not globalize(extract_connectivity(model, image)).any()


def test_too_few_cells_raise():
    connectivity = extract_connectivity(Model(make_model_params()), make_step_edge_image()[:4, :4])
    with pytest.raises(InputError, match=r"4x4 is too small.*eigenvectors=16"):
        globalize(connectivity)


def test_graph_weights_follow_section_2_2():
    log_odds = np.array([[[-np.inf, *range(11)]]], np.float32)
    expected = [0, 0.01, 0.01, 0.01, 0.01, 1, 2, 3, 4, 5, 6, 7]
    np.testing.assert_allclose(compute_graph_weights(log_odds, GlobalizeParams())[0, 0], expected)


def test_connectivity_round_trips_through_hdf5(tmp_path):
    model = Model(make_model_params("predseg1"))
    connectivity = extract_connectivity(model, make_step_edge_image(), layer=1)
    with h5py.File(tmp_path / "connectivity.h5", "w") as file:
        connectivity.write(file, "image")
        np.testing.assert_equal(vars(Connectivity.read(file, "image")), vars(connectivity))


@pytest.mark.parametrize(
    ("shape", "image_shape", "message"),
    [
        ((3, 40, 100), (120, 300), r"len\(offsets\) = 2, got \(3, 40, 100\)"),
        ((2, 40, 100), (120, 300, 3), r"\(height, width\), got \(120, 300, 3\)"),
        ((2, 40, 100), (300, 120), r"span 120x300 pixels.*\(300, 120\) by more than 71 pixels"),
    ],
)
def test_inconsistent_connectivity_error_names_the_values(shape, image_shape, message):
    with pytest.raises(InputError, match=message):
        Connectivity(np.zeros(shape), ((0, 1), (1, 0)), stride=3, origin=1, image_shape=image_shape)


def test_calibration_maps_the_quantile_to_one_half_and_is_strictly_increasing():
    strength = np.arange(101.0)
    calibrated = fit_calibration([strength], CalibrateParams()).apply(strength)
    assert calibrated[0] == 0
    assert calibrated[97] == pytest.approx(0.5, abs=1e-4)
    assert (np.diff(calibrated) > 0).all()
