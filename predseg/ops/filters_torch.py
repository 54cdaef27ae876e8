"""Small filters on the last two axes of [B, H, W] or [B, C, H, W] tensors, with replicate padding.

They are built from shifted views, which on a CPU is several times faster than `conv2d` and
`max_pool2d` on so few channels.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_FILTER_SHIFTS = 1, 2, 3  # pixels; the window grows from 1 to 2, 4 and 7


def blur_gaussian(maps: Tensor, sigma: float) -> Tensor:
    """Return [B, C, H, W] `maps` blurred by a Gaussian of `sigma` px, truncated at 3 `sigma`."""
    radius = round(3 * sigma)
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-radius, radius + 1)]
    if torch.compiler.is_exporting():  # two nodes instead of dozens
        kernel = maps.new_tensor(taps).expand(maps.shape[1], 1, 1, -1) / sum(taps)
        maps = F.conv2d(pad_replicate(maps, radius, radius), kernel, groups=len(kernel))
        return F.conv2d(maps, kernel.mT, groups=len(kernel))
    for axis, padding in (-2, (radius, 0)), (-1, (0, radius)):
        first_view, *views = get_shifted_views(pad_replicate(maps, *padding), axis, len(taps))
        maps = first_view * (taps[0] / sum(taps))
        for tap, view in zip(taps[1:], views, strict=True):
            maps.add_(view, alpha=tap / sum(taps))
    return maps


def compute_gradient(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the central differences `(dy, dx)` of `maps`."""
    above, below, left, right = get_neighbours(maps)
    return (below - above) / 2, (right - left) / 2


def compute_laplacian(maps: Tensor) -> Tensor:
    """Return the five-point Laplacian of `maps`."""
    above, below, left, right = get_neighbours(maps)
    return above + below + left + right - 4 * maps


def compute_local_max(maps: Tensor) -> Tensor:
    """Return the maximum of `maps` in the 7×7 window around each pixel."""
    radius = sum(_MAX_FILTER_SHIFTS) // 2
    maps = pad_replicate(maps, radius, radius)
    for shift in _MAX_FILTER_SHIFTS:
        maps = torch.maximum(maps[..., shift:, :], maps[..., :-shift, :])
        maps = torch.maximum(maps[..., shift:], maps[..., :-shift])
    return maps


def get_neighbours(maps: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the values above, below, left of and right of each pixel of `maps`."""
    padded = pad_replicate(maps)
    rows, columns = padded[..., 1:-1, :], padded[..., 1:-1]
    return columns[..., :-2, :], columns[..., 2:, :], rows[..., :-2], rows[..., 2:]


def get_shifted_views(maps: Tensor, axis: int, count: int = 3) -> list[Tensor]:
    """Return `count` views of `maps` of equal size, which start at 0, 1, … along `axis`."""
    return [maps.narrow(axis, start, maps.shape[axis] - count + 1) for start in range(count)]


def pad_replicate(maps: Tensor, pad_y: int = 1, pad_x: int = 1) -> Tensor:
    """Pad `maps` to [..., H + 2 pad_y, W + 2 pad_x] by replicating the border pixels."""
    if maps.ndim == 3:
        return pad_replicate(maps[:, None], pad_y, pad_x)[:, 0]
    return F.pad(maps, [pad_x, pad_x, pad_y, pad_y], "replicate")
