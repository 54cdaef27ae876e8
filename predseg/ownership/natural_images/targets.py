"""Training samples whose targets come from ground truth: annotated images and synthetic scenes."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from predseg.detectors.fast.detector import FastDetector
from predseg.ownership.datasets.procedural import generate_training_scene
from predseg.ownership.ground_truth import GroundTruth, compute_ground_truth
from predseg.ownership.natural_images.samples import (
    CATEGORIES,
    HEAD_CHANNELS,
    assemble_sample,
    compute_network_input,
)

_PROXIMITY_RADIUS = 3.5  # pixels from a contour; the target falls to 0 over the last pixel


def create_synthetic_sample(index: int, fast: FastDetector) -> Tensor:
    """Return the [SAMPLE_CHANNELS, H, W] sample of the synthetic training scene `index`."""
    scene = generate_training_scene(index)
    inputs = compute_network_input(scene.image, fast)
    return create_labelled_sample(inputs, [compute_ground_truth(scene)])


def create_labelled_sample(inputs: Tensor, annotations: Sequence[GroundTruth]) -> Tensor:
    """Return the sample of `inputs` ([INPUT_CHANNELS, H, W]) with the annotations' mean target."""
    mean_targets = np.mean(list(map(_compute_targets, annotations)), axis=0)
    return assemble_sample(inputs, *torch.from_numpy(mean_targets).to(inputs).split(HEAD_CHANNELS))


def _compute_targets(ground_truth: GroundTruth) -> np.ndarray:
    """Return the proximity, and the nearest contour's side and one-hot category, as [C, H, W]."""
    contours = ground_truth.contours
    distance, (y, x) = ndimage.distance_transform_edt(~contours, return_indices=True)
    proximity = (_PROXIMITY_RADIUS - distance).clip(0, 1) * contours.any()
    categories = ground_truth.categories[y, x]
    one_hot = (categories == category for category in range(1, len(CATEGORIES) + 1))
    return np.stack([proximity, *ground_truth.side[:, y, x], *one_hot])
