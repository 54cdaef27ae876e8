"""The model `default`: TcNet's heads on a frozen MobileNet and a feature pyramid.

It is distilled from `best`, and its weight file includes the encoder.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from predseg.io.weights import open_tensors
from predseg.model.backbones.mobilenet import FEATURE_CHANNELS, MAX_STRIDE, MobileNet
from predseg.model.devices import copy_to_device
from predseg.ownership.natural_images.heads import OwnershipHeads
from predseg.ownership.natural_images.model import (
    FORMAT_VERSION,
    NaturalImageTcNet,
    restore_fields,
)
from predseg.ownership.natural_images.samples import (
    INPUT_CHANNELS,
    compute_sample_loss,
    flip_samples,
    resize_maps,
)
from predseg.training.augmentation import jitter_colours

_OUTPUT_STRIDE = 4  # the side length of a cell, in pixels
_LEVEL_CHANNELS = 48, 96, 128  # at strides 8, 16 and 32
# Downsampling the samples makes the teacher's pseudo-labels finer relative to the input's pixels.
_TRAINING_SCALE_RANGE = 0.5, 0.9


class _PyramidLevel(nn.Module):
    """Merges the encoder's maps at this stride and the next finer one with the coarser output."""

    def __init__(
        self, finer_channels: int, level_channels: int, coarser_channels: int, out_channels: int
    ) -> None:
        super().__init__()
        self.finer = _create_projection(finer_channels, out_channels, stride=2)
        self.own = _create_projection(level_channels, out_channels, stride=1)
        self.coarser = _create_projection(coarser_channels, out_channels, stride=1)
        self.mix = nn.Sequential(
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(out_channels, out_channels, 3, padding=1),
        )
        self.finish = nn.Sequential(nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))

    def forward(self, finer: Tensor, features: Tensor, coarser: Tensor) -> Tensor:
        context = F.interpolate(self.coarser(coarser), features.shape[2:], mode="bilinear")
        merged = self.finer(finer) + self.own(features) + context
        return self.finish(merged + self.mix(merged))


def _create_projection(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.BatchNorm2d(in_channels, affine=False),
        nn.Conv2d(in_channels, out_channels, kernel_size=stride, stride=stride),
    )


class PyramidDecoder(nn.Module):
    """The trainable part of `default`: a top-down feature pyramid, followed by the heads."""

    def __init__(self) -> None:
        super().__init__()
        finer, level = FEATURE_CHANNELS[:-1], FEATURE_CHANNELS[1:]
        coarser = [*_LEVEL_CHANNELS[1:], FEATURE_CHANNELS[-1]]
        self.levels = nn.ModuleList(
            map(_PyramidLevel, finer, level, coarser, _LEVEL_CHANNELS, strict=True)
        )
        self.head = OwnershipHeads(_LEVEL_CHANNELS[0])
        self.branches = self.head.branches
        self.to(memory_format=torch.channels_last)

    def forward(self, feature_maps: list[Tensor], inputs: Tensor) -> Tensor:
        """Return [B, C, H / 4, W / 4] logits for `inputs` ([B, INPUT_CHANNELS, H, W]).

        `feature_maps` are the encoder's outputs, from fine to coarse.
        """
        merged = feature_maps[-1]
        for index, level in reversed(list(enumerate(self.levels))):
            merged = level(feature_maps[index], feature_maps[index + 1], merged)
        return self.head(merged, F.avg_pool2d(inputs, _OUTPUT_STRIDE))


class DefaultNetwork(nn.Module):
    """The encoder and the decoder. The input's sides must be multiples of `MAX_STRIDE`."""

    def __init__(self, encoder: MobileNet, pyramid: PyramidDecoder) -> None:
        super().__init__()
        self.encoder, self.pyramid = encoder, pyramid

    def forward(self, inputs: Tensor) -> Tensor:
        return self.pyramid(self.encoder(inputs[:, :3]), inputs)


@dataclass(frozen=True)
class DefaultTcNet(NaturalImageTcNet):
    """The TcNet for natural images that requires no download."""

    network: DefaultNetwork

    kind: ClassVar[str] = "ownership-default"

    @classmethod
    def load(cls, path: Path, device: torch.device | str = "cpu") -> DefaultTcNet:
        with open_tensors(path, cls.kind, FORMAT_VERSION) as (header, tensors):
            network = DefaultNetwork(MobileNet(), PyramidDecoder())
            return cls(**restore_fields(network, header, tensors, device))

    def save(self, path: Path, metadata: dict[str, Any]) -> None:
        """Write the weight file `path`, with the encoder in float16."""
        network = deepcopy(self.network)
        network.encoder.half()
        NaturalImageTcNet.save(replace(self, network=network), path, metadata)

    def compute_logits(self, inputs: Tensor, scale: float) -> Tensor:
        size = [_round_to_stride(scale * length) for length in inputs.shape[1:]]
        return self.network(F.interpolate(inputs[None], size, mode="bilinear"))


def compute_default_loss(
    encoder: MobileNet, pyramid: PyramidDecoder, batch: Tensor, rng: np.random.Generator
) -> Tensor:
    """Return the loss of each head on `batch`, which contains [B, SAMPLE_CHANNELS, S, S] samples.

    The samples are randomly flipped, downsampled and colour-jittered.
    """
    is_flipped = copy_to_device(rng.random((len(batch), 1, 1, 1)) < 0.5, batch.device)
    samples = torch.where(is_flipped, flip_samples(batch), batch)
    input_size = _round_to_stride(rng.uniform(*_TRAINING_SCALE_RANGE) * batch.shape[2])
    inputs = resize_maps(samples[:, :INPUT_CHANNELS], (input_size, input_size))
    images, strength = inputs.split(3, 1)
    inputs = torch.cat([jitter_colours(images, rng), strength], 1)
    logits = DefaultNetwork(encoder, pyramid)(inputs)
    output_size = input_size // _OUTPUT_STRIDE
    return compute_sample_loss(logits, resize_maps(samples, (output_size, output_size)))


def _round_to_stride(length: float) -> int:
    """Round `length` to a multiple of the encoder's largest stride, and to at least two strides."""
    return MAX_STRIDE * max(round(length / MAX_STRIDE), 2)
