"""Loading a TcNet of any kind, and writing the files of `predseg ownership`."""

from pathlib import Path

import numpy as np
import torch

from predseg.detectors.base import load_model
from predseg.detectors.bundled import find_weights
from predseg.io.images.encode import write_jpeg, write_png
from predseg.ownership.overlay import draw_overlay, threshold_contours
from predseg.ownership.tcnet import TcNet

BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")
OVERLAY_SUFFIX, CODING_SUFFIX = ".ownership.jpg", ".ownership.png"

_FILE_DESCRIPTION = "an ownership model"  # for error messages


def load_tcnet(
    path: Path | str | None = None,
    device: str | torch.device = "cpu",
    megapixels: float | None = None,
) -> TcNet:
    """Load a border-ownership model.

    Parameters
    ----------
    path : str or Path, optional
        A weight file, or the name of a bundled model: "default" (used if omitted), "best" or
        "mixed". "best" downloads its DINOv2 backbone on first use.
    device : str or torch.device, optional
        The device on which the networks run.
    megapixels : float, optional
        The value that will be passed to `predict`. It is only validated here, so that a value
        above the model's limit fails before any download.

    Returns
    -------
    TcNet
        Its `predict(image)` returns `contours` (H, W), `side` (2, H, W) and `categories` (C, H, W).

    Examples
    --------
    >>> from skimage.data import coffee
    >>> load_tcnet().predict(coffee()).side.shape
    (2, 400, 600)
    """
    path = find_weights(path or "default", BUNDLED_WEIGHTS_DIRECTORY)
    return load_model(path, _import_tcnet_class, _FILE_DESCRIPTION, device, megapixels)


def read_tcnet(path: Path, device: torch.device | str, backbone: Path | None = None) -> TcNet:
    """Load the weight file `path`. For `best`, `backbone` is the directory of a local DINOv2."""
    return load_model(
        path, _import_tcnet_class, _FILE_DESCRIPTION, device, backbone_directory=backbone
    )


def _import_tcnet_class(kind: str | None) -> type[TcNet]:
    match kind:
        case "ownership-default":
            from predseg.ownership.natural_images.default import DefaultTcNet

            return DefaultTcNet
        case "ownership-best":
            from predseg.ownership.natural_images.best import BestTcNet

            return BestTcNet
        case _:
            from predseg.ownership.unet import UNetTcNet

            return UNetTcNet


def write_ownership(
    model: TcNet, image: np.ndarray, output_stem: Path, megapixels: float, threshold: float | None
) -> None:
    """Write the coding and the overlay of `image` to `output_stem` plus their suffixes.

    The coding's two channels are red and green. `threshold` applies to the overlay only, and None
    selects the model's.
    """
    prediction = model.predict(image, megapixels)
    red, green = np.rint(255 * prediction.coding).astype(np.uint8)
    write_png(Path(f"{output_stem}{CODING_SUFFIX}"), np.dstack([red, green, np.zeros_like(red)]))
    if threshold is None:
        threshold = model.threshold
    contours = threshold_contours(prediction.contours, threshold)
    overlay = draw_overlay(image, contours, prediction.side)
    write_jpeg(Path(f"{output_stem}{OVERLAY_SUFFIX}"), overlay)
