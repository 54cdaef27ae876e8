"""The supplement's TcNet and its loss: a U-Net with heads for contours, coding and categories."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.model.devices import copy_to_device
from predseg.model.networks.unet import UNet
from predseg.ops.nms import compute_structure_tensor_normals, suppress_non_maxima
from predseg.ops.symmetry import Symmetry
from predseg.ownership.coding import compute_channel_margin, decode_side
from predseg.ownership.ground_truth import (
    CATEGORY_CHANNEL,
    RGB_CHANNELS,
    SIDE_CHANNEL,
    SIDE_VECTORS,
    SURFACE_CHANNEL,
)
from predseg.ownership.tcnet import OwnershipMaps, TcNet
from predseg.training.augmentation import jitter_colours

_FILE_KIND = "ownership"
# At temperature 1, most contours exceed the highest threshold, which truncates the curve for AP.
_TEMPERATURE = 2
_CONTOUR_WEIGHT = 2  # loss weight of contour pixels, which are rare
_OVERLAP_WEIGHT = 3  # loss weight of ownership between two objects, which is rarer and harder


def get_head_channels(category_count: int) -> list[int]:
    """Return the channel count of each head: contours, coding, and one head per category."""
    return [1, 2, *[1] * category_count]


@dataclass(frozen=True)
class UNetTcNet(TcNet):
    """A TcNet that is trained from scratch on one of the supplement's data sets."""

    network: UNet

    @classmethod
    def load(cls, path: Path, device: torch.device | str = "cpu") -> UNetTcNet:
        network, metadata = UNet.load(path, _FILE_KIND)
        return cls(
            network.to(device), categories=metadata["categories"], threshold=metadata["threshold"]
        )

    def save(self, path: Path, metadata: dict[str, Any]) -> None:
        settings = {"categories": self.categories, "threshold": self.threshold}
        self.network.save(path, _FILE_KIND, metadata | settings)

    def compute_maps(self, image: np.ndarray) -> OwnershipMaps:
        """Combine the predictions for `image` and for its horizontal flip."""
        heads = self.network.predict(image)
        flipped_heads = [logits.flip(2) for logits in self.network.predict(image[:, ::-1])]
        contour_logits, _, *category_logits = (
            (logits + flipped_logits)[0] / 2
            for logits, flipped_logits in zip(heads, flipped_heads, strict=True)
        )
        strength = (contour_logits / _TEMPERATURE).sigmoid().numpy()
        categories = np.array([logits.sigmoid().numpy() for logits in category_logits])
        normals = compute_structure_tensor_normals(strength)
        coding, flipped_coding = heads[1], flipped_heads[1]
        side = decode_side(
            normals,
            (coding[0] - coding[1]).numpy(),
            (flipped_coding[0] - flipped_coding[1]).numpy(),
        )
        return OwnershipMaps(suppress_non_maxima(strength, normals), strength, side, categories)


def compute_tcnet_loss(
    network: UNet, batch: Tensor, rng: np.random.Generator, upright: bool
) -> Tensor:
    """Augment `batch`, and return one binary cross-entropy for each head of `network`.

    `batch` contains packed crops, [B, CROP_CHANNELS, H, W] in [0, 1]. With `upright`, they are only
    flipped horizontally. The coding and the categories are supervised only on contour pixels and
    their four neighbours.
    """
    symmetry = Symmetry.sample(rng, upright)
    batch = symmetry.transform_maps(batch)
    side_codes, categories, surfaces = (
        (batch[:, channel, None] * 255).round()
        for channel in (SIDE_CHANNEL, CATEGORY_CHANNEL, SURFACE_CHANNEL)
    )
    is_contour = (side_codes > 0).float()
    # The coding is derived after the flips and rotations, which move contours between its channels.
    side_vectors = copy_to_device(SIDE_VECTORS, batch.device)
    side = symmetry.transform_vectors(*side_vectors[:, side_codes.long()])
    margin = _sum_neighbourhood(compute_channel_margin(*side))
    is_overlap = _sum_neighbourhood((surfaces == 0).float()) == 0

    images = jitter_colours(batch[:, RGB_CHANNELS], rng)
    contour_logits, coding_logits, *category_logits = network(images)
    first_channel_logits = coding_logits[:, :1] - coding_logits[:, 1:]
    contour_counts = _sum_neighbourhood(is_contour)
    contour_weights = 1 + (_CONTOUR_WEIGHT - 1) * is_contour
    coding_weights = margin.abs() * (1 + (_OVERLAP_WEIGHT - 1) * is_overlap)
    losses = [
        _compute_cross_entropy(contour_logits, is_contour, contour_weights),
        _compute_cross_entropy(first_channel_logits, margin > 0, coding_weights),
    ]
    for category, logits in enumerate(category_logits, start=1):
        category_counts = _sum_neighbourhood((categories == category).float())
        target = category_counts / contour_counts.clamp_min(1)
        losses.append(_compute_cross_entropy(logits, target, contour_counts) / len(category_logits))
    return torch.stack(losses)


def _sum_neighbourhood(maps: Tensor) -> Tensor:
    """Return the sum over each pixel of `maps` ([..., H, W]) and its four neighbours."""
    padded = F.pad(maps, [1] * 4)
    horizontal_sum = padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]
    return maps + horizontal_sum + padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1]


def _compute_cross_entropy(logits: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target.float(), weights)
