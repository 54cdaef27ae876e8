"""The encoder, guided filter, smoothing, samples and loss of the models for natural images."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from predseg.data.synthetic.compositing import Scene
from predseg.model.backbones.dino import DinoBackbone
from predseg.model.backbones.mobilenet import MobileNet
from predseg.ownership.datasets.procedural import generate_training_scene
from predseg.ownership.ground_truth import compute_ground_truth
from predseg.ownership.natural_images.best import (
    SINGLE_WINDOW_SCALE,
    extract_feature_windows,
    extract_patch_features,
    split_windows,
)
from predseg.ownership.natural_images.heads import apply_guided_filter
from predseg.ownership.natural_images.samples import (
    INPUT_CHANNELS,
    compute_expected_side,
    compute_sample_loss,
    flip_samples,
)
from predseg.ownership.natural_images.smoothing import smooth_sides
from predseg.ownership.natural_images.targets import create_labelled_sample
from predseg.training.batches import convert_to_images

DISC = 1 * (np.hypot(*np.indices((112, 224)) - [[[50]], [[150]]]) < 30)


def annotate_surfaces(surfaces):
    """Return the ground truth of the label map `surfaces`, in which a larger label is nearer."""
    return compute_ground_truth(Scene(None, surfaces, -surfaces, np.zeros_like(surfaces)))


def create_sample(surfaces):
    inputs = torch.tensor(np.stack([surfaces > 0] * INPUT_CHANNELS)).float()
    return create_labelled_sample(inputs, [annotate_surfaces(surfaces)])


def test_mobilenet_matches_timm(random_encoder):
    reference, weights_directory = random_encoder
    images = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(reference.default_cfg[key])[:, None, None] for key in ("mean", "std"))
    expected_maps = []
    for stage in 1, 2, 4, 5:
        reference.blocks[stage].register_forward_hook(
            lambda module, inputs, output: expected_maps.append(output)
        )
    reference((images - mean) / std)
    actual_maps = MobileNet.from_timm(weights_directory)(images)
    for actual, expected in zip(actual_maps, expected_maps, strict=True):
        assert (actual - expected).norm() < 0.03 * expected.norm()


@given(st.integers(0, 999))
@settings(max_examples=10)
def test_guided_filter_equals_ridge_regression_in_each_window(seed):
    generator = torch.Generator().manual_seed(seed)
    maps = torch.rand(1, 2, 4, 5, generator=generator)
    guide = torch.rand(1, 3, 12, 15, generator=generator)
    y, x = seed % 4, seed % 5
    window = np.s_[0, :, 3 * max(y - 1, 0) : 3 * y + 6, 3 * max(x - 1, 0) : 3 * x + 6]
    inputs, targets = guide[window].flatten(1), F.interpolate(maps, (12, 15))[window].flatten(1)
    covariance = torch.cov(torch.cat([inputs, targets]), correction=0)
    gains = (covariance[:3, :3] + 0.01 * torch.eye(3)).inverse() @ covariance[:3, 3:]
    centre = np.s_[0, :, 3 * y + 1, 3 * x + 1]
    expected = targets.mean(1) + (guide[centre] - inputs.mean(1)) @ gains
    actual = apply_guided_filter(maps, guide)[centre]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_smoothing_corrects_a_segment_without_affecting_adjacent_contours():
    contours, sides = np.zeros((80, 120), np.float32), np.zeros((2, 80, 120), np.float32)
    contours[[20, 24]] = 0.8  # the two edges of a thin bar
    contours[25:, 60] = 0.8  # a contour that ends on the bar in a T-junction
    sides[0, :22], sides[0, 22:26], sides[1, 26:] = 0.6, -0.6, -0.1
    sides[0, :22, 30:38] *= -1  # a segment with the wrong side
    dy, dx = smooth_sides(sides, contours, contours)
    assert (dy[20] > 0).all()
    assert (dy[24] < 0).all()
    assert (dx[28:, 60] < 0).all()


def test_smoothing_propagates_the_side_around_a_closed_contour():
    vectors_to_centre = [[[40.0]], [[40]]] - np.indices((80, 80))
    distance_to_circle = np.hypot(*vectors_to_centre) - 12
    strength = np.exp(-(distance_to_circle**2) / 4)
    contours = strength * (abs(distance_to_circle) < 0.6)
    # Confident and correct in the upper half, uncertain and wrong in the lower half.
    sides = vectors_to_centre / 12 * np.where(vectors_to_centre[0] > 0, 0.8, -0.1)
    inward_component = (smooth_sides(sides, contours, strength) * vectors_to_centre).sum(0)
    assert (inward_component[contours > 0] > 0).all()


@pytest.mark.parametrize("scene_index", range(4))
def test_flipped_sample_equals_the_sample_of_the_flipped_scene(scene_index):
    surfaces = generate_training_scene(scene_index).surfaces
    actual = flip_samples(create_sample(surfaces))
    expected = create_sample(surfaces[:, ::-1].copy())
    contours = annotate_surfaces(surfaces).contours[:, ::-1].copy()
    torch.testing.assert_close(actual[:, contours], expected[:, contours])


def test_side_loss_is_minimal_when_the_expected_side_equals_the_target():
    logits, samples = torch.zeros(1, 6, 1, 1), torch.ones(1, 10, 1, 1)
    logits[0, 1:3, 0, 0] = torch.tensor([1.5, -0.7])
    samples[:, 5:7] = (1 + compute_expected_side(logits[:, 1:3])) / 2
    losses = [compute_sample_loss(scale * logits, samples)[1] for scale in (1, 0.9, 1.1, -1)]
    assert losses[0] < min(losses[1:])


def test_windows_align_patch_features_with_their_cells(tiny_backbone):
    backbone, sample = DinoBackbone(tiny_backbone, 1), create_sample(DISC)
    windows = extract_feature_windows(backbone, sample, scale=1, size=8)
    batch = convert_to_images(torch.from_numpy(windows))
    # The two windows are side by side.
    features, cells = (torch.cat(list(maps), 2) for maps in split_windows(batch))
    expected_features = extract_patch_features(backbone, sample, scale=1)[0]
    torch.testing.assert_close(features, expected_features, atol=0.002, rtol=0)
    assert (cells[0] - F.adaptive_avg_pool2d(sample, (32, 64))[0]).abs().mean() < 0.01


def test_single_window_scale_gives_one_window(tiny_backbone):
    backbone, sample = DinoBackbone(tiny_backbone, 1), create_sample(DISC)
    windows = extract_feature_windows(backbone, sample, SINGLE_WINDOW_SCALE, size=4)
    assert windows.shape[:3] == (1, 4, 4)
