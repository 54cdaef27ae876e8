"""The Python interface: batches, devices, autocast, and contours from features."""

import inspect
import re

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data

from predseg import api, scoring
from predseg.errors import InputError
from predseg.ops.labels import find_label_boundaries

IMAGES = [data.astronaut()[:120, 150:310], data.coffee()[100:220, 200:360]]
BATCH = torch.from_numpy(np.stack(IMAGES)).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module", params=["fast", "predseg1-layer0"])
def detector(request):
    return api.load_detector(request.param)


@pytest.mark.parametrize(
    "public_object",
    [getattr(module, name) for module in (api, scoring) for name in module.__all__],
)
def test_docstring_describes_every_parameter_and_the_result(public_object):
    docstring = inspect.getdoc(public_object)
    entries = re.findall(r"^([\w, ]+) : ", docstring, re.MULTILINE)
    documented_names = set(", ".join(entries).split(", "))
    assert set(inspect.signature(public_object).parameters) <= documented_names
    assert inspect.isclass(public_object) or "Returns\n-------" in docstring


def test_batch_matches_single_images(detector):
    constant_image = torch.full_like(BATCH[:1], 0.3)
    contours = detector(torch.cat([BATCH, constant_image]).double().requires_grad_())
    assert contours.dtype == torch.float32 and not contours.requires_grad
    np.testing.assert_allclose(contours[:2], list(map(detector.contours, IMAGES)), atol=5e-4)
    assert not contours[2].any()


def test_empty_batch_gives_empty_result(detector):
    assert detector(BATCH[:0]).shape == (0, 120, 160)


def test_bfloat16_batch_is_processed_in_float32(detector):
    assert torch.equal(detector(BATCH.bfloat16()), detector(BATCH.bfloat16().float()))


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (BATCH[0], "B, 3, H, W"),
        (BATCH.permute(0, 2, 3, 1), "B, 3, H, W"),
        (BATCH.numpy(), "ndarray"),
        (BATCH * 255, "runs from 0 to 255"),
        (BATCH * np.nan, "nan"),
        (BATCH[..., :4, :4], "too small"),
    ],
)
def test_invalid_batch_is_rejected(batch, message, detector):
    with pytest.raises(InputError, match=message):
        detector(batch)


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_unavailable_device_is_rejected(device):
    with pytest.raises(InputError, match=f"cannot compute on the device {device}"):
        api.load_detector(device=device)


def test_autocast_does_not_change_results():
    fast, linear, tcnet = api.load_detector(), api.load_detector("linear"), api.load_tcnet()
    features = api.normalise(BATCH[..., :20, :20])
    losses = [
        loss_class(api.SwitchedField(3, 8)) for loss_class in (api.FactorLoss, api.PositionLoss)
    ]

    def compute_results():
        return [
            *(detector(BATCH[:1]).numpy() for detector in (fast, linear)),
            fast.regions(IMAGES[0]),
            api.globalize(linear.connectivity(IMAGES[0])),
            api.contours_from_features(BATCH[0], (120, 160)),
            tcnet.predict(IMAGES[0]).contours,
            *(loss(features, torch.Generator().manual_seed(0)).item() for loss in losses),
        ]

    expected = compute_results()
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_equal(compute_results(), expected)


@pytest.mark.parametrize("loss_class", [api.FactorLoss, api.PositionLoss])
def test_loss_has_finite_gradient_for_bfloat16_features(loss_class):
    features = api.normalise(BATCH[..., :20, :20]).bfloat16().requires_grad_()
    loss_class(api.SwitchedField(3, 8))(features).backward()
    assert features.grad.isfinite().all() and features.grad.any()


@pytest.mark.parametrize("noise", [0, 0.02, 0.3])
@pytest.mark.parametrize(
    ("grid_shape", "image_shape"), [((20, 30), (283, 421)), ((24, 24), (200, 300))]
)
def test_contours_from_features_follow_cell_boundaries(noise, grid_shape, image_shape):
    labels = np.zeros(grid_shape, int)
    labels[:, 9:], labels[12:, 16:] = 1, 2
    features = np.eye(3)[:, labels] + np.random.default_rng(0).normal(0, noise, (3, *grid_shape))
    contours = api.contours_from_features(features, image_shape)
    scales = np.divide(image_shape, grid_shape)
    pixel_labels = ndimage.zoom(labels, scales, order=0, mode="nearest", grid_mode=True)
    assert 0.5 < contours.max() <= 1
    assert api.score_maps([contours], [[find_label_boundaries(pixel_labels)]]).ods.f > 0.85


def test_contours_from_features_and_field_match_detector():
    detector = api.load_detector("predseg1-layer0")
    image = IMAGES[0][:, :159]  # a multiple of the stride, so that the cells tile it exactly
    features = torch.from_numpy(detector.features(image)).requires_grad_()
    actual = api.contours_from_features(features, image.shape[:2], detector.field)
    assert np.corrcoef(actual.ravel(), detector.contours(image).ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    ("feature_shape", "image_shape", "field", "message"),
    [
        ((8, 30, 20), (200, 300), None, "do not fit"),
        ((20, 30, 8), (200, 300), None, "do not fit"),
        ((8, 20, 30), (10, 15), None, "do not fit"),
        ((1, 8, 20, 30), (200, 300), None, "C, h, w"),
        ((8, 20, 30), (3, 200, 300), None, "height, width"),
        ((8, 20, 30), (4000, 6000), None, "limit of 8 megapixels"),
        ((8, 4, 4), (64, 64), None, "too small"),
        ((8, 20, 30), (200, 300), api.SwitchedField(3, 8), r"the shape \[B, 3, H, W\]"),
    ],
)
def test_mismatched_shapes_are_rejected(feature_shape, image_shape, field, message):
    with pytest.raises(InputError, match=message):
        api.contours_from_features(torch.rand(feature_shape), image_shape, field)


def test_non_finite_features_are_rejected():
    with pytest.raises(InputError, match="must be finite"):
        api.contours_from_features(np.full((8, 20, 30), np.nan), (200, 300))


def test_connectivity_rejects_mismatched_image_shape_or_offsets():
    log_odds, offsets = np.zeros((2, 107, 160)), ((0, 1), (1, 0))
    api.Connectivity(log_odds, offsets, 3, 1, (321, 481))  # valid
    with pytest.raises(InputError):
        api.Connectivity(log_odds, offsets, 3, 1, (481, 321))
    with pytest.raises(InputError):
        api.Connectivity(log_odds, offsets[:1], 3, 1, (321, 481))
