"""Extraction of one image's connectivity and features, on the model's device."""

import numpy as np
import torch
from torch import Tensor

from predseg.errors import InputError
from predseg.model.model import Model
from predseg.model.neighbourhood import get_offsets
from predseg.ops.filters import PerAxis
from predseg.spectral.connectivity import Connectivity

_MIN_SIDE_LENGTH = 3  # pixels; the kernel size of Predseg1's first convolution


@torch.no_grad()
def extract_connectivity(model: Model, image: np.ndarray, layer: int = 0) -> Connectivity:
    """Compute the connectivity of an image at one layer of a model, without resizing the image.

    Parameters
    ----------
    model : Model
        A model from `load_weights`. It is set to evaluation mode and runs on its current device.
    image : ndarray of uint8, shape (H, W, 3)
        An RGB image, such as the result of `read_rgb`.
    layer : int, default 0
        The index of the layer.

    Returns
    -------
    connectivity : Connectivity
        Its `log_odds` have shape (K, h, w), where K is half the model's number of neighbours and
        (h, w) is the size of the layer's feature map.

    Raises
    ------
    InputError
        If `image` has another dtype or shape, or a side of less than 3 pixels.
    """
    geometry = model.layers[layer]
    return Connectivity(
        log_odds=model.eval()(_convert_to_batch(image, model), layer)[0].cpu().numpy(),
        offsets=get_offsets(model.params.neighbours),
        stride=_simplify_per_axis(geometry.stride),
        origin=_simplify_per_axis(geometry.origin),
        image_shape=image.shape[:2],
    )


@torch.no_grad()
def extract_features(model: Model, image: np.ndarray, layer: int = 0) -> np.ndarray:
    """Return the normalised [C, h, w] features of `image` ([H, W, 3] uint8) at `layer`."""
    return model.eval().extract_features(_convert_to_batch(image, model))[layer][0].cpu().numpy()


def _simplify_per_axis(pair: tuple[float, float]) -> PerAxis:
    """Convert integral values to `int`, and return a scalar if both values are equal."""
    y, x = (int(value) if value == int(value) else value for value in pair)
    return y if y == x else (y, x)


def _convert_to_batch(image: np.ndarray, model: Model) -> Tensor:
    """Validate `image`, and return it as a [1, 3, H, W] tensor in 0–1 on the device of `model`."""
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise InputError(f"image must be [H, W, 3] uint8, got {image.shape} {image.dtype}.")
    height, width = image.shape[:2]
    if min(height, width) < _MIN_SIDE_LENGTH:
        raise InputError(
            f"Image size {height}x{width} is too small: the minimum side length is "
            f"{_MIN_SIDE_LENGTH} pixels."
        )
    channels_first = torch.from_numpy(image.transpose(2, 0, 1).copy())
    return channels_first[None].to(next(model.parameters()).device) / 255
