"""The channel count, stride and origin of any network's feature maps, inferred by running it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from predseg.errors import InputError

_MAX_STRIDE = 64
_MIN_IMAGE_SIZE = 48
_MAX_IMAGE_SIZE = 5 * _MAX_STRIDE
_MIN_TRACED_PIXELS = 16  # consecutive pixels, which average over the phases of internal strides

# Maps the side length of a square image to the [layers, 3] shapes (C, h, w) of its feature maps.
ShapesBySize = dict[int, np.ndarray]


class Layer(NamedTuple):
    """The geometry of one feature map: cell n is centred on pixel `origin + n * stride`."""

    channels: int
    stride: tuple[int, int]  # (y, x) in pixels
    origin: tuple[float, float]  # (y, x) in pixels


class Geometry(NamedTuple):
    """The geometry of all feature maps of a network."""

    layers: tuple[Layer, ...]
    size_multiple: int  # image height and width must be multiples of this, as in many U-Nets


def validate_feature_maps(output: Any, images: Tensor) -> list[Tensor]:
    """Return a network's `output` for `images` as a list of [B, C, h, w] floating-point maps."""
    feature_maps = list(output) if isinstance(output, list | tuple) else [output]
    for features in feature_maps or [output]:
        if not isinstance(features, Tensor):
            description = f"a {type(features).__name__}"
        elif features.ndim != 4 or len(features) != len(images) or not features.is_floating_point():
            description = f"{list(features.shape)} {features.dtype}"
        else:
            continue
        raise InputError(
            f"For images of shape {list(images.shape)}, the network returns {description}. "
            "It must return a floating-point [B, C, h, w] tensor or a list of them."
        )
    return feature_maps


@torch.no_grad()
def infer_geometry(network: nn.Module) -> Geometry:
    """Return the geometry of `network`, which must be on the CPU and in evaluation mode.

    Strides and approximate origins follow from how the maps grow with the image. Tracing single
    pixels through the network then corrects the origins for asymmetric padding.
    """
    shapes_by_size, size_multiple = _scan_image_sizes(network)
    image_sizes, shapes = list(shapes_by_size), np.stack(list(shapes_by_size.values()))
    fits = [
        [_fit_axis(image_sizes, shapes[:, layer, axis]) for axis in (1, 2)]
        for layer in range(shapes.shape[1])
    ]
    strides, origins, periods = np.moveaxis(np.array(fits), 2, 0)  # each is [layers, 2]
    period = math.lcm(size_multiple, *periods.astype(int).ravel())

    # A taller image must add rows at the fitted stride, and no columns.
    size, extra_height = max(image_sizes), period * math.ceil(2 * _MAX_STRIDE / period)
    extra_cells = _compute_shapes(network, size + extra_height, size)[:, 1:] - shapes[-1, :, 1:]
    if (strides % 1).any() or (extra_cells != [extra_height, 0] / strides).any():
        raise InputError(
            "The stride of each feature map must be a constant whole number of pixels. "
            f"On small images, the (y, x) strides are {strides.round(3).tolist()}."
        )
    with suppress(Exception):  # the network may reject NaN inputs
        pixel_count = period * math.ceil(_MIN_TRACED_PIXELS / period)
        traced_origins = _trace_origins(network, pixel_count, strides)
        origins = np.where(np.isnan(traced_origins), origins, traced_origins)
    layers = tuple(
        Layer(channel_count, tuple(stride), tuple(origin))
        for channel_count, stride, origin in zip(
            shapes[0, :, 0].tolist(), strides.astype(int).tolist(), origins.tolist(), strict=True
        )
    )
    return Geometry(layers, size_multiple)


