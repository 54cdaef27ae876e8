"""Upsampling of thinned contours by tracing them as line segments.

Upsampling the edge strength and repeating the NMS would turn interpolation artefacts into edges.
Instead, each contour pixel becomes a subpixel point, and adjacent points are joined by segments,
which are rasterised at the output resolution. Isolated points are dropped. As in `nms_torch`,
every operation is continuous.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.ops.filters_torch import get_neighbours

SEGMENT_OFFSETS = (0, 1), (1, 0), (1, 1), (1, -1)  # (dy, dx) from one endpoint to the other
_MAX_STRENGTH_RATIO = 1.5  # between the two halves of a segment
# A diagonal segment is redundant if a third contour pixel, at a corner, joins its endpoints. It is
# attenuated once that pixel has this fraction of the weaker endpoint's strength.
_CORNER_FRACTION = 0.5
_MIN_CURVATURE = 0.15  # of the subpixel parabola, as a fraction of the edge strength
_ANTIALIAS_WIDTH = 0.12  # output pixels over which a point's weight in a pixel falls to 0


def upsample_contours(
    contours: np.ndarray, strength: np.ndarray, shape: Sequence[int]
) -> np.ndarray:
    """Apply `trace_contours` to one image's [h, w] arrays, unless they already have `shape`."""
    if contours.shape == shape:
        return contours
    contour_batch, strength_batch = torch.tensor(contours[None]), torch.tensor(strength[None])
    return trace_contours(contour_batch.float(), strength_batch, shape)[0].numpy()


def trace_contours(contours: Tensor, strength: Tensor, shape: Sequence[int]) -> Tensor:
    """Upsample thinned [B, h, w] `contours` to [B, *shape], as lines that are one pixel wide.

    `strength` is the [B, h, w] edge strength before NMS, which determines the subpixel positions.
    """
    batch_size, height, width = contours.shape
    value_limits = _compute_segment_limits(contours)
    offset_index, image_index, y, x = (value_limits > 0).nonzero().unbind(1)
    value_limit = value_limits[offset_index, image_index, y, x]

    dy, dx = torch.tensor(SEGMENT_OFFSETS, device=contours.device)[offset_index].unbind(1)
    endpoints = image_index.expand(2, -1), torch.stack([y, y + dy]), torch.stack([x, x + dx])
    dtype = torch.float32 if contours.device.type == "mps" else torch.float64  # MPS has no float64
    subpixel_y, subpixel_x = (
        offsets[endpoints].to(dtype) for offsets in _compute_subpixel_offsets(strength)
    )
    rows = (endpoints[1] + subpixel_y + 0.5) * shape[0] / height - 0.5
    columns = (endpoints[2] + subpixel_x + 0.5) * shape[1] / width - 0.5
    rows, columns = _sample_half_segments(rows, columns, shape[0] // height + 3)
    # Each half of a segment has the value of its endpoint, unless the other one is much weaker.
    values = torch.minimum(contours[endpoints], value_limit)
    return _rasterise_points(image_index, rows, columns, values, (batch_size, *shape))


def _compute_segment_limits(contours: Tensor) -> Tensor:
    """Return the [4, B, h, w] maximum value of the segment from each pixel along each offset.

    The limit is positive only where the segment exists.
    """
    _, height, width = contours.shape
    padded = F.pad(contours, [1] * 4)

    def shift_contours(dy: int, dx: int) -> Tensor:
        return padded[:, 1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width]

    limits = []
    for dy, dx in SEGMENT_OFFSETS:
        endpoint_min = torch.minimum(contours, shift_contours(dy, dx))
        corner_max = torch.maximum(shift_contours(dy, 0), shift_contours(0, dx)) * abs(dy * dx)
        attenuated = (endpoint_min - corner_max) / (1 - _CORNER_FRACTION)
        limits.append(_MAX_STRENGTH_RATIO * torch.minimum(endpoint_min, attenuated))
    return torch.stack(limits)


def _compute_subpixel_offsets(strength: Tensor) -> list[Tensor]:
    """Return `[dy, dx]` from each pixel to the maximum of a parabola fitted across the edge."""
    above, below, left, right = get_neighbours(strength)
    neighbour_pairs = (above, below), (left, right)
    curvature = 4 * strength - sum(before + after for before, after in neighbour_pairs)
    curvature = torch.maximum(curvature, _MIN_CURVATURE * strength + 1e-20)
    return [
        ((after - before) / (2 * curvature)).clamp(-0.5, 0.5) for before, after in neighbour_pairs
    ]


def _sample_half_segments(
    rows: Tensor, columns: Tensor, sample_count: int
) -> tuple[Tensor, Tensor]:
    """Return [sample_count, 2, n] coordinates from each [2, n] endpoint to its segment's midpoint.

    The samples are one pixel apart, and any surplus ones repeat the midpoint.
    """
    dy, dx = rows.mean(0) - rows, columns.mean(0) - columns
    length = torch.maximum(dy.abs(), dx.abs()).clamp(min=1)
    steps = torch.arange(sample_count, device=rows.device)[:, None, None]
    fractions = (steps / length).clamp(max=1)
    return rows + fractions * dy, columns + fractions * dx


def _rasterise_points(
    image_index: Tensor, rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int]
) -> Tensor:
    """Draw `values` on a zero tensor of `shape` (B, H, W). Overlapping points give the maximum."""
    batch_size, height, width = shape
    canvas = values.new_zeros(batch_size * height * width)
    taps = product(_compute_pixel_weights(rows, height), _compute_pixel_weights(columns, width))
    for (y, weight_y), (x, weight_x) in taps:
        indices = (image_index * height + y) * width + x
        weights = torch.minimum(weight_y, weight_x)
        canvas.scatter_reduce_(0, indices.flatten(), (values * weights).flatten(), "amax")
    return canvas.view(batch_size, height, width)


def _compute_pixel_weights(positions: Tensor, pixel_count: int) -> list[tuple[Tensor, Tensor]]:
    """Return `(indices, weights)` for each of the two pixels around `positions` on one axis."""
    taps = []
    for pixels in positions.floor(), positions.floor() + 1:
        weights = (1 + (0.5 - (positions - pixels).abs()) / _ANTIALIAS_WIDTH).clamp(0, 1)
        taps.append((pixels.long().clamp(0, pixel_count - 1), weights.float()))
    return taps
