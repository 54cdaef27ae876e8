"""Overlays of contours and regions on an image.

The image is converted to greyscale first, so that an overlay is visible whatever its colours.
"""

import numpy as np
import scipy
from PIL import Image

from predseg.ops.labels import find_label_boundaries

_CONTOUR_COLOUR = 255, 235, 0
_HUE_STEP = 0.618034  # the golden ratio, which gives consecutive labels distant hues


def draw_grey_background(image: np.ndarray, min_grey: int, max_grey: int) -> Image.Image:
    """Return uint8 `image` as grey RGB, with 0–255 mapped linearly to `min_grey`–`max_grey`."""
    lookup_table = np.linspace(min_grey, max_grey, 256).round().astype(int).tolist()
    return Image.fromarray(image).convert("L").point(lookup_table).convert("RGB")


def draw_contour_overlay(image: np.ndarray, contours: np.ndarray) -> Image.Image:
    """Draw [H, W] `contours` in yellow on a darkened `image`.

    Their opacity rises linearly from 0 at a strength of 0.25 to 1 at a strength of 0.5.
    """
    overlay, opacity = draw_grey_background(image, 15, 150), np.zeros(contours.shape, np.uint8)
    is_visible = contours > 0.25
    opacity[is_visible] = 255 * (4 * contours[is_visible] - 1).clip(max=1)
    overlay.paste(_CONTOUR_COLOUR, mask=_dilate_lines(opacity))
    return overlay


def draw_region_overlay(image: np.ndarray, labels: np.ndarray) -> Image.Image:
    """Draw each region of [H, W] `labels` on `image` in a distinct colour with a black outline."""
    hues = np.arange(int(labels.max()) + 1) * _HUE_STEP % 1 * 255
    hsv = np.stack(np.broadcast_arrays(hues, 200, 255), 1).astype(np.uint8)
    palette = np.asarray(Image.frombytes("HSV", (len(hsv), 1), hsv.tobytes()).convert("RGB"))[0]
    background = draw_grey_background(image, 0, 255)
    overlay = Image.blend(background, Image.fromarray(palette[labels]), 0.45)
    overlay.paste((0, 0, 0), mask=_dilate_lines(find_label_boundaries(labels) * np.uint8(255)))
    return overlay


def _dilate_lines(opacity: np.ndarray) -> Image.Image:
    """Dilate in proportion to the image size, so that lines stay visible in a zoomed-out view."""
    return Image.fromarray(scipy.ndimage.maximum_filter(opacity, 1 + max(opacity.shape) // 700))
