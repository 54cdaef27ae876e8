"""The model `best`: TcNet's heads on a frozen DINOv2, trained on windows of cached features."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.io.weights import open_tensors
from predseg.model.backbones.dino import DinoBackbone
from predseg.model.backbones.hub import fetch_backbone
from predseg.model.devices import copy_to_device
from predseg.ownership.natural_images.heads import OwnershipHeads
from predseg.ownership.natural_images.model import (
    FORMAT_VERSION,
    NaturalImageTcNet,
    restore_fields,
)
from predseg.ownership.natural_images.samples import (
    INPUT_CHANNELS,
    SAMPLE_CHANNELS,
    compute_sample_loss,
    convert_to_crops,
    resize_maps,
)

CELLS_PER_PATCH_SIDE = 4  # the heads predict one value per cell
# A scale at which the minimum size always applies, so that a sample fills exactly one window.
SINGLE_WINDOW_SCALE = 0

_MAX_UNCOVERED_FRACTION = 0.15  # of a window's side; a smaller remainder gets no further window
_CHANNEL_DROPOUT = 0.3  # the probability of dropping a feature channel of a training window


@dataclass(frozen=True)
class BestTcNet(NaturalImageTcNet):
    """The most accurate TcNet. Its weight file names the backbone, but does not contain it."""

    backbone: DinoBackbone

    kind: ClassVar[str] = "ownership-best"
    max_megapixels: ClassVar[float] = 0.5  # the cost of attention is quadratic in the area

    @classmethod
    def load(
        cls, path: Path, device: torch.device | str = "cpu", backbone_directory: Path | None = None
    ) -> BestTcNet:
        """Load the weight file `path`. Without `backbone_directory`, fetch the backbone."""
        with open_tensors(path, cls.kind, FORMAT_VERSION) as (header, tensors):
            network = OwnershipHeads(tensors["network.squeeze.weight"].shape[1])
            fields = restore_fields(network, header, tensors, device)
            backbone_origin = header["notes"]["backbone"]
        backbone_directory = backbone_directory or fetch_backbone(**backbone_origin)
        return cls(backbone=DinoBackbone(backbone_directory, 1, device), **fields)

    def compute_logits(self, inputs: Tensor, scale: float) -> Tensor:
        features = extract_patch_features(self.backbone, inputs, scale)
        return self.network(_centre_features(features), _resize_to_cells(inputs[None], features))


def extract_patch_features(
    backbone: DinoBackbone, inputs: Tensor, scale: float, min_patches: int = 1
) -> Tensor:
    """Return [1, feature channels, h, w] features, mapped to [0, 1] for storage as uint8.

    The RGB channels of `inputs` ([C, H, W]) are resized by `scale`, and each side is rounded to
    whole patches, but to no fewer than `min_patches`.
    """
    patch_size = backbone.network.config.patch_size
    size = [
        patch_size * max(round(length * scale / patch_size), min_patches)
        for length in inputs.shape[1:]
    ]
    image = F.interpolate(inputs[None, :3], size, mode="bicubic", antialias=True).clamp(0, 1)
    layers = backbone.extract_features(convert_to_crops(image)[0])
    return (0.5 + 2 * layers.permute(0, 3, 1, 2).flatten(0, 1)[None]).clamp(0, 1)


def extract_feature_windows(
    backbone: DinoBackbone, sample: Tensor, scale: float, size: int
) -> np.ndarray:
    """Return [N, size, size, C] uint8 windows of patches that tile `sample`, resized by `scale`.

    The channels of a patch are its features, followed by the values of `sample` in its cells.
    `scale` may be `SINGLE_WINDOW_SCALE`.
    """
    features = extract_patch_features(backbone, sample, scale, min_patches=size)
    cells = F.pixel_unshuffle(_resize_to_cells(sample[None], features), CELLS_PER_PATCH_SIDE)
    [patches] = convert_to_crops(torch.cat([features, cells], 1))
    tops, lefts = (
        np.linspace(0, length - size, math.ceil(length / size - _MAX_UNCOVERED_FRACTION), dtype=int)
        for length in patches.shape[:2]
    )
    return np.stack([patches[y : y + size, x : x + size] for y, x in product(tops, lefts)])


def split_windows(batch: Tensor) -> tuple[Tensor, Tensor]:
    """Split a [B, C, h, w] batch of windows into patch features and samples at cell resolution."""
    features, cells = batch.tensor_split([-SAMPLE_CHANNELS * CELLS_PER_PATCH_SIDE**2], dim=1)
    return features, F.pixel_shuffle(cells, CELLS_PER_PATCH_SIDE)


def compute_window_loss(network: OwnershipHeads, batch: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the loss of each head on a [B, C, h, w] batch of windows, with channel dropout."""
    features, samples = split_windows(batch)
    is_kept = rng.random((*features.shape[:2], 1, 1)) > _CHANNEL_DROPOUT
    dropout_mask = (is_kept / (1 - _CHANNEL_DROPOUT)).astype(np.float32)
    features = _centre_features(features) * copy_to_device(dropout_mask, features.device)
    return compute_sample_loss(network(features, samples[:, :INPUT_CHANNELS]), samples)


def _resize_to_cells(maps: Tensor, features: Tensor) -> Tensor:
    return resize_maps(maps, [CELLS_PER_PATCH_SIDE * length for length in features.shape[2:]])


def _centre_features(features: Tensor) -> Tensor:
    return 10 * (features - 0.5)
