"""Conversion between the input types of the Python API: paths, Pillow images, arrays, tensors."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from predseg.errors import InputError, wrap_read_errors
from predseg.io.images.decode import convert_to_rgb, decode_pillow_image, read_rgb
from predseg.io.images.pixels import MAX_PIXELS, TOO_LARGE_MESSAGE

ImageLike = str | Path | Image.Image | np.ndarray | Tensor

_RANGE_TOLERANCE = 0.01  # for rounding errors outside [0, 1]


def load_rgb(image: ImageLike) -> np.ndarray:
    """Return `image` as [H, W, 3] uint8.

    `image` is a path, a Pillow image, an [H, W] or [H, W, C] array, or an [H, W] or [C, H, W]
    tensor.
    """
    if isinstance(image, str | Path):
        return read_rgb(image)
    if isinstance(image, Image.Image):
        with wrap_read_errors("The argument `image`", "an image"):
            image = decode_pillow_image(image)
    if isinstance(image, Tensor):
        if image.is_floating_point() and image.itemsize < 4:
            image = image.float()  # NumPy has no bfloat16
        image = (image.movedim(0, -1) if image.ndim == 3 else image).numpy(force=True)
    page = np.atleast_3d(image)
    if np.ndim(image) not in (2, 3) or page.size == 0 or page.shape[2] > 4:
        raise InputError(
            "`image` must be a non-empty [H, W, C] array or [C, H, W] tensor with 1 to 4 channels, "
            f"but its shape in [H, W, C] order is {np.shape(image)}."
        )
    return convert_to_rgb(page, "The argument `image`")


def convert_to_batch(image: np.ndarray, device: torch.device) -> Tensor:
    """Convert `image` ([H, W, 3] uint8) to [1, 3, H, W] float32 in [0, 1] on `device`."""
    return torch.from_numpy(image.astype(np.float32)).to(device).div_(255).permute(2, 0, 1)[None]


def view_as_batch(image: np.ndarray, device: torch.device) -> Tensor:
    """Return `image` ([H, W, 3] uint8) as [1, 3, H, W] uint8 on `device`, uncopied if possible."""
    pixels = torch.from_numpy(np.require(image, requirements=["C", "W"]))
    return pixels.to(device).permute(2, 0, 1)[None]


def validate_batch(batch: Tensor) -> Tensor:
    """Return `batch` as detached [B, 3, H, W] float32 in [0, 1], or raise `InputError`."""
    is_float = isinstance(batch, Tensor) and batch.is_floating_point()
    if not (is_float and batch.ndim == 4 and batch.shape[1] == 3 and min(batch.shape[2:])):
        actual = f"{list(batch.shape)} {batch.dtype}" if isinstance(batch, Tensor) else type(batch)
        raise InputError(
            f"The batch must be a float [B, 3, H, W] tensor, but is {actual}. "
            "For a single image, call `contours`."
        )
    if batch.shape[2:].numel() > MAX_PIXELS:
        raise InputError(f"The batch is {list(batch.shape)}: {TOO_LARGE_MESSAGE} per image.")
    minimum, maximum = map(float, batch.detach().aminmax()) if len(batch) else (0, 1)
    if not -_RANGE_TOLERANCE <= minimum <= maximum <= 1 + _RANGE_TOLERANCE:
        raise InputError(
            "The batch must have values in [0, 1], "
            f"but its range runs from {minimum:g} to {maximum:g}."
        )
    return batch.detach().float().clamp(0, 1)
