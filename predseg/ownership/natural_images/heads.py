"""TcNet's heads, which upsample a backbone's patch features with guidance from the image colours.

A patch is one position of the feature map, and a cell is one position of the finer output grid.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from predseg.ownership.natural_images.samples import HEAD_CHANNELS, INPUT_CHANNELS, resize_maps

_PATCH_CHANNELS, _CELL_CHANNELS = 64, 24
_GUIDED_CHANNELS = 4  # maps that the guided filter upsamples
_GUIDED_FILTER_EPSILON = 0.01  # a smaller colour variance is treated as noise within one surface

_Conv3x3 = partial(nn.Conv2d, kernel_size=3, padding=1)


class OwnershipHeads(nn.Module):
    """The heads for proximity, side and categories, on a shared convolutional trunk.

    The side is the sum of a predicted 2-D vector and the gradient of a predicted relative-depth
    map. The gradient is consistent around closed regions.
    """

    def __init__(self, feature_channels: int) -> None:
        super().__init__()
        self.branches = HEAD_CHANNELS  # the trainer expects one loss term per entry
        output_channels = 1 + sum(HEAD_CHANNELS)  # relative depth, then the heads
        self.coarse_channels = [_CELL_CHANNELS, _GUIDED_CHANNELS, output_channels]
        self.squeeze = nn.Conv2d(feature_channels, _PATCH_CHANNELS, 1)
        self.mix = _Conv3x3(_PATCH_CHANNELS, _PATCH_CHANNELS)
        self.coarse = nn.Conv2d(_PATCH_CHANNELS, sum(self.coarse_channels), 1)
        self.detail = _Conv3x3(INPUT_CHANNELS + _GUIDED_CHANNELS, _CELL_CHANNELS)
        self.blocks = nn.ModuleList(
            _Conv3x3(_CELL_CHANNELS, _CELL_CHANNELS, padding=dilation, dilation=dilation)
            for dilation in (1, 2)
        )
        self.fine = _Conv3x3(_CELL_CHANNELS, output_channels)
        self.to(memory_format=torch.channels_last)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        """Return [B, sum(HEAD_CHANNELS), H, W] logits.

        `features` is [B, feature_channels, h, w], with one position per patch. `inputs` is
        [B, INPUT_CHANNELS, H, W] in [0, 1], with one position per cell.
        """
        inputs = 4 * inputs.contiguous(memory_format=torch.channels_last) - 2
        patches = self.squeeze(features)
        coarse = self.coarse(F.gelu(patches + self.mix(F.gelu(patches))))
        upsampled = resize_maps(coarse, inputs.shape[2:])
        context, bilinear_maps, coarse_outputs = upsampled.split(self.coarse_channels, 1)
        guided_maps = apply_guided_filter(coarse.split(self.coarse_channels, 1)[1], inputs[:, :3])
        cells = context + self.detail(torch.cat([inputs, 2 * (guided_maps - bilinear_maps)], 1))
        for block in self.blocks:
            cells = cells + block(F.gelu(cells))
        outputs = coarse_outputs + self.fine(F.gelu(cells))
        # Relative depth increases towards the camera, so its gradient points to the owner.
        relative_depth, proximity, side, categories = outputs.split([1, *self.branches], 1)
        side = side + _compute_gradient(relative_depth + guided_maps[:, :1])
        return torch.cat([proximity, side, categories], 1)


def apply_guided_filter(maps: Tensor, guide: Tensor) -> Tensor:
    """Upsample `maps` ([B, C, h, w]) to the size of `guide` ([B, 3, H, W]) with He's guided filter.

    In each window of 3x3 patches, a ridge regression fits `maps` as an affine function of `guide`.
    The coefficients are upsampled bilinearly and applied at the resolution of `guide`.
    """
    patch_means, patch_moments = (
        F.adaptive_avg_pool2d(values, maps.shape[2:])  # type: ignore[arg-type]
        for values in (guide, _compute_outer_products(guide, guide))
    )
    guide_mean, map_mean = _apply_box_filter(patch_means), _apply_box_filter(maps)
    covariance = _compute_covariance(patch_moments, guide_mean, guide_mean)
    cross_moments = _compute_outer_products(patch_means, maps)
    cross_covariance = _compute_covariance(cross_moments, guide_mean, map_mean)
    # `solve` would synchronise with the host to check for singularity, which the regulariser
    # excludes.
    regulariser = _GUIDED_FILTER_EPSILON * torch.eye(3, device=covariance.device)
    gains = torch.linalg.solve_ex(covariance + regulariser, cross_covariance)[0]
    offsets = map_mean - torch.einsum("bchw,bhwck->bkhw", guide_mean, gains)
    coefficients = torch.cat([offsets, gains.flatten(3).movedim(3, 1)], 1)
    offsets, *gains = resize_maps(coefficients, guide.shape[2:]).chunk(4, 1)
    return offsets + sum(gain * guide[:, index : index + 1] for index, gain in enumerate(gains))


def _apply_box_filter(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)


def _compute_outer_products(first: Tensor, second: Tensor) -> Tensor:
    """Return the [B, M * N, h, w] products of the M channels of `first` and the N of `second`."""
    return (first[:, :, None] * second[:, None]).flatten(1, 2)


def _compute_covariance(moments: Tensor, guide_mean: Tensor, other_mean: Tensor) -> Tensor:
    """Return each window's covariance, [B, h, w, 3, N], from [B, 3 * N, h, w] second moments."""
    covariance = _apply_box_filter(moments) - _compute_outer_products(guide_mean, other_mean)
    return covariance.movedim(1, -1).unflatten(-1, (3, -1))


def _compute_gradient(maps: Tensor) -> Tensor:
    """Return twice the central differences (dy, dx) of `maps` ([B, 1, H, W]), as [B, 2, H, W]."""
    padded = F.pad(maps, [1] * 4, "replicate")
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    return 2 * torch.cat([dy, dx], 1)
