"""Contour log-odds at one resolution, from the network and the local contrast."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.detectors.fast.granularity import GranularitySettings
from predseg.model.contour_heads import compute_contour_log_odds
from predseg.model.networks.unet import UNet
from predseg.ops.filters_torch import blur_gaussian, compute_gradient, compute_laplacian
from predseg.ops.resize_torch import get_support, resample_window, resize_support
from predseg.ops.symbolic import simplify_shape
from predseg.ops.tiles import Window, crop_window, map_tiles

_NETWORK_TILE_SIZE = 896  # pixels of the network's input, without its receptive field
_CONTRAST_SIGMA, _SURROUND_SIGMA = 1, 4  # pixels
_FILTER_MARGIN = 3 * (_CONTRAST_SIGMA + _SURROUND_SIGMA) + 1
# The edge energy is in squared units of 0–1 per pixel. At the reference, the log-odds are 0.
_ENERGY_FLOOR, _REFERENCE_ENERGY = 0.003**2, 0.06**2
_CONTRAST_WEIGHT = 0.6  # in the geometric mean with the network's odds
_SURROUND_POWER = 0.4  # of the surround's mean energy, which divides a pixel's


def predict_averaged_log_odds(
    network: UNet, images: Tensor, settings: GranularitySettings
) -> Tensor:
    """Return the [B, 1, H, W] contour log-odds of [B, 3, H, W] `images`, from both passes."""
    shape = images.shape[2:]
    # The rotation makes the errors of the second pass less like those of the first.
    predict_coarse = partial(_predict_logits, network, images.flip(2, 3), settings.coarse_scale)
    coarse_logits = map_tiles(predict_coarse, shape, _get_tile_size(settings)).flip(2, 3)

    def predict_window(window: Window) -> Tensor:
        fine_logits = _predict_logits(network, images, settings.fine_scale, window)
        logits = crop_window(coarse_logits, window).lerp(fine_logits, settings.fine_weight)
        return _compute_log_odds(crop_window(images, window), logits, settings)

    return map_tiles(predict_window, shape, _get_tile_size(settings), _FILTER_MARGIN)


def predict_log_odds(
    network: UNet, images: Tensor, settings: GranularitySettings, weights: Tensor
) -> Tensor:
    """Return the [B, 1, H, W] contour log-odds of [B, 3, H, W] `images`, from the first pass.

    `weights` ([B, 1, h, w], at any resolution) are those that the caller gives the result. A tile
    is left 0 if they are 0 in and around it.
    """

    def predict_window(window: Window) -> Tensor:
        crops = crop_window(images, window)
        if _is_unused(window, weights):
            return torch.zeros_like(crops[:, :1])
        logits = _predict_logits(network, images, settings.fine_scale, window, weights.sum() > 0)
        return _compute_log_odds(crops, logits, settings)

    return map_tiles(predict_window, images.shape[2:], _get_tile_size(settings), _FILTER_MARGIN)


def _get_tile_size(settings: GranularitySettings) -> int:
    return int(_NETWORK_TILE_SIZE / settings.fine_scale)


def _predict_logits(
    network: UNet, images: Tensor, scale: float, window: Window, is_needed: Tensor | bool = True
) -> Tensor:
    """Return the [B, heads, h, w] logits in `window`, of `images` seen at the factor `scale`.

    The network's input includes its receptive field and starts at a multiple of its total stride,
    so the result does not depend on the tiling. For `is_needed`, see `simplify_shape`.
    """
    percentage = round(100 * scale)
    scaled_shape = [(length * percentage + 50) // 100 for length in images.shape[2:]]
    support = [
        span.expand(network.receptive_radius, network.total_stride)
        for span in get_support(window, simplify_shape(scaled_shape, is_needed))
    ]
    logits = torch.cat(network(resample_window(images, support).clamp(0, 1)), 1)
    return resize_support(logits, support, window)


def _compute_log_odds(images: Tensor, logits: Tensor, settings: GranularitySettings) -> Tensor:
    log_odds = compute_contour_log_odds(*logits.contiguous().split(1, 1))
    if not settings.contrast_gain:
        return log_odds
    contrast = _compute_log_contrast(images.contiguous())
    # This is the logarithm of a sum of odds, which adds weak edges but hardly changes strong ones.
    # OpenCV would mistake the direct form, with Exp, Add and Log, for a softplus.
    log_ratio = _CONTRAST_WEIGHT * (contrast - log_odds) + math.log(settings.contrast_gain)
    return log_odds + F.softplus(log_ratio)


def _is_unused(window: Window, weights: Tensor) -> bool:
    """Return whether `weights` are 0 throughout `window`. An exported graph cannot branch on it."""
    support = get_support(window, weights.shape[2:])
    return not (torch.compiler.is_exporting() or crop_window(weights, support).any())


def _compute_log_contrast(images: Tensor) -> Tensor:
    """Return the [B, 1, H, W] logarithm of the edge amplitude, relative to its surround.

    The gradient alone has a maximum on each side of a thin line. With the Laplacian there is one.
    """
    blurred = blur_gaussian(images, _CONTRAST_SIGMA)
    dy, dx = compute_gradient(blurred)
    energy = (dy**2 + dx**2 + compute_laplacian(blurred) ** 2).mean(1, keepdim=True)
    energy = (energy + _ENERGY_FLOOR) / _REFERENCE_ENERGY
    return (energy.log() - _SURROUND_POWER * blur_gaussian(energy, _SURROUND_SIGMA).log()) / 2
