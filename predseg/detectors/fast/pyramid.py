"""Refinement of contours from the working size to the full resolution, on an image pyramid.

Each finer level repeats the detection. Where the image is sharp at that level, the result moves
the coarser contours onto the true edges, and adds detail. Where it is blurred, as in an upsampled
image or an unfocused background, the coarser contours are only interpolated.

A level's `maps` are [B, 5, h, w]: the log-odds, the logarithm of their sharpness, and the geometry
of their edges. The sharpness is the relative curvature of the maxima: upsampling by k divides it
by k².
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from predseg.detectors.fast.granularity import GranularitySettings
from predseg.detectors.fast.level import predict_log_odds
from predseg.model.networks.unet import UNet
from predseg.ops.filters_torch import (
    blur_gaussian,
    compute_gradient,
    compute_laplacian,
    compute_local_max,
)
from predseg.ops.nms_torch import compute_soft_nms_mask, estimate_edge_geometry
from predseg.ops.resize_torch import get_support, resample_window, resize_bicubic, resize_support
from predseg.ops.symbolic import may_differ, simplify_shape
from predseg.ops.tiles import Window, crop_window, map_tiles

# The focus rises from 0 to 1 between two ratios of the Laplacian's energy to the gradient's, which
# fall with the square of the width of a blur. Noise alone has a high ratio, so the image must also
# pass after a blur that removes the noise. A step edge has the ratios 8 and 0.5.
_RATIO_RANGES = (0.8, 1.5), (0.2, 0.33)
_DENOISING_SIGMA = 1  # pixels
_GRADIENT_ENERGY_FLOOR = (2 / 255) ** 2  # so that neither quantisation nor noise counts as sharp
_FOCUS_SIGMA = 2  # pixels of the working size
_FULL_LEVEL_RATIO = 1.25  # a level has less weight if it is closer than this to the previous one
_LOCALISATION_WEIGHT = 0.5
_MARGIN_POWER = 0.75  # of the sharpness; below 1, so that rounding errors stay small in NMS
_TILE_SIZE = 512  # pixels; small enough for the CPU's cache
_TILE_MARGIN = 12  # pixels that the local maximum, the blur and NMS need


def refine_contours(
    network: UNet, images: Tensor, log_odds: Tensor, settings: GranularitySettings
) -> Tensor:
    """Return the [B, H, W] contours of [B, 3, H, W] `images`, from their [B, 1, h, w] `log_odds`.

    (h, w) is the working size. There is one level between that and (H, W), unless they differ by
    at most a factor of 4.
    """
    shape, working_shape = images.shape[2:], log_odds.shape[2:]
    lengths = zip(shape, working_shape, strict=True)
    middle_shape = simplify_shape([max(short, (long - short) // 3) for long, short in lengths])
    geometry = estimate_edge_geometry(log_odds.exp())
    maps = torch.cat([log_odds, torch.zeros_like(log_odds), geometry], 1)
    if may_differ(middle_shape, working_shape):
        middle_images = resize_bicubic(images, middle_shape).clamp(0, 1)
        compute_maps = _prepare_level(network, middle_images, maps, working_shape, settings)
        maps = map_tiles(compute_maps, middle_shape, _TILE_SIZE, _TILE_MARGIN)
    if not may_differ(shape, working_shape):
        return _thin_edges(maps)
    compute_maps = _prepare_level(network, images, maps, working_shape, settings)
    return map_tiles(
        lambda window: _thin_edges(compute_maps(window)), shape, _TILE_SIZE, _TILE_MARGIN
    )


def _prepare_level(
    network: UNet,
    images: Tensor,
    coarse_maps: Tensor,
    working_shape: Sequence[int],
    settings: GranularitySettings,
) -> Callable[[Window], Tensor]:
    """Run `network` on a level's `images`, and return a function from a window to its maps."""
    size_ratio = coarse_maps.new_full([], images.shape[2]) / coarse_maps.shape[2]
    level_weight = ((size_ratio - 1) / (_FULL_LEVEL_RATIO - 1)).clamp(max=1)
    weights = level_weight * _estimate_focus(images, working_shape, settings.focus_gain)
    fine_log_odds = predict_log_odds(network, images, settings, weights)

    def compute_maps(window: Window) -> Tensor:
        coarse, log_sharpness, geometry = _split_maps(resample_window(coarse_maps, window))
        fine = crop_window(fine_log_odds, window)
        # This term is 0 on the fine edges and negative beside them, so it adds no contour.
        localisation = _LOCALISATION_WEIGHT * (fine - compute_local_max(fine))
        fused = (coarse + localisation).lerp(fine, settings.detail_weight)
        weight = resample_window(weights, window).clamp(0, 1)
        sharpness = weight + (1 - weight) * log_sharpness.exp() / size_ratio**2
        geometry = geometry.lerp(estimate_edge_geometry(fused.exp()), weight / sharpness)
        return torch.cat([coarse.lerp(fused, weight), sharpness.log(), geometry], 1)

    return compute_maps


def _estimate_focus(images: Tensor, shape: Sequence[int], gain: float) -> Tensor:
    """Return [B, 1, *shape] weights in 0–1, which are high where `images` have sharp edges."""

    def compute_energies(window: Window) -> Tensor:
        """Return the energies at the full resolution, downsampled to `window` of `shape`."""
        support = [span.expand(_TILE_MARGIN) for span in get_support(window, images.shape[2:])]
        red, green, blue = crop_window(images, support).split(1, 1)
        grey = 0.299 * red + 0.587 * green + 0.114 * blue
        versions = torch.cat([grey, blur_gaussian(grey, _DENOISING_SIGMA)], 1)
        dy, dx = compute_gradient(versions)
        energies = torch.cat([compute_laplacian(versions) ** 2, dy**2 + dx**2], 1)
        return resize_support(energies, support, window).relu()

    tile_size = _TILE_SIZE * shape[0] // images.shape[2] + 1
    energies = blur_gaussian(map_tiles(compute_energies, shape, tile_size), _FOCUS_SIGMA)
    ratios = gain * energies[:, :2] / (energies[:, 2:] + _GRADIENT_ENERGY_FLOOR)
    raw_focus, denoised_focus = (
        (ratio - low) / (high - low)
        for ratio, (low, high) in zip(ratios.split(1, 1), _RATIO_RANGES, strict=True)
    )
    return torch.minimum(raw_focus, denoised_focus).clamp(0, 1)


def _split_maps(maps: Tensor) -> tuple[Tensor, ...]:
    return maps.contiguous().split([1, 1, 3], 1)


def _thin_edges(maps: Tensor) -> Tensor:
    """Return the [B, h, w] contour probabilities of a level's `maps`, after soft NMS."""
    log_odds, log_sharpness, geometry = _split_maps(maps)
    margin_factor = (_MARGIN_POWER * log_sharpness[:, 0]).exp()
    mask = compute_soft_nms_mask(log_odds[:, 0].exp(), geometry, margin_factor)
    return log_odds[:, 0].sigmoid() * mask
