"""The ownership overlay: a black line on each contour, and a coloured glow on its owner's side."""

import numpy as np
from PIL import Image
from scipy import ndimage

from predseg.ops.overlays import draw_grey_background
from predseg.ownership.coding import compute_channel_margin

CHANNEL_COLOURS = (255, 120, 0), (0, 170, 255)  # RGB for the coding's channels 1 and 2
# Smaller images are upsampled to about this longer side, so that a glow fits inside thin objects.
_REFERENCE_LENGTH = 900
_GLOW_SIGMA = 5  # pixels, at the reference length
_MIN_COMPONENT_LENGTH = 0.007  # at strength 1, as a fraction of the image's longer side


def threshold_contours(strength: np.ndarray, threshold: float) -> np.ndarray:
    """Return the mask `strength > threshold` ([H, W]) without its small connected components.

    A component's size is its summed excess over `threshold`, so weak components must be longer.
    """
    mask = strength > threshold
    component_labels = ndimage.label(mask, np.ones((3, 3)))[0][mask]
    excess = np.bincount(component_labels, strength[mask] - threshold)
    min_excess = _MIN_COMPONENT_LENGTH * max(strength.shape) * (1 - threshold)
    mask[mask] = excess[component_labels] >= min_excess
    return mask


def draw_overlay(image: np.ndarray, contours: np.ndarray, side: np.ndarray) -> Image.Image:
    """Draw `contours` ([H, W] bool) and `side` ([2, H, W]) on a light grey copy of `image`.

    The glow's colour shows the coding's channel. A small image is upsampled by an integer factor.
    """
    zoom = max(round(_REFERENCE_LENGTH / max(contours.shape)), 1)
    size = contours.shape[1] * zoom, contours.shape[0] * zoom
    overlay = draw_grey_background(image, 112, 240).resize(size, Image.Resampling.BICUBIC)
    glow = _draw_glow(contours, side).resize(size, Image.Resampling.BILINEAR)
    overlay.paste(glow, mask=glow)
    line_width = max(round(1.5 * max(contours.shape) / _REFERENCE_LENGTH), 1)
    lines = ndimage.maximum_filter(contours, line_width)
    line_alpha = Image.fromarray(lines * np.uint8(255)).resize(size, Image.Resampling.BICUBIC)
    overlay.paste((0, 0, 0), mask=line_alpha.point(lambda alpha: min(alpha * 3 // 2, 255)))
    return overlay


def _draw_glow(contours: np.ndarray, side: np.ndarray) -> Image.Image:
    """Return an RGBA image whose opacity is the negative divergence of the blurred side vectors.

    The glow is smooth, so it is computed at half the reference length.
    """
    scale = _REFERENCE_LENGTH / 2 / max(contours.shape)
    y, x = np.nonzero(contours)
    grid_indices = tuple(((coordinate + 0.5) * scale).astype(int) for coordinate in (y, x))
    grid_shape = np.ceil(np.multiply(contours.shape, scale)).astype(int)
    sigma = max(_GLOW_SIGMA / 2, scale)

    def splat_values(values: np.ndarray, derivative: tuple[int, int] = (0, 0)) -> np.ndarray:
        grid = np.zeros(grid_shape, np.float32)
        np.add.at(grid, grid_indices, values * scale)
        return ndimage.gaussian_filter(grid, sigma, derivative, truncate=3)

    dy, dx = side[:, y, x]
    opacity = -7 * sigma**2 * (splat_values(dy, (1, 0)) + splat_values(dx, (0, 1)))
    is_first_channel = splat_values(compute_channel_margin(dy, dx)) > 0
    colours = np.where(is_first_channel[..., None], *CHANNEL_COLOURS)
    return Image.fromarray(np.dstack([colours, 235 * opacity.clip(0, 1)]).astype(np.uint8))
