"""The components of `fast`, and its contours and regions of line art."""

import numpy as np
import pytest
import torch
from skimage.morphology import thin

from benchmarks.drawings import DRAWINGS, compute_matched_fraction
from predseg.detectors.bundled import REGION_THRESHOLD
from predseg.detectors.registry import load_detector
from predseg.errors import InputError
from predseg.ops.labels import ucm_regions


@pytest.fixture(scope="module")
def detector():
    return load_detector("fast")


def test_batch_norm_folding_preserves_output(detector):
    images = torch.rand(1, 3, 40, 56, generator=torch.Generator().manual_seed(0))
    folded_network, trained_network = detector.module.network, detector.network
    assert len(folded_network.state_dict()) < len(trained_network.state_dict())
    torch.testing.assert_close(folded_network(images), trained_network(images), atol=1e-3, rtol=0)


def test_size_error_names_shape_and_minimum_side_length(detector):
    with pytest.raises(InputError, match=r"\(8, 900\) is too small .* minimum is 16 px"):
        detector.contours(np.zeros((8, 900, 3), np.uint8))


@pytest.mark.parametrize("name", DRAWINGS)
def test_each_outline_has_exactly_one_contour(name, detector):
    prediction = detector.contours(DRAWINGS[name].image) >= 0.5
    ground_truth = DRAWINGS[name].ground_truth > 0
    assert compute_matched_fraction(prediction, ground_truth) >= 0.9
    assert compute_matched_fraction(ground_truth, prediction) >= 0.9
    assert thin(prediction).sum() < 1.2 * thin(ground_truth).sum()


@pytest.mark.parametrize(("name", "region_count"), [("filled shapes", 4), ("flow chart", 7)])
def test_each_closed_outline_is_one_region(name, region_count, detector):
    labels = ucm_regions(detector.regions(DRAWINGS[name].image), REGION_THRESHOLD)
    assert labels.max() == region_count


@pytest.mark.parametrize("line_width", [1, 2, 3])
def test_region_of_circle_has_expected_area(line_width, detector):
    image = DRAWINGS[f"{line_width} px lines"].image
    labels = ucm_regions(detector.regions(image), REGION_THRESHOLD)
    centre, radius = (190, 350), 80
    assert (labels == labels[centre]).sum() == pytest.approx(np.pi * radius**2, rel=0.03)
