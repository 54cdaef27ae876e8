"""The components of `best`, and the whole detector with a randomly initialised backbone."""

import sys

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from transformers import AutoModel

from predseg.data.synthetic.scenes import draw_scene
from predseg.detectors.best.colour_field import (
    compute_colour_features,
    convert_to_lab,
    train_colour_field,
)
from predseg.detectors.best.decoder import append_feature_gradients, compute_feature_gradients
from predseg.detectors.best.detector import BestWeights
from predseg.detectors.best.fusion import fuse_edge_maps
from predseg.detectors.best.spectral import diffuse_features, sample_patch_features
from predseg.detectors.bundled import WEIGHTS_DIRECTORY
from predseg.detectors.params import BestConfig, FusionParams
from predseg.detectors.registry import load_detector
from predseg.errors import InputError, PredsegError
from predseg.io.files import read_json
from predseg.model.backbones.dino import DinoBackbone, compute_principal_components
from predseg.model.backbones.hub import fetch_backbone
from predseg.model.field import SwitchedField
from predseg.ops.labels import find_label_boundaries
from predseg.scoring.benchmark import score_maps
from tests.support import ROOT

IMAGE, LABELS = draw_scene(np.random.default_rng(0), (238, 322))
BUNDLED_WEIGHTS_PATH = WEIGHTS_DIRECTORY / "best.safetensors"


@pytest.fixture(scope="module", params=[True, False], ids=["backbone", "no backbone"])
def weights_path(request, tiny_backbone, tmp_path_factory):
    """A copy of the bundled weights that uses the tiny backbone, or no backbone and no students."""
    has_backbone = request.param
    weights = BestWeights.load(BUNDLED_WEIGHTS_PATH)
    weights.metadata["backbone"]["name"] = str(tiny_backbone)
    weights.metadata["best"]["backbone"] = has_backbone
    if not has_backbone:
        weights = weights._replace(decoder=None, fast=None)
    path = tmp_path_factory.mktemp("best") / "best.safetensors"
    weights.save(path)
    return path


@pytest.fixture(scope="module")
def detector(weights_path):
    return load_detector(weights_path)


def test_bundled_config_equals_that_of_the_published_run():
    params = read_json(ROOT / "results/cpu/extensions/provenance.json")["params"]
    expected = BestConfig(**{name: params[name] for name in BestConfig.model_fields})
    assert BestWeights.load(BUNDLED_WEIGHTS_PATH).config == expected


