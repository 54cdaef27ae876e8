"""The training samples of the models for natural images, and the loss on them.

A sample is a [SAMPLE_CHANNELS, H, W] tensor in [0, 1], with the channels:

- the network input: RGB, and the edge strength of `fast` before NMS;
- proximity: whether an owned contour is close to the pixel;
- the side (dy, dx), mapped from [-1, 1];
- the probability of each category.

Every pixel has the side and category of its nearest contour, so a sample can be resized.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.detectors.fast.detector import FastDetector
from predseg.io.images.conversion import convert_to_batch
from predseg.ownership.datasets.catalogue import DATASETS

FAST_GRANULARITY = 0  # only object outlines have an owner
CATEGORIES = list(DATASETS["mixed"].categories)
INPUT_CHANNELS = 4
HEAD_CHANNELS = [1, 2, len(CATEGORIES)]  # proximity, side, categories
SAMPLE_CHANNELS = INPUT_CHANNELS + sum(HEAD_CHANNELS)
SIDE_DX_CHANNEL = 2  # index among the heads' channels

_NON_EDGE_WEIGHT = 0.02  # weight of the proximity loss where the edge strength is 0
_CATEGORY_WEIGHT = 0.3


@torch.no_grad()
def compute_network_input(image: np.ndarray, fast: FastDetector) -> Tensor:
    """Return the [INPUT_CHANNELS, H, W] input for `image` ([H, W, 3] uint8), on `fast`'s device."""
    batch = convert_to_batch(image, fast.network.heads.weight.device)
    odds = fast.module.compute_strength(batch)
    return torch.cat([batch[0], odds / (1 + odds)])


def assemble_sample(inputs: Tensor, proximity: Tensor, side: Tensor, categories: Tensor) -> Tensor:
    """Concatenate the network input and the three targets, each [channels, H, W], into a sample.

    `side` is the expected unit vector towards the owner, so its norm is the confidence.
    """
    return torch.cat([inputs, proximity, (1 + side) / 2, categories])


def flip_samples(samples: Tensor) -> Tensor:
    """Flip `samples` ([..., SAMPLE_CHANNELS, H, W]) horizontally, and negate the side's dx."""
    flipped, dx_channel = samples.flip(-1), INPUT_CHANNELS + SIDE_DX_CHANNEL
    flipped[..., dx_channel, :, :] = 1 - flipped[..., dx_channel, :, :]
    return flipped


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `maps` ([B, C, H, W]) bilinearly to `size`, with antialiasing if it downsamples."""
    is_downsampling = size[0] < maps.shape[2] or size[1] < maps.shape[3]
    return F.interpolate(maps, tuple(size), mode="bilinear", antialias=is_downsampling)


def convert_to_crops(maps: Tensor) -> np.ndarray:
    """Convert `maps` ([B, C, H, W] in [0, 1]) to [B, H, W, C] uint8."""
    return (255 * maps).round().byte().permute(0, 2, 3, 1).cpu().numpy()


def compute_sample_loss(logits: Tensor, samples: Tensor) -> Tensor:
    """Return one binary cross-entropy for each head, for `logits` at the resolution of `samples`.

    The proximity loss is weighted by the edge strength, and the other two by the target proximity.
    The side's logit is the component of the predicted vector along the target direction.
    """
    inputs, proximity, encoded_side, categories = samples.split([INPUT_CHANNELS, *HEAD_CHANNELS], 1)
    proximity_logits, side_logits, category_logits = logits.split(HEAD_CHANNELS, 1)
    strength = inputs[:, -1:]
    side = 2 * encoded_side - 1
    confidence = _compute_norm(side)
    projected_logits = (side_logits * side / confidence).sum(1, keepdim=True)
    side_probability = (1 + confidence.clamp(max=1)) / 2
    cross_entropy = F.binary_cross_entropy_with_logits
    return torch.stack(
        [
            cross_entropy(proximity_logits, proximity, weight=strength + _NON_EDGE_WEIGHT),
            cross_entropy(projected_logits, side_probability, weight=proximity),
            cross_entropy(category_logits, categories, weight=_CATEGORY_WEIGHT * proximity),
        ]
    )


def compute_expected_side(side_logits: Tensor) -> Tensor:
    """Return the expected unit vector towards the owner, for `side_logits` ([..., 2, H, W]).

    The norm of a logit vector is the log-odds of its direction against the opposite direction.
    """
    log_odds = _compute_norm(side_logits)
    return side_logits / log_odds * (log_odds / 2).tanh()


def _compute_norm(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(-3, keepdim=True) + 1e-8).sqrt()
