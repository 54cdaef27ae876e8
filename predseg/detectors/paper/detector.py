"""The detector of the paper's models: connectivity from a switched field, then globalization."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from predseg.data.image_sources import get_sample_directory
from predseg.detectors.base import ContourDetector, full_precision_inference
from predseg.detectors.bundled import WORKING_MEGAPIXELS
from predseg.detectors.calibration import (
    ODDS_CALIBRATION,
    Calibration,
    fit_calibration,
    quantise_to_16_bits,
)
from predseg.detectors.params import CalibrateParams
from predseg.errors import InputError
from predseg.io.images.conversion import ImageLike, load_rgb
from predseg.io.migrations import migrate_globalize_params
from predseg.model.field import SwitchedField
from predseg.model.model import Model
from predseg.model.weights import load_weights, save_weights
from predseg.ops.filters import EdgeResponse
from predseg.ops.resize import downsample_image, resize_image
from predseg.ops.tracing import upsample_contours
from predseg.spectral.connectivity import Connectivity
from predseg.spectral.extraction import extract_connectivity, extract_features
from predseg.spectral.globalization import compute_global_edges, postprocess_edges
from predseg.spectral.multiscale import compute_multiscale_edges
from predseg.spectral.params import GlobalizeParams, MultiscaleParams

_SAMPLE_NAMES = "astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"


@dataclass(frozen=True)
class Detector(ContourDetector):
    """A contour detector that globalizes the connectivity of a model's last layer.

    It adds `features`, `field` and `connectivity` to the methods of `ContourDetector`.

    Parameters
    ----------
    model : Model
        A network with a switched field for each layer, as `load_weights` returns it.
    params : GlobalizeParams
        The settings of globalization and non-maximum suppression.
    calibration : Calibration
        The mapping from edge strength to the range 0–1.
    megapixels : float
        The area to which `contours` and `regions` downsample larger images; at most 8.
    multiscale : MultiscaleParams, optional
        If given, the contours of several scales are fused, and reweighted by their hierarchy.
    """

    model: Model
    params: GlobalizeParams
    calibration: Calibration
    megapixels: float = WORKING_MEGAPIXELS
    multiscale: MultiscaleParams | None = None

    @classmethod
    def load(
        cls,
        path: Path | str,
        megapixels: float = WORKING_MEGAPIXELS,
        device: torch.device | str = "cpu",
        network: str | None = None,
        layer: int | None = None,
        factor: str | None = None,
    ) -> Detector:
        """Load a detector from a weight file.

        If the file has no calibration for `layer`, it is fitted to four of scikit-image's samples.
        A file without any calibration also takes the default `GlobalizeParams`.

        Parameters
        ----------
        path : Path or str
            A file from a run's results, `snakemake model`, `predseg train` or `save`.
        megapixels : float
            The area to which larger images are downsampled.
        device : torch.device or str
            The device of the network and the field.
        network, factor : str, optional
            `file.py:Class`, if the model has a custom network or factor.
        layer : int, optional
            The index of the layer. The default is the calibrated one, or 0 if there is none.

        Returns
        -------
        detector : Detector
        """
        model, metadata = load_weights(path, network, factor)
        last_layer, is_calibrated = len(model.fields) - 1, "calibration" in metadata
        if layer is None:
            layer = last_layer if is_calibrated else 0
        if not 0 <= layer <= last_layer:
            raise InputError(
                f"layer is {layer}, but must be between 0 and {last_layer} for {path}."
            )
        params = GlobalizeParams()
        multiscale = (
            MultiscaleParams(**metadata["multiscale"]) if "multiscale" in metadata else None
        )
        if is_calibrated:
            params = GlobalizeParams(**migrate_globalize_params(metadata["globalize"]))
            if layer == last_layer:
                calibration = Calibration(**metadata["calibration"])
                return cls(model.to(device), params, calibration, megapixels, multiscale)
        model = model.copy_first_layers(layer + 1).to(device)
        detector = cls(model, params, ODDS_CALIBRATION, megapixels, multiscale)
        return detector.calibrate(read_sample_images())

    @full_precision_inference
    def calibrate(
        self, images: Iterable[np.ndarray], params: CalibrateParams | None = None
    ) -> Detector:
        """Return a copy whose calibration is fitted to images, without annotations.

        Parameters
        ----------
        images : iterable of ndarray
            [H, W, 3] uint8 images. They are not resized.
        params : CalibrateParams, optional
            The quantile and the curve.

        Returns
        -------
        detector : Detector
        """
        contours = map(self.thin_edges, map(self.compute_edge_response, images))
        return replace(self, calibration=fit_calibration(contours, params or CalibrateParams()))

    def save(self, path: Path | str, metadata: dict[str, Any]) -> None:
        """Write the model, `params` and `calibration` to a weight file that `load` reads.

        Parameters
        ----------
        path : Path or str
            The safetensors file to write.
        metadata : dict
            Additional JSON-serialisable entries for the `notes` in the file's header.
        """
        settings = {
            "globalize": self.params.model_dump(),
            "calibration": self.calibration._asdict(),
        }
        if self.multiscale:
            settings["multiscale"] = self.multiscale.model_dump()
        save_weights(path, self.model, metadata | settings)

    @property
    def field(self) -> SwitchedField:
        """The switched field of the last layer."""
        return self.model.fields[-1]  # type: ignore[return-value]

    def features(self, image: ImageLike) -> np.ndarray:
        """Return the feature map of the last layer, without resizing the image.

        Parameters
        ----------
        image : str, Path, PIL.Image.Image, ndarray or Tensor
            An image in any form that `contours` accepts.

        Returns
        -------
        features : ndarray
            [C, h, w] float32 normalised features, for a grid of h×w cells.
        """
        return extract_features(self.model, load_rgb(image), self._last_layer)

    def connectivity(self, image: ImageLike) -> Connectivity:
        """Return the connectivity of the last layer, without resizing the image.

        Parameters
        ----------
        image : str, Path, PIL.Image.Image, ndarray or Tensor
            An image in any form that `contours` accepts.

        Returns
        -------
        connectivity : Connectivity
            Its `log_odds` are [offsets, h, w]: the log-odds that each cell is connected to the cell
            at each of its `offsets`.
        """
        return extract_connectivity(self.model, load_rgb(image), self._last_layer)

    @full_precision_inference
    def contours(self, image: ImageLike) -> np.ndarray:
        """Return the [H, W] contour map of `image` in 0–1; see `ContourDetector.contours`."""
        rgb = load_rgb(image)
        shape = rgb.shape[:2]
        response = self.compute_edge_response(self.downsample_to_working_size(rgb))
        contours = self.calibration.apply(self.thin_edges(response))
        if self.params.suppress:
            contours = upsample_contours(contours, response.strength, shape)
        else:
            contours = resize_image(contours.astype(np.float32), shape, Image.Resampling.BILINEAR)
        return quantise_to_16_bits(contours)

    def compute_strength(self, image: np.ndarray) -> np.ndarray:
        """Return the [h, w] edge strength of `image` ([H, W, 3] uint8) at the working size."""
        return self.compute_edge_response(self.downsample_to_working_size(image)).strength

    def compute_edge_response(self, image: np.ndarray) -> EdgeResponse:
        """Return the edge strength and orientation of `image` ([H, W, 3] uint8), unresized."""
        device = next(self.model.parameters()).device
        # Only the CPU and CUDA implement the sparse products that the eigensolver needs.
        solver_device = str(device) if device.type == "cuda" else "cpu"
        extract = partial(extract_connectivity, self.model, layer=self._last_layer)
        if self.multiscale:
            return compute_multiscale_edges(
                extract, image, self.params, self.multiscale, solver_device
            )
        return compute_global_edges(extract(image), self.params, solver_device)

    def thin_edges(self, response: EdgeResponse) -> np.ndarray:
        """Return the uncalibrated [H, W] contours of `response`, after NMS if `params.suppress`."""
        return postprocess_edges(response, self.params)

    @property
    def _last_layer(self) -> int:
        return len(self.model.fields) - 1


def read_sample_images() -> list[np.ndarray]:
    """Return four of scikit-image's natural images, as [H, W, 3] uint8 at the working size."""
    images = (load_rgb(get_sample_directory() / name) for name in _SAMPLE_NAMES)
    return [downsample_image(image, WORKING_MEGAPIXELS) for image in images]
