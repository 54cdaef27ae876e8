"""Inference on the device, against the CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from skimage import data
from torch.overrides import TorchFunctionMode

from predseg.api import load_detector, load_tcnet, score_maps
from predseg.model.backbones.dino import DinoBackbone, compute_principal_components
from predseg.model.catalogue import MODEL_CLASSES
from predseg.spectral.globalization import globalize, globalize_all

IMAGES = [data.astronaut()[:144, 150:342], data.coffee()[100:244, 200:392]]


class Tf32Convolutions(TorchFunctionMode):
    """Emulates cuDNN's default, which rounds a convolution's operands to 10 mantissa bits."""

    def __init__(self):
        super().__init__()
        self.output_dtypes = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.conv2d:
            return function(*args, **kwargs or {})
        output = function(*map(round_to_tf32, args[:2]), *args[2:], **kwargs or {})
        self.output_dtypes.add(output.dtype)
        return output


def round_to_tf32(tensor):
    bits = tensor.view(torch.int32)
    return ((bits + 2**12) & -(2**13)).view(torch.float32)


def create_batch():
    return torch.from_numpy(np.stack(IMAGES)).permute(0, 3, 1, 2) / 255


def assert_correlated(actual, expected):
    """Compare statistically, because rounding errors shift some thinned edges by a pixel."""
    assert np.corrcoef(np.ravel(actual), np.ravel(expected))[0, 1] > 0.97
    assert np.mean(actual) == pytest.approx(np.mean(expected), rel=0.03)


@pytest.mark.parametrize("megapixels", [0.01, 1])
@pytest.mark.parametrize("model", ["fast", *MODEL_CLASSES])
def test_batched_contours_match_the_cpu(model, megapixels, device, enable_gpu_code_paths):
    expected = list(map(load_detector(model, megapixels).contours, IMAGES))
    enable_gpu_code_paths()
    detector, batch = load_detector(model, megapixels, device), create_batch().to(device)
    with torch.autocast(device.type):
        actual = detector(batch)
    assert actual.device == batch.device and detector(batch.cpu()).device.type == "cpu"
    assert_correlated(actual.cpu().numpy(), expected)
    assert_correlated(detector.contours(IMAGES[0]), expected[0])


def test_fast_module_on_a_batch_matches_one_image_at_a_time(device):
    module, batch = load_detector("fast", 0.01, device).module, create_batch()
    with torch.no_grad():
        actual = module(batch.to(device))
    assert_correlated(actual.cpu().numpy(), load_detector("fast", 0.01)(batch).numpy())


def test_batched_globalization_in_threads_matches_serial(device, enable_gpu_code_paths):
    detector = load_detector("predseg1-layer0")
    connectivities = [
        detector.connectivity(image[:height]) for height in (144, 132, 120, 108) for image in IMAGES
    ]
    expected_maps = list(map(globalize, connectivities))
    enable_gpu_code_paths()
    actual_maps = globalize_all(connectivities, device=str(device), threads=4)
    for actual, expected in zip(actual_maps, expected_maps, strict=True):
        assert_correlated(actual, expected)


def test_backbone_in_mixed_precision_matches_float32(device, tiny_backbone, set_cpu_bfloat16):
    def compute_patch_distances(backbone_device):
        features = DinoBackbone(tiny_backbone, 1, backbone_device).extract_features(IMAGES[0])
        return pdist(compute_principal_components(features, 32).reshape(32, -1).T)

    set_cpu_bfloat16(False)
    expected = compute_patch_distances("cpu")
    set_cpu_bfloat16(True)
    actual = compute_patch_distances(device)
    assert not np.array_equal(actual, expected)
    assert_correlated(actual, expected)


@pytest.mark.parametrize("name", ["default", "mixed"])
def test_tcnet_under_tf32_and_autocast_matches_the_cpu(name, device):
    expected = load_tcnet(name).predict(IMAGES[0])
    model, emulation = load_tcnet(name, device), Tf32Convolutions()
    with emulation if device.type == "cpu" else nullcontext(), torch.autocast(device.type):
        actual = model.predict(IMAGES[0])
    assert torch.bfloat16 not in emulation.output_dtypes  # `predict` disables autocast
    assert not np.array_equal(actual.contours, expected.contours)
    is_contour = expected.contours > 0.5
    has_same_owner = (actual.side * expected.side).sum(0) > 0
    assert has_same_owner[is_contour].mean() > 0.97
    assert score_maps([actual.contours], [[is_contour]]).ods.f > 0.85
