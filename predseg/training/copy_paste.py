"""Copy-paste augmentation of a batch of distillation samples.

One sample is pasted onto another through a random mask. The mask's boundary adds a contour with
an exact position between two arbitrary textures.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.model.devices import copy_to_device
from predseg.ops.filters_torch import blur_gaussian, compute_gradient

_NOISE_OCTAVES = {3: 1, 8: 0.25, 24: 0.04}  # of the mask: grid size to standard deviation
_CONTOUR_PEAK, _CONTOUR_SIGMA = 0.85, 1.2  # of the target's Gaussian profile; sigma in pixels
_BLEND_WIDTH = 1 / 3  # pixels
_FULL_CONTRAST = 0.04  # the target is attenuated where the two images differ by less, in 0–1


def apply_copy_paste(batch: Tensor, rng: np.random.Generator, probability: float) -> Tensor:
    """With `probability`, paste about half of the previous sample onto each sample of `batch`.

    `batch` is [B, 4, size, size] in 0–1: RGB and the contour target.
    """
    foreground = batch.roll(1, 0)
    distance = _sample_signed_distance(rng, len(batch), batch.shape[-1], batch.device)
    images, targets = batch.lerp(foreground, (distance / _BLEND_WIDTH).sigmoid()).split([3, 1], 1)
    contrast = blur_gaussian((batch - foreground)[:, :3].abs().amax(1, keepdim=True), sigma=1)
    profile = _CONTOUR_PEAK * (-0.5 * (distance / _CONTOUR_SIGMA) ** 2).exp()
    targets = torch.maximum(targets, profile * (contrast / _FULL_CONTRAST).clamp(max=1))
    is_pasted = copy_to_device(rng.random((len(batch), 1, 1, 1)) < probability, batch.device)
    return torch.cat([images, targets], 1).where(is_pasted, batch)


def _sample_signed_distance(
    rng: np.random.Generator, count: int, size: int, device: torch.device
) -> Tensor:
    """Return the [count, 1, size, size] distance in pixels to a random mask's boundary.

    The mask is where smooth noise exceeds its mean, and the distance is positive inside. It is a
    first-order estimate, so it is accurate only near the boundary.
    """
    noise = torch.zeros([], device=device)
    for grid_size, std in _NOISE_OCTAVES.items():
        octave = std * rng.standard_normal((count, 1, grid_size, grid_size), np.float32)
        noise = noise + F.interpolate(copy_to_device(octave, device), size, mode="bicubic")
    centred_noise = noise - noise.mean((2, 3), keepdim=True)
    return centred_noise / (torch.hypot(*compute_gradient(noise)) + 1e-6)
