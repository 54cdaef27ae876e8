"""Differentiable operations over all neighbour offsets at once: the inner loops of training.

Each has two implementations: one for an uncompiled step on a CPU, and one in batched tensor
operations for GPUs and compiled steps. In formulas, p is a position and k the index of an offset.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from predseg.jit import kernel
from predseg.model.devices import is_eager_cpu
from predseg.model.neighbourhood import Offset, get_pair_slices
from predseg.runtime import thread_map

_BLOCK_SIZE = 512  # positions per block, so that one block of every shift fits in the L1 cache
_fastmath_kernel = kernel(fastmath={"reassoc", "contract"})


def compute_distances(features: Tensor, weights: Tensor, offsets: Sequence[Offset]) -> Tensor:
    """Return `Σ_c weights[k, c] (features[b, c, p] − features[b, c, p + offsets[k]])²`.

    [B, C, H, W] `features` and [K, C] `weights` give [B, K, H, W]. An entry whose neighbour is
    outside the map is finite but meaningless. Neither implementation stores the [B, K, C, H, W]
    differences, whose memory traffic would dominate a step on a CPU.
    """
    if not is_eager_cpu(features):
        return _TensorDistances.apply(features, weights, offsets)
    height, width = features.shape[-2:]
    shifts = np.dot(offsets, [width, 1]).clip(0, height * width)
    return _NumbaDistances.apply(features.flatten(2), weights, shifts).unflatten(2, (height, width))


def sum_shifted(planes: Tensor, offsets: Tensor, radius: int, signs: tuple[int, int]) -> Tensor:
    """Return `Σ_k Σ_s planes[..., k, p + s * offsets[k]]` over the two `signs` s in {−1, 0, 1}.

    [..., K, H, W] `planes` give [..., H, W], and positions outside the map contribute 0.
    `offsets` is a [K, 2] tensor of (dy, dx), whose components are at most `radius` in magnitude.
    """
    return _SumShifted.apply(planes, offsets, radius, signs)


class _TensorDistances(torch.autograd.Function):
    """Distances by tensor operations. Shifts are slices: a compiler would materialise a gather."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor, offsets: Sequence[Offset]) -> Tensor:
        ctx.save_for_backward(features, weights)
        ctx.offsets = offsets
        neighbours = _get_shifted_views(features, offsets)[0]
        distances = [
            (weight[:, None, None] * (features - neighbour).square()).sum(1)
            for weight, neighbour in zip(weights, neighbours, strict=True)
        ]
        return torch.stack(distances, 1)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        features, weights = ctx.saved_tensors
        features_plus, features_minus = _get_shifted_views(features, ctx.offsets)
        grad_output_minus = _get_shifted_views(grad_output, ctx.offsets)[1]
        grad_features, grad_weights = torch.zeros_like(features), []
        for k, weight in enumerate(weights):
            # Position p is in two pairs: (p, p + offset) and (p − offset, p).
            difference = features_plus[k] - features
            scaled_difference = grad_output[:, k, None] * difference
            grad_weights.append((scaled_difference * difference).sum((2, 3)))
            both_pairs = scaled_difference.addcmul(
                grad_output_minus[k][:, k, None], features_minus[k] - features
            )
            grad_features = grad_features.addcmul(weight[:, None, None], both_pairs, value=-2)
        return grad_features, torch.stack(grad_weights).sum(1), None


def _get_shifted_views(maps: Tensor, offsets: Sequence[Offset]) -> list[list[Tensor]]:
    """Return two lists of views of zero-padded `maps`: at `p + offset`, and at `p − offset`."""
    radius, (height, width) = max([dy for dy, _ in offsets]), maps.shape[-2:]
    padded = F.pad(maps, [radius] * 4)
    return [
        [
            padded.narrow(-2, radius + sign * dy, height).narrow(-1, radius + sign * dx, width)
            for dy, dx in offsets
        ]
        for sign in (1, -1)
    ]