@pytest.mark.parametrize("use_bfloat16", [False, True])
def test_patch_distances_match_transformers_model(use_bfloat16, tiny_backbone, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: use_bfloat16)
    layers = DinoBackbone(tiny_backbone, scale_factor=1).extract_features(IMAGE)
    components = compute_principal_components(layers, 32)
    assert components.shape == (32, 17, 23)

    pixels = (IMAGE / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    batch = torch.tensor(pixels).float().permute(2, 0, 1)[None]
    reference_model = AutoModel.from_pretrained(tiny_backbone, attn_implementation="eager")
    with torch.no_grad():
        tokens = reference_model(batch).last_hidden_state
    patch_tokens = tokens[0, 5:]  # without the class token and the 4 registers
    expected = pdist(torch.nn.functional.normalize(patch_tokens))
    errors = np.abs(pdist(components.reshape(32, -1).T) - expected)
    assert errors.mean() < (0.01 if use_bfloat16 else 1e-5)


def test_feature_gradients_peak_at_step_and_are_rotation_equivariant():
    layers = torch.zeros(4, 6, 9, 2)
    layers[:, :, :3, 0] = layers[:, :, 3:, 1] = 1
    gradients = compute_feature_gradients(layers)
    decoder_input = append_feature_gradients(np.zeros((61, 91, 3), np.uint8), gradients)
    assert (decoder_input[..., 3:].argmax(1) == 30).all()
    assert not decoder_input[:, 50:].any()
    rotated_gradients = compute_feature_gradients(layers.flip(2).transpose(1, 2))
    np.testing.assert_allclose(rotated_gradients, gradients[..., ::-1].mT, atol=1e-6)


def test_ucm_reweighting_favours_closed_contour():
    y, x = np.indices((80, 160))
    circle = np.exp(-((np.hypot(y - 40, x - 40) - 25) ** 2) / 3)
    line_segment = np.exp(-((y - 40) ** 2) / 3) * (abs(x - 120) < 8)
    odds = 3 * (circle + line_segment) + 1e-3 * np.random.default_rng(0).random(y.shape)
    on_circle, on_segment = (15, 40), (40, 120)
    unweighted = fuse_edge_maps(odds, odds, FusionParams(closure=False))
    reweighted = fuse_edge_maps(odds, odds, FusionParams(closure=True))
    assert unweighted[on_circle] == pytest.approx(unweighted[on_segment], rel=0.01)
    assert reweighted[on_circle] > 2 * reweighted[on_segment]


def test_surround_suppression_attenuates_only_weak_edge_near_strong_edge():
    strong_x, near_x, distant_x = 20, 27, 90
    odds = np.full((40, 120), 1e-4)
    odds[:, strong_x], odds[:, [near_x, distant_x]] = 10, 0.1
    unsuppressed = fuse_edge_maps(odds, odds, FusionParams(closure=False, halo=True))[20]
    suppressed = fuse_edge_maps(odds, odds, FusionParams(closure=False, halo=False))[20]
    assert suppressed[[strong_x, distant_x]] == pytest.approx(unsuppressed[[strong_x, distant_x]])
    assert suppressed[near_x] < 0.3 * unsuppressed[near_x]


def test_patch_features_are_sampled_at_cell_coordinates():
    patch_centres = (np.indices((4, 6), np.float32) + 0.5) * 10 - 0.5
    actual = sample_patch_features(patch_centres, (40, 60), stride=3)
    expected = np.mgrid[1:40:3, 1:60:3]
    np.testing.assert_allclose(actual[:, 2:-2, 2:-2], expected[:, 2:-2, 2:-2], atol=1e-4)


def test_diffusion_averages_within_but_not_across_disconnected_regions():
    field, is_right = SwitchedField(1, 8), torch.arange(12).expand(1, 9, 12) >= 6
    weights = (field.distances(is_right[None].float())[0] == 0).float().numpy()
    features = is_right + torch.rand(1, 9, 12, generator=torch.Generator().manual_seed(0))
    diffused = diffuse_features(features, weights, field.offsets, steps=300)
    for region in is_right, ~is_right:
        assert diffused[region].std() < 1e-3
        assert abs(diffused[region].mean() - features[region].mean()) < 0.05


def test_colour_field_learns_low_precision_for_noise_channel():
    features = compute_colour_features(convert_to_lab(IMAGE), 3)
    features[2] = torch.randn(features.shape[1:], generator=torch.Generator().manual_seed(0))
    field = train_colour_field([features], steps=40, seed=0)
    ramp = torch.arange(8.0).expand(8, 8)
    distances_by_channel = [
        field.distances(one_hot[None, :, None, None] * ramp)[0, :, 3, 3].sum()
        for one_hot in torch.eye(4)
    ]
    assert distances_by_channel[0] > 10 * distances_by_channel[2]


def test_best_detects_boundaries_of_synthetic_scene(detector):
    contours = detector.contours(IMAGE)
    assert score_maps([contours], [[find_label_boundaries(LABELS)]]).ods.f > 0.6


def test_granularity_and_refinement_need_the_students(weights_path, detector):
    if not detector.fast:
        with pytest.raises(InputError, match="needs fast or best"):
            load_detector(weights_path, granularity=1)
        return
    image, finest = IMAGE[:100, :140], {"megapixels": 0.006, "granularity": 1}
    actual, expected = (load_detector(m, **finest).contours(image) for m in (weights_path, "fast"))
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.9


def test_constant_image_has_no_contours(detector):
    assert not detector.contours(np.full((90, 120), 0.3)).any()


def test_sizes_outside_limits_are_rejected(weights_path, detector):
    with pytest.raises(InputError, match=r"megapixels is 2, .* 0–0\.5 for this model"):
        load_detector(weights_path, megapixels=2)
    with pytest.raises(InputError, match="too small"):
        detector.contours(IMAGE[:9, :9])


def test_missing_dependency_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(PredsegError, match=r"pip install '\.\[best\]'"):
        fetch_backbone("some/model", "main")
