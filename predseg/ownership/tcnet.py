"""The interface of every TcNet model, and its prediction."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

from predseg.detectors.base import full_precision_inference, validate_megapixels
from predseg.detectors.bundled import WORKING_MEGAPIXELS
from predseg.errors import InputError
from predseg.io.images.conversion import ImageLike, load_rgb
from predseg.ops.resize import downsample_image, resize_image
from predseg.ops.tracing import upsample_contours
from predseg.ownership.coding import encode_side

_MIN_SIDE_LENGTH = 2  # pixels


class Ownership(NamedTuple):
    """The result of `TcNet.predict`, at the size of the input image.

    Attributes
    ----------
    contours : (H, W) ndarray of float
        Thinned contour strength in [0, 1].
    side : (2, H, W) ndarray of float
        The (dy, dx) unit vector towards the owner, that is, the nearer side of the contour.
    categories : (C, H, W) ndarray of float
        For each of the model's `categories`, `contours` times the probability that the owner
        belongs to that category.
    """

    contours: np.ndarray
    side: np.ndarray
    categories: np.ndarray

    @property
    def coding(self) -> np.ndarray:
        """The (2, H, W) two-channel coding: `contours`, split by the side of their owner.

        The first channel contains the contours whose owner is below or to the left.
        """
        return encode_side(self.side) * self.contours


class OwnershipMaps(NamedTuple):
    """A model's output at the working resolution, before it is upsampled."""

    contours: np.ndarray  # [h, w]: edge strength after NMS
    strength: np.ndarray  # [h, w]: edge strength before NMS
    side: np.ndarray  # [2, h, w]: (dy, dx) unit vector towards the owner
    categories: np.ndarray  # [C, h, w]: probability of each category


@dataclass(frozen=True, kw_only=True)
class TcNet(ABC):
    """A model that predicts contours, their owners and the owners' categories.

    Attributes
    ----------
    categories : list of str
        The names of the channels of `Ownership.categories`.
    threshold : float
        The contour strength above which overlays draw a contour. Training selects it on the
        validation images.
    max_megapixels : float
        The largest `megapixels` that `predict` accepts.
    """

    categories: list[str]
    threshold: float = 0.5

    max_megapixels: ClassVar[float] = 8

    @abstractmethod
    def compute_maps(self, image: np.ndarray) -> OwnershipMaps:
        """Return the maps of `image` ([h, w, 3] uint8) without resizing."""

    @full_precision_inference
    def predict(self, image: ImageLike, megapixels: float = WORKING_MEGAPIXELS) -> Ownership:
        """Predict the contours of `image`, and the owner of each.

        Parameters
        ----------
        image : path, PIL image, ndarray or tensor
            A greyscale or colour image of H x W pixels, in any form that a contour detector takes.
        megapixels : float, optional
            The working resolution, at most `max_megapixels`. A larger image is downsampled to it,
            and the result is upsampled to H x W.

        Returns
        -------
        Ownership
            The arrays `contours` (H, W), `side` (2, H, W) and `categories` (C, H, W).
        """
        validate_megapixels(megapixels, self.max_megapixels)
        rgb = load_rgb(image)
        working_image = downsample_image(rgb, megapixels)
        height, width = working_image.shape[:2]
        if min(height, width) < _MIN_SIDE_LENGTH:
            raise InputError(
                f"Image size {rgb.shape[0]}x{rgb.shape[1]} is too small: it is {height}x{width} at "
                f"megapixels={megapixels}, and each side requires {_MIN_SIDE_LENGTH} pixels."
            )
        maps = self.compute_maps(working_image)
        contours = upsample_contours(maps.contours, maps.strength, rgb.shape[:2])
        dy, dx, *probabilities = (
            resize_image(channel, rgb.shape, Image.Resampling.NEAREST)
            for channel in (*maps.side, *maps.categories)
        )
        # Unlike np.stack, reshape accepts a model without categories.
        categories = np.reshape(probabilities, (len(probabilities), *contours.shape)) * contours
        return Ownership(contours, np.stack([dy, dx]), categories)
