"""Antialiased bicubic resizing of tensors or windows of them, with exact sample positions.

Each runtime's built-in resize rounds the positions to float32 differently, and non-maximum
suppression amplifies that difference. This implementation computes them in integers.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.ops.tiles import Span, Window, crop_window, map_tiles

_TILE_SIZE = 1024  # input pixels; resizing copies its input, so a large one is split


def resize_bicubic(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize [B, C, H, W] `maps` to [B, C, *size], with replicate padding."""
    if torch.compiler.is_exporting():
        return resample_window(maps, [Span(length) for length in size])
    tile_size = max(_TILE_SIZE * size[0] // maps.shape[2], 1)
    return map_tiles(lambda window: resample_window(maps, window), size, tile_size)


def resample_window(maps: Tensor, window: Window) -> Tensor:
    """Return `window` of the result of `resize_bicubic`, without computing the rest."""
    support = get_support(window, maps.shape[2:])
    return resize_support(crop_window(maps, support), support, window)


def get_support(window: Window, input_shape: Sequence[int]) -> Window:
    """Return the window of maps of `input_shape` from which `window` is interpolated."""
    return [
        Span(length)
        if span.stop is None
        else Span(
            length, span.start * length // span.length, span.stop * length // span.length
        ).expand(_get_radius(length, span.length) + 1)
        for span, length in zip(window, input_shape, strict=True)
    ]


def resize_support(values: Tensor, support: Window, window: Window) -> Tensor:
    """Interpolate `window` from the [B, C, h, w] `values` in `support`; see `get_support`."""
    rows = _resize_first_axis(values.permute(2, 3, 0, 1), support[0], window[0])
    return _resize_first_axis(rows.transpose(0, 1), support[1], window[1]).permute(2, 3, 1, 0)


def _get_radius(input_size: int, output_size: int) -> int:
    return 2 * max(input_size, output_size) // output_size + 1


def _resize_first_axis(values: Tensor, source: Span, target: Span) -> Tensor:
    input_size, output_size = source.length, target.length
    indices = torch.arange(output_size, device=values.device)[target.indices]
    radius = _get_radius(input_size, output_size)
    # In units of 1 / (2 * output_size) input pixels, every sample position is an integer.
    positions = ((2 * indices + 1) * input_size - output_size)[:, None]
    floor_indices = positions // indices.new_full([], 2 * output_size)
    taps = floor_indices + torch.arange(1 - radius, 1 + radius, device=values.device)
    offsets = 2 * output_size * taps - positions
    distances = (offsets.abs() / (2 * max(input_size, output_size))).clamp(max=2)
    # Keys' kernel with a = −0.5
    inner_weights = 1 + distances**2 * (1.5 * distances - 2.5)
    outer_weights = (1 - distances) * (distances - 2) ** 2 / 2
    weights = inner_weights.where(distances < 1, outer_weights)
    weights = weights / weights.sum(1, keepdim=True)
    taps = taps.clamp(0, input_size - 1) - source.start
    if torch.compiler.is_exporting():  # `embedding_bag` would become a loop, which OpenCV rejects
        return (values[taps] * weights[..., None, None, None]).sum(1)
    rows = values.flatten(1).contiguous()
    resized = F.embedding_bag(taps, rows, mode="sum", per_sample_weights=weights)
    return resized.view(-1, *values.shape[1:])
