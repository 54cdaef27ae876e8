"""The inference and the weight files of both models for natural images.

`fast` detects the contours. A network rescores them, and predicts their owners and categories.
"""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from predseg.detectors.fast.detector import FastDetector
from predseg.io.weights import pop_state_dict, write_tensors
from predseg.model.networks.unet import UNet
from predseg.ops.nms_torch import compute_soft_nms_mask
from predseg.ownership.natural_images.samples import (
    FAST_GRANULARITY,
    HEAD_CHANNELS,
    SIDE_DX_CHANNEL,
    compute_expected_side,
    compute_network_input,
    resize_maps,
)
from predseg.ownership.natural_images.smoothing import smooth_sides
from predseg.ownership.tcnet import OwnershipMaps, TcNet

FORMAT_VERSION = 1
_PROXIMITY_WEIGHT = 0.6  # in the geometric mean of the proximity head and `fast`'s edge strength


@dataclass(frozen=True)
class NaturalImageTcNet(TcNet):
    """The base class of `best` and `default`."""

    network: nn.Module
    fast: FastDetector
    looks: list[float]  # test-time scales; every second one is also flipped horizontally

    kind: ClassVar[str]  # in the weight file's header

    @abstractmethod
    def compute_logits(self, inputs: Tensor, scale: float) -> Tensor:
        """Return [1, C, h, w] logits for `inputs` ([INPUT_CHANNELS, H, W]) resized by `scale`."""

    def predict_heads(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the proximity, the expected side and the category probabilities for `inputs`.

        Each is [channels, H, W]. The logits are averaged over the test-time scales and flips.
        """
        views: list[Tensor] = []
        for index, scale in enumerate(self.looks):
            is_flipped = index % 2 == 1
            logits = self.compute_logits(inputs.flip(2) if is_flipped else inputs, scale)
            if is_flipped:
                logits = logits.flip(3)
                logits[:, SIDE_DX_CHANNEL] *= -1
            views.append(resize_maps(logits, views[0].shape[2:]) if views else logits)
        mean_logits = torch.stack(views).mean(0).contiguous()
        proximity, side, categories = mean_logits.split(HEAD_CHANNELS, 1)
        outputs = [proximity.sigmoid(), compute_expected_side(side), categories.sigmoid()]
        return resize_maps(torch.cat(outputs, 1), inputs.shape[1:])[0].split(HEAD_CHANNELS)

    def compute_maps(self, image: np.ndarray) -> OwnershipMaps:
        inputs = compute_network_input(image, self.fast)
        strength = inputs[-1:]
        proximity, expected_side, categories = self.predict_heads(inputs)
        contours = (
            strength.log() * (1 - _PROXIMITY_WEIGHT) + proximity.log() * _PROXIMITY_WEIGHT
        ).exp()
        odds = strength / (1 - strength).clamp(min=1e-6)
        contours *= compute_soft_nms_mask(odds)
        tensors = contours[0], strength[0], expected_side, categories
        maps = OwnershipMaps(*(tensor.cpu().numpy() for tensor in tensors))
        side = smooth_sides(maps.side, maps.contours, maps.strength)
        return maps._replace(side=side / np.sqrt((side**2).sum(0) + 1e-30))

    def save(self, path: Path, metadata: dict[str, Any]) -> None:
        """Write the network and `fast` to the weight file `path`, with `metadata` as `notes`."""
        usage = {"categories": self.categories, "threshold": self.threshold, "looks": self.looks}
        header = {"fast": self.fast.network.config, "usage": usage, "notes": metadata}
        networks = nn.ModuleDict({"network": self.network, "fast": self.fast.network})
        write_tensors(path, self.kind, FORMAT_VERSION, header, networks.state_dict())


def restore_fields(
    network: nn.Module,
    header: dict[str, Any],
    tensors: dict[str, Tensor],
    device: torch.device | str,
) -> dict[str, Any]:
    """Load the saved `tensors` into `network`, and return the fields of a `NaturalImageTcNet`."""
    network.load_state_dict(pop_state_dict(tensors, "network."))
    fast_network = UNet.from_state_dict(header["fast"], pop_state_dict(tensors, "fast."))
    fast = FastDetector.create_without_resizing(fast_network.to(device), FAST_GRANULARITY)
    return {"network": network.eval().to(device), "fast": fast, **header["usage"]}
