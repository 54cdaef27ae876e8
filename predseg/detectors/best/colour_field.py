"""Colour and contrast features on a grid of cells, and the switched field trained on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from skimage.color import rgb2lab
from torch import Tensor

from predseg.io.weights import open_tensors, write_tensors
from predseg.model.factor_loss import FactorLoss
from predseg.model.field import SwitchedField, normalise

NEIGHBOUR_COUNT = 20
_CHANNEL_COUNT = 4
_KIND, _FORMAT_VERSION = "colour field", 1
_CROP_SIDE_LENGTH = 40  # in cells
_BATCH_SIZE = 8
_LEARNING_RATE = 0.2


def convert_to_lab(image: np.ndarray) -> np.ndarray:
    """Convert `image` ([H, W, 3] uint8 RGB) to float32 CIELAB."""
    return rgb2lab(image.astype(np.float32) / 255)


def compute_colour_features(lab: np.ndarray, stride: int) -> Tensor:
    """Return the normalised [4, h, w] features of `lab` ([H, W, 3]) at every `stride`-th pixel.

    The channels are the local means of L, a and b, and the logarithm of the local contrast.
    """
    lightness = lab[..., 0]
    high_pass = lightness - _blur_plane(lightness, 1)
    log_contrast = np.log1p(np.sqrt(_blur_plane(high_pass**2, 1.5)))
    local_means = (_blur_plane(plane, 0.3 * stride) for plane in np.moveaxis(lab, 2, 0))
    maps = np.stack([*local_means, log_contrast])
    # In a grey image, a and b are only rounding errors, which normalisation would amplify.
    maps[1:3] *= np.ptp(maps[1:3]) > 0.1
    cells = maps[:, stride // 2 :: stride, stride // 2 :: stride].astype(float)
    return normalise(torch.from_numpy(cells)).float()


def train_colour_field(features: Sequence[Tensor], steps: int, seed: int) -> SwitchedField:
    """Train a field with the factor loss on random crops of `features`, one [4, h, w] per image."""
    field, rng = SwitchedField(_CHANNEL_COUNT, NEIGHBOUR_COUNT), np.random.default_rng(seed)
    loss, generator = FactorLoss(field), torch.Generator().manual_seed(seed)
    optimiser = torch.optim.Adam(field.parameters(), _LEARNING_RATE, betas=(0.9, 0.99))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    side_length = min(_CROP_SIDE_LENGTH, *(min(maps.shape[1:]) for maps in features))
    for _ in range(steps):
        crops = []
        for image_index in rng.integers(len(features), size=_BATCH_SIZE):
            maps = features[image_index]
            y, x = rng.integers(np.array(maps.shape[1:]) - side_length + 1)
            crops.append(maps[:, y : y + side_length, x : x + side_length])
        optimiser.zero_grad()
        loss(torch.stack(crops), generator).backward()
        optimiser.step()
        scheduler.step()
    return field.requires_grad_(False)


def save_colour_field(path: Path, field: SwitchedField, metadata: dict[str, Any]) -> None:
    """Write `field` and the JSON-serialisable `metadata` to the weight file `path`."""
    write_tensors(path, _KIND, _FORMAT_VERSION, {"notes": metadata}, field.state_dict())


def load_colour_field(path: Path) -> tuple[SwitchedField, dict[str, Any]]:
    """Return the field and the metadata that `save_colour_field` wrote to `path`."""
    with open_tensors(path, _KIND, _FORMAT_VERSION) as (header, tensors):
        return restore_colour_field(tensors), header["notes"]


def restore_colour_field(state_dict: dict[str, Tensor]) -> SwitchedField:
    """Return the colour field that has the parameters in `state_dict`."""
    field = SwitchedField(_CHANNEL_COUNT, NEIGHBOUR_COUNT)
    field.load_state_dict(state_dict)
    return field


def _blur_plane(plane: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(plane, sigma, mode="nearest", truncate=3)
