"""The base class of contour detectors, and the loading logic that they share with TcNet."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from predseg.detectors.calibration import Calibration
from predseg.errors import InputError, wrap_read_errors
from predseg.io.images.conversion import ImageLike, load_rgb, validate_batch
from predseg.io.weight_header import read_header
from predseg.model.devices import full_precision, validate_device
from predseg.ops.resize import downsample_image


def full_precision_inference[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Decorate `function` to run without gradients, and in full precision even under autocast."""
    return torch.no_grad()(full_precision()(function))


class ContourDetector(ABC):
    """The base class of the detectors that `load_detector` returns.

    An image above `megapixels` is downsampled to that area, its working size. Contours and regions
    are computed there and then upsampled, so they always have the resolution of the input. `fast`
    and `best` also refine their contours at that resolution.

    Attributes
    ----------
    calibration : Calibration
        The mapping from edge strength to the range 0–1.
    megapixels : float
        The area of the working size.
    max_megapixels : float
        The upper limit of `megapixels` for this class.
    """

    calibration: Calibration
    megapixels: float
    max_megapixels: ClassVar[float] = 8

    def __post_init__(self) -> None:
        validate_megapixels(self.megapixels, self.max_megapixels)

    @abstractmethod
    def contours(self, image: ImageLike) -> np.ndarray:
        """Return the contour map of one image.

        Parameters
        ----------
        image : str, Path, PIL.Image.Image, ndarray or Tensor
            The path of a single-page image file, a Pillow image, an [H, W] or [H, W, C] array, or
            an [H, W] or [C, H, W] tensor.

        Returns
        -------
        contours : ndarray
            [H, W] float64 in 0–1, high on contours. The values are multiples of 1 / 65535, so a
            16-bit image stores them exactly.

        Raises
        ------
        InputError
            If `image` cannot be read, or is too small or too large for the model.
        """

    @full_precision_inference
    def regions(self, image: ImageLike) -> np.ndarray:
        """Return the region hierarchy of one image as an ultrametric contour map (UCM).

        Parameters
        ----------
        image : str, Path, PIL.Image.Image, ndarray or Tensor
            An image of H×W pixels, in any form that `contours` accepts.

        Returns
        -------
        ucm2 : ndarray
            [2H + 1, 2W + 1] in 0–1, in the `ucm2` layout of BSDS500: pixels have odd indices, and
            the elements between them are the levels at which their regions merge. `ucm_regions`
            thresholds it into a label image.
        """
        # Imported here to keep it out of the start-up time of `contours`.
        from predseg.spectral.hierarchy import compute_ucm

        rgb = load_rgb(image)
        return compute_ucm(self.calibration.apply(self.compute_strength(rgb)), rgb.shape[:2])

    @full_precision_inference
    def __call__(self, batch: Tensor) -> Tensor:
        """Return the contour maps of a batch of images.

        Parameters
        ----------
        batch : Tensor
            [B, 3, H, W] RGB in 0–1, of any floating-point dtype and on any device.

        Returns
        -------
        contours : Tensor
            [B, H, W] float32 in 0–1, on the device of `batch` and without gradient.
        """
        images = validate_batch(batch)
        return self._detect_batch(images).to(batch.device) if len(images) else images[:, 0]

    @abstractmethod
    def compute_strength(self, image: np.ndarray) -> np.ndarray:
        """Return the edge strength of an image before non-maximum suppression and calibration.

        Parameters
        ----------
        image : ndarray
            [H, W, 3] uint8 RGB.

        Returns
        -------
        strength : ndarray
            [h, w] non-negative values at the working size.
        """

    def downsample_to_working_size(self, image: np.ndarray) -> np.ndarray:
        """Return `image` ([H, W, 3] uint8), downsampled if its area exceeds `megapixels`."""
        return downsample_image(image, self.megapixels)

    def _detect_batch(self, images: Tensor) -> Tensor:
        """Return the [B, H, W] contours of validated `images`, processing one at a time."""
        uint8_images = ((255 * image).round().byte() for image in images)
        return torch.stack(
            [torch.from_numpy(self.contours(image)).float() for image in uint8_images]
        )


def load_model(
    path: Path,
    import_class: Callable[[str | None], Any],
    description: str,
    device: str | torch.device,
    megapixels: float | None = None,
    **options: object,
) -> Any:
    """Load the weight file `path` with the class that `import_class` returns for its `kind`.

    `import_class` imports only that class, as `fast` starts in half the time without the others.
    It must use import statements, because cache keys do not follow `importlib`. `megapixels` is
    validated before a backbone is downloaded. The `options` that are not None go to `load`.
    `description` names the expected content in error messages.
    """
    device = validate_device(device)
    model_class = import_class(read_header(path).get("kind"))
    validate_megapixels(megapixels, model_class.max_megapixels)
    with wrap_read_errors(path, description):
        given_options = {name: value for name, value in options.items() if value is not None}
        return model_class.load(path, device=device, **given_options)


def validate_megapixels(megapixels: float | None, max_megapixels: float) -> None:
    """Raise an `InputError` unless `megapixels` is None (the default) or in (0, max_megapixels]."""
    if megapixels is not None and not 0 < megapixels <= max_megapixels:
        raise InputError(
            f"megapixels is {megapixels}, but must be in the range 0–{max_megapixels} for this "
            "model, excluding 0."
        )
