"""The convolutional layers of MobileNetV3-Large (Howard et al., 2019), as a frozen encoder.

timm has the same network, but `import timm` takes 2.0 s of CPU time after torch is imported, while
all of `predseg ownership` takes 3.9 s for a 321×481 image (timm 1.1, torch 2.16, AMD EPYC).
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from predseg.errors import wrap_read_errors
from predseg.model.backbones.imagenet import IMAGENET_MEAN, IMAGENET_STD


class _BlockConfig(NamedTuple):
    kernel_size: int
    expanded_channels: int
    out_channels: int
    squeeze_channels: int  # 0 for a block without squeeze-and-excitation
    stride: int


_STAGES = [
    [_BlockConfig(*block) for block in stage]
    for stage in (
        [(3, 16, 16, 0, 1)],
        [(3, 64, 24, 0, 2), (3, 72, 24, 0, 1)],
        [(5, 72, 40, 24, 2), (5, 120, 40, 32, 1), (5, 120, 40, 32, 1)],
        [(3, 240, 80, 0, 2), (3, 200, 80, 0, 1), (3, 184, 80, 0, 1), (3, 184, 80, 0, 1)],
        [(3, 480, 112, 120, 1), (3, 672, 112, 168, 1)],
        [(5, 672, 160, 168, 2), (5, 960, 160, 240, 1), (5, 960, 160, 240, 1)],
    )
]
_FIRST_HARDSWISH_STAGE = 3  # earlier stages use ReLU
_OUTPUT_STAGES = 1, 2, 4, 5  # the last stage at each of the strides 4, 8, 16 and 32
FEATURE_CHANNELS = [_STAGES[index][-1].out_channels for index in _OUTPUT_STAGES]
MAX_STRIDE = 32


class MobileNet(nn.Module):
    """MobileNetV3-Large without its classifier, with each batch norm folded into a convolution."""

    mean_and_std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.stages = nn.Conv2d(3, 16, 3, 2, 1), nn.ModuleList()
        mean_and_std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])
        self.register_buffer("mean_and_std", mean_and_std, persistent=False)
        in_channels = self.stem.out_channels
        for stage_index, stage in enumerate(_STAGES):
            activation_class = nn.Hardswish if stage_index >= _FIRST_HARDSWISH_STAGE else nn.ReLU
            self.stages.append(blocks := nn.Sequential())
            for config in stage:
                blocks.append(_InvertedResidual(in_channels, config, activation_class(True)))
                in_channels = config.out_channels
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return feature maps at strides 4, 8, 16 and 32 for [B, 3, H, W] `images` in 0–1.

        Their channel counts are `FEATURE_CHANNELS`.
        """
        mean, std = self.mean_and_std[..., None, None]
        normalised = ((images - mean) / std).contiguous(memory_format=torch.channels_last)
        outputs = [F.hardswish(self.stem(normalised), inplace=True)]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return [outputs[1 + index] for index in _OUTPUT_STAGES]

    @classmethod
    def from_timm(cls, directory: Path) -> MobileNet:
        """Load timm's weights from `directory`, rounded to float16 as in predseg's weight files."""
        network = cls()
        with wrap_read_errors(directory, "timm's mobilenetv3_large_100"):
            tensors = _fold_batch_norms(load_file(directory / "model.safetensors"))
            network.load_state_dict({name: next(tensors).half() for name in network.state_dict()})
        return network


class _InvertedResidual(nn.Module):
    def __init__(self, in_channels: int, config: _BlockConfig, activation: nn.Module) -> None:
        super().__init__()
        kernel_size, channels, out_channels, squeeze_channels, stride = config
        expansion = (
            [nn.Conv2d(in_channels, channels, 1), activation] if channels > in_channels else []
        )
        # The attribute names are keys in weight files: `filter` is the expansion and the depthwise
        # convolution, `gate` the squeeze-and-excitation, and `narrow` the projection.
        self.filter = nn.Sequential(
            *expansion,
            nn.Conv2d(channels, channels, kernel_size, stride, kernel_size // 2, groups=channels),
            activation,
        )
        self.gate = squeeze_channels and nn.Sequential(
            nn.Conv2d(channels, squeeze_channels, 1),
            nn.ReLU(),
            nn.Conv2d(squeeze_channels, channels, 1),
            nn.Hardsigmoid(),
        )
        self.narrow = nn.Conv2d(channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        expanded = self.filter(features)
        if self.gate:
            expanded *= self.gate(expanded.mean((2, 3), keepdim=True))
        output = self.narrow(expanded)
        return output.add_(features) if output.shape == features.shape else output


def _fold_batch_norms(state_dict: dict[str, Tensor]) -> Iterator[Tensor]:
    """Yield the weight and bias of each convolution in timm's `state_dict`, in execution order."""

    def fold_batch_norm(conv_name: str, norm_name: str) -> tuple[Tensor, Tensor]:
        mean, variance, scale, bias = (
            state_dict[f"{norm_name}.{key}"]
            for key in ("running_mean", "running_var", "weight", "bias")
        )
        weight = state_dict[f"{conv_name}.weight"]
        return fuse_conv_bn_weights(weight, None, mean, variance, 1e-5, scale, bias)

    yield from fold_batch_norm("conv_stem", "bn1")
    for stage_index, stage in enumerate(_STAGES):
        for block_index, config in enumerate(stage):
            prefix = f"blocks.{stage_index}.{block_index}"
            # pw is pointwise, dw depthwise, and pwl the pointwise linear projection.
            *filter_names, projection_name = ("pw", "dw", "pwl") if stage_index else ("dw", "pw")
            for norm_index, name in enumerate(filter_names, start=1):
                yield from fold_batch_norm(f"{prefix}.conv_{name}", f"{prefix}.bn{norm_index}")
            for name in ("reduce", "expand") if config.squeeze_channels else ():
                for key in "weight", "bias":
                    yield state_dict[f"{prefix}.se.conv_{name}.{key}"]
            yield from fold_batch_norm(
                f"{prefix}.conv_{projection_name}", f"{prefix}.bn{len(filter_names) + 1}"
            )
