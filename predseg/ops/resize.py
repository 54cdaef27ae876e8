"""Resizing of NumPy images, and the working resolution at which a detector processes an image."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from predseg.io.images.pixels import MAX_PIXELS


def resize_image(image: np.ndarray, shape: tuple[int, ...], method: Image.Resampling) -> np.ndarray:
    """Resize `image` to the height and width `shape[:2]`. At an equal size, return it uncopied."""
    if image.shape[:2] == shape[:2]:
        return image
    return np.array(Image.fromarray(image).resize((shape[1], shape[0]), method))


def downsample_image(image: np.ndarray, megapixels: float) -> np.ndarray:
    """Downsample `image` with a Lanczos filter if its area exceeds `megapixels`."""
    shape = compute_working_shape(image.shape[:2], megapixels)
    return resize_image(image, shape, Image.Resampling.LANCZOS)


def compute_working_shape(shape: Sequence[int], megapixels: float) -> tuple[int, int]:
    """Scale `shape` (height, width) down to an area of about `megapixels`, at its aspect ratio.

    The side lengths are rounded by integer arithmetic, so an exported graph gives the same result.
    """
    (height, width), area = shape, round(min(megapixels * 1e6, MAX_PIXELS))

    def scale_length(length: int, other_length: int) -> int:
        doubled_length = math.trunc((4 * area * length // other_length) ** 0.5)
        return min(max((doubled_length + 1) // 2, 1), length)

    return scale_length(height, width), scale_length(width, height)
