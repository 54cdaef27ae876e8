"""A small U-Net with several output heads: the network of `fast`, `best`'s decoder and TcNet."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from predseg.io.weights import open_tensors, write_tensors
from predseg.model.devices import full_precision, mixed_precision
from predseg.model.params import UNetLevel

FORMAT_VERSION = 1


class UNet(nn.Module):
    """A U-Net in which only the output has the input's resolution.

    `levels` is ordered from fine to coarse. `branches` lists the channel count of each head, and
    is named after its key in weight files.
    """

    def __init__(
        self, levels: Sequence[UNetLevel], branches: Sequence[int], input_channels: int = 3
    ) -> None:
        super().__init__()
        self.levels, self.branches = list(levels), list(branches)
        level_channels = [level.channels for level in levels]
        in_channels = [input_channels, *level_channels]
        self.encoder = nn.ModuleList(
            nn.Sequential(
                _create_conv_bn(in_channels[depth], level.channels, 3 if depth else 4, stride=2),
                nn.ReLU(inplace=True),
                *(_ResidualBlock(level.channels) for _ in range(level.blocks)),
            )
            for depth, level in enumerate(levels)
        )
        self.decoder = nn.ModuleList(
            _DecoderBlock(coarse, fine) for fine, coarse in pairwise(level_channels)
        )
        # One sub-pixel convolution computes the channels of all heads for a cell's 2×2 pixels.
        self.heads = nn.Conv2d(level_channels[0], 4 * sum(branches), 3, padding=1)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return each head's [B, C, H, W] logits for [B, input_channels, H, W] `images` in 0–1."""
        height, width = images.shape[2:]
        rows, columns = (
            _get_reflect_padding_indices(size, self.total_stride, images.device)
            for size in (height, width)
        )
        # The square root equalises the contrast of dark and bright regions.
        features = 4 * images.index_select(2, rows).index_select(3, columns).sqrt() - 2.5
        features, skip_connections = features.contiguous(memory_format=torch.channels_last), []
        with mixed_precision(features.device, enabled=self.training):
            for level in self.encoder:
                skip_connections.append(features := level(features))
            for block, fine in zip(self.decoder[::-1], skip_connections[-2::-1], strict=True):
                features = block(features, fine)
        logits = F.pixel_shuffle(self.heads(features.float()).contiguous(), 2)
        return logits[..., :height, :width].split(self.branches, 1)

    @torch.no_grad()
    @full_precision()
    def predict(self, image: np.ndarray) -> list[Tensor]:
        """Return each head's [C, H, W] logits on the CPU, for an [H, W, channels] uint8 `image`."""
        pixels = torch.from_numpy(image.copy()).to(self.heads.weight.device)
        return [logits[0].cpu() for logits in self(pixels.permute(2, 0, 1)[None] / 255)]

    @property
    def total_stride(self) -> int:
        """The size of a cell of the coarsest level, in pixels."""
        return 2 ** len(self.levels)

    @property
    def receptive_radius(self) -> int:
        """An upper bound on the distance at which a pixel affects the output, in pixels."""
        # Per level, in its cells: 1/2 for the strided convolution, 1 for each block, 1 for the
        # upsampling, and 1/2 for the convolution after it.
        return 2 + sum(
            2 ** (depth + 1) * (level.blocks + 2) for depth, level in enumerate(self.levels)
        )

    @property
    def config(self) -> dict[str, Any]:
        """The architecture as JSON, for a weight file's header."""
        return {"levels": [level.model_dump() for level in self.levels], "branches": self.branches}

    @classmethod
    def from_state_dict(cls, config: dict[str, Any], state_dict: dict[str, Tensor]) -> Self:
        """Build the network of `config` with the weights in `state_dict`, in evaluation mode."""
        levels = [UNetLevel(**level) for level in config["levels"]]
        network = cls(levels, config["branches"], state_dict["encoder.0.0.0.weight"].shape[1])
        network.load_state_dict(state_dict)
        return network.eval()

    def save(self, path: Path, kind: str, metadata: dict[str, Any]) -> None:
        """Write a weight file of `kind` to `path`, with `metadata` as its `notes`."""
        header = self.config | {"notes": metadata}
        write_tensors(path, kind, FORMAT_VERSION, header, self.state_dict())

    @classmethod
    def load(cls, path: Path, kind: str) -> tuple[Self, dict[str, Any]]:
        """Return the network in a weight file of `kind`, in evaluation mode, and its metadata."""
        with open_tensors(path, kind, FORMAT_VERSION) as (header, tensors):
            return cls.from_state_dict(header, tensors), header["notes"]


def _get_reflect_padding_indices(size: int, multiple: int, device: torch.device) -> Tensor:
    """Return the indices that reflect-pad the end of an axis of `size` to a `multiple`.

    Replicate padding would create a constant region with a false boundary.
    """
    indices = torch.arange((size + multiple - 1) // multiple * multiple, device=device)
    last_index = size - 1
    return last_index - (indices % indices.new_full([], max(2 * last_index, 1)) - last_index).abs()


def _create_conv_bn(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Module:
    padding = (kernel_size - 1) // 2
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, bias=False),
        nn.BatchNorm2d(out_channels),
    )


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = _create_conv_bn(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.branch(features).add_(features).relu_()


class _DecoderBlock(nn.Module):
    """A block that upsamples coarse features and fuses them with the next finer skip connection."""

    def __init__(self, coarse_channels: int, fine_channels: int) -> None:
        super().__init__()
        # These attribute names are keys in weight files.
        self.narrow = _create_conv_bn(coarse_channels, fine_channels, 1)
        self.mix = _create_conv_bn(fine_channels, fine_channels)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        upsampled = F.interpolate(self.narrow(coarse), scale_factor=2, mode="bilinear")
        return self.mix(upsampled.add_(fine).relu_()).relu_()
