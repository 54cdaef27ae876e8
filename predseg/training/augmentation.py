"""Geometric and photometric data augmentation of [B, C, H, W] batches."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.model.devices import copy_to_device


def crop_and_downsample(
    batch: Tensor, rng: np.random.Generator, size: int, min_side_fraction: float
) -> Tensor:
    """Take the same random square from each square image of `batch`, and downsample it to `size`.

    Its side is at least `min_side_fraction` of the image's. It is raised to `size` if smaller, so
    some batches are not resampled.
    """
    input_size = batch.shape[-1]
    side_length = max(round(input_size * rng.uniform(min_side_fraction, 1)), size)
    y, x = rng.integers(input_size - side_length + 1, size=2)
    crops = batch[..., y : y + side_length, x : x + side_length]
    return F.interpolate(crops, size, mode="bicubic", antialias=True).clamp(0, 1)


def apply_random_symmetries(batch: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply an independent random `Symmetry` to each square image of `batch`.

    The number of tensor operations does not depend on the batch size.
    """
    flags = copy_to_device(rng.random((len(batch), 3, 1, 1, 1)) < 0.5, batch.device)
    flip_y, flip_x, transpose = flags.unbind(1)
    batch = torch.where(flip_y, batch.flip(-2), batch)
    batch = torch.where(flip_x, batch.flip(-1), batch)
    return torch.where(~transpose, batch, batch.mT)


def jitter_colours(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Randomise the saturation, white balance and gamma of each of [B, 3, H, W] `images` in 0–1."""

    def sample_factors(max_log_factor: float, channel_count: int = 1) -> Tensor:
        shape = len(images), channel_count, 1, 1
        log_factors = rng.uniform(-max_log_factor, max_log_factor, shape)
        return copy_to_device(np.exp(log_factors).astype(np.float32), images.device)

    saturation, channel_gains = sample_factors(0.5), sample_factors(0.1, 3)
    gamma = sample_factors(0.3)
    grey = images.mean(1, keepdim=True)
    return (grey.lerp(images, saturation) * channel_gains).clamp(1e-4, 1) ** gamma