class _NumbaDistances(torch.autograd.Function):
    """Distances by fused CPU kernels, on flattened [B, C, N] features with [K] flat shifts."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weights: Tensor, shifts: np.ndarray) -> Tensor:
        ctx.save_for_backward(features, weights)
        ctx.shifts = shifts
        distances = features.new_zeros(len(features), len(shifts), features.shape[-1])
        _run_per_image(_accumulate_distances, weights, shifts, features, distances)
        return distances

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        features, weights = ctx.saved_tensors
        grad_features = features.new_zeros(features.shape)
        grad_weights = weights.new_zeros(len(features), *weights.shape)
        batches = features, grad_output, grad_features, grad_weights
        _run_per_image(_accumulate_gradients, weights, ctx.shifts, *batches)
        return grad_features, grad_weights.sum(0), None


def _run_per_image(
    function: Callable[..., None], weights: Tensor, shifts: np.ndarray, *batches: Tensor
) -> None:
    """Call `function(weights, shifts, *arrays)` on each image of `batches`, in parallel threads."""
    weight_array, *arrays = (tensor.detach().contiguous().numpy() for tensor in (weights, *batches))
    images, thread_count = zip(*arrays, strict=True), torch.get_num_threads()
    list(thread_map(lambda image: function(weight_array, shifts, *image), images, thread_count))


@_fastmath_kernel
def _accumulate_distances(
    weights: np.ndarray, shifts: np.ndarray, features: np.ndarray, distances: np.ndarray
) -> None:
    channel_count, position_count = features.shape
    for start in range(0, position_count, _BLOCK_SIZE):
        for c in range(channel_count):
            for k, shift in enumerate(shifts):
                centres, neighbours = features[c, start:], features[c, start + shift :]
                block_distances, weight = distances[k, start:], weights[k, c]
                for i in range(min(_BLOCK_SIZE, len(neighbours))):
                    difference = centres[i] - neighbours[i]
                    block_distances[i] += weight * difference * difference


@_fastmath_kernel
def _accumulate_gradients(
    weights: np.ndarray,
    shifts: np.ndarray,
    features: np.ndarray,
    grad_output: np.ndarray,
    grad_features: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    channel_count, position_count = features.shape
    grad_differences = np.empty(_BLOCK_SIZE, features.dtype)
    for start in range(0, position_count, _BLOCK_SIZE):
        for c in range(channel_count):
            for k, shift in enumerate(shifts):
                centres, neighbours = features[c, start:], features[c, start + shift :]
                grad_centres = grad_features[c, start:]
                grad_neighbours = grad_features[c, start + shift :]
                grad_distances = grad_output[k, start:]
                twice_weight = weights[k, c] + weights[k, c]
                pair_count = min(_BLOCK_SIZE, len(neighbours))
                grad_weight = features.dtype.type(0)
                for i in range(pair_count):
                    difference = centres[i] - neighbours[i]
                    scaled_difference = grad_distances[i] * difference
                    grad_weight += scaled_difference * difference
                    grad_differences[i] = twice_weight * scaled_difference
                    grad_centres[i] += grad_differences[i]
                # A separate loop: the two gradient views overlap, which prevents vectorisation.
                for i in range(pair_count):
                    grad_neighbours[i] -= grad_differences[i]
                grad_weights[k, c] += grad_weight


class _SumShifted(torch.autograd.Function):
    """`sum_shifted`, whose gradient is the opposite shift. Autograd would use an atomic scatter."""

    @staticmethod
    def forward(
        ctx: Any, planes: Tensor, offsets: Tensor, radius: int, signs: tuple[int, int]
    ) -> Tensor:
        ctx.save_for_backward(offsets)
        ctx.radius, ctx.signs = radius, signs
        if not is_eager_cpu(planes):
            first, second = (_shift_planes(planes, sign * offsets, radius) for sign in signs)
            return (first + second).sum(-3)
        total = torch.zeros_like(planes[..., 0, :, :])
        for plane, offset in zip(planes.unbind(-3), offsets.tolist(), strict=True):
            _add_shifted(total, plane, offset, signs)
        return total

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None, None]:
        [offsets], signs = ctx.saved_tensors, [-sign for sign in ctx.signs]
        if not is_eager_cpu(grad_output):
            plane = grad_output.unsqueeze(-3)
            first, second = (_shift_planes(plane, sign * offsets, ctx.radius) for sign in signs)
            return first + second, None, None, None
        *batch_shape, height, width = grad_output.shape
        grad_planes = grad_output.new_zeros(*batch_shape, len(offsets), height, width)
        for k, offset in enumerate(offsets.tolist()):
            _add_shifted(grad_planes.select(-3, k), grad_output, offset, signs)
        return grad_planes, None, None, None


def _shift_planes(planes: Tensor, offsets: Tensor, radius: int) -> Tensor:
    """Return `planes[..., k, p + offsets[k]]` for each k, and 0 outside the map.

    `planes` is [..., K, H, W], or [..., 1, H, W] to shift one plane by every offset.
    """
    plane_count, height, width = planes.shape[-3:]
    windows = F.pad(planes, [radius] * 4).unfold(-2, height, 1).unfold(-2, width, 1)
    rows, columns = (offsets + radius).unbind(1)
    return windows[..., torch.arange(plane_count, device=planes.device), rows, columns, :, :]


def _add_shifted(total: Tensor, plane: Tensor, offset: Offset, signs: Iterable[int]) -> None:
    """Add `plane[..., p + sign * offset]` to `total[..., p]` in place, the fastest way on a CPU."""
    centres, neighbours = get_pair_slices(offset, *plane.shape[-2:])
    for sign in signs:
        if sign == 0:
            total.add_(plane)
        else:
            target, source = (centres, neighbours) if sign > 0 else (neighbours, centres)
            total[..., *target].add_(plane[..., *source])