def _scan_image_sizes(network: nn.Module) -> tuple[ShapesBySize, int]:
    """Run `network` on square images of increasing size, until every feature map has grown twice.

    Return the shapes for the sizes that are multiples of `size_multiple`, and `size_multiple`: the
    smallest number whose multiples the network all accepted.
    """
    shapes: ShapesBySize = {}
    last_error: Exception | None = None
    for size in range(_MIN_IMAGE_SIZE, _MAX_IMAGE_SIZE + 1):
        try:
            shapes[size] = _compute_shapes(network, size, size)
        except InputError:
            raise
        except Exception as error:
            last_error = error
            continue
        _validate_channel_counts(shapes[min(shapes)], shapes[size])
        size_multiple = next(
            factor
            for factor in range(1, size + 2)
            if set(_list_multiples(shapes, factor)) <= shapes.keys()
        )
        usable_shapes = {key: shapes[key] for key in _list_multiples(shapes, size_multiple)}
        growth_counts = sum(
            (larger > smaller)[:, 1:] for smaller, larger in pairwise(usable_shapes.values())
        )
        if np.min(growth_counts) >= 2:
            return usable_shapes, size_multiple
        if size > min(shapes) + 3 * _MAX_STRIDE:
            break
    if last_error and not shapes:
        raise last_error
    raise InputError(
        "The network must accept variable image sizes, and each [B, C, h, w] feature map must "
        f"grow with the image, at a stride of at most {_MAX_STRIDE} pixels."
    )


def _list_multiples(shapes: ShapesBySize, factor: int) -> range:
    """Return the multiples of `factor` between the smallest and the largest size in `shapes`."""
    return range(min(shapes) + -min(shapes) % factor, max(shapes) + 1, factor)


def _validate_channel_counts(smaller_shapes: np.ndarray, larger_shapes: np.ndarray) -> None:
    if not np.array_equal(smaller_shapes[:, 0], larger_shapes[:, 0]):
        raise InputError(
            f"The feature maps have the shapes {smaller_shapes.tolist()} for one image and "
            f"{larger_shapes.tolist()} for a larger one. Their layout must be channels-first: "
            "[B, C, h, w]."
        )


def _fit_axis(image_sizes: Sequence[int], cell_counts: np.ndarray) -> tuple[float, float, int]:
    """Return the stride, origin and growth period in pixels of one axis of a feature map.

    The origin assumes that the cells are centred in the smallest image that yields their count.
    """
    first, second = np.flatnonzero(np.diff(cell_counts) > 0)[:2] + 1
    period = image_sizes[second] - image_sizes[first]
    stride = period / (cell_counts[second] - cell_counts[first])
    return stride, (image_sizes[first] - 1 - stride * (cell_counts[first] - 1)) / 2, period


def _trace_origins(network: nn.Module, pixel_count: int, strides: np.ndarray) -> np.ndarray:
    """Return [layers, 2] origins from the cells to which a single NaN pixel propagates.

    The result is a mean over `pixel_count` pixels on the diagonal, rounded to half a pixel. It is
    also correct under asymmetric padding, and is NaN if the affected cells reach the map's border.
    """
    size = pixel_count * math.ceil(3 * _MAX_STRIDE / pixel_count)
    origin_sums, sample_counts = np.zeros((2, *strides.shape))
    for pixel in range((size - pixel_count) // 2, (size + pixel_count) // 2):
        image = _create_noise_image(size, size)
        image[..., pixel, pixel] = math.nan
        for layer, features in enumerate(validate_feature_maps(network(image), image)):
            is_nan = features[0].isnan().any(0)
            for axis, profile in enumerate([is_nan.any(1), is_nan.any(0)]):
                if len(cells := np.flatnonzero(profile)):
                    centre = math.nan if profile[0] or profile[-1] else (cells[0] + cells[-1]) / 2
                    origin_sums[layer, axis] += pixel - strides[layer, axis] * centre
                    sample_counts[layer, axis] += 1
        if np.isnan(origin_sums).all():
            break
    return np.rint(2 * origin_sums / np.where(sample_counts, sample_counts, math.nan)) / 2


def _compute_shapes(network: nn.Module, height: int, width: int) -> np.ndarray:
    """Return the [layers, 3] shapes (C, h, w) of the feature maps of an image of this size."""
    image = _create_noise_image(height, width)
    feature_maps = validate_feature_maps(network(image), image)
    return np.array([features.shape[1:] for features in feature_maps])


def _create_noise_image(height: int, width: int) -> Tensor:
    return torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0))
