"""The registry of detector classes, which loads a weight file by the `kind` in its header."""

from dataclasses import replace
from pathlib import Path

import torch

from predseg.detectors.base import ContourDetector, load_model
from predseg.detectors.bundled import DEFAULT_GRANULARITY, DEFAULT_MODEL, find_weights
from predseg.detectors.fast.granularity import has_granularity, validate_granularity
from predseg.errors import InputError
from predseg.io.weight_header import read_header
from predseg.model.params import parse_class_reference


def load_detector(
    model: str | Path = DEFAULT_MODEL,
    megapixels: float | None = None,
    device: str | torch.device = "cpu",
    network: str | None = None,
    layer: int | None = None,
    factor: str | None = None,
    granularity: float | None = None,
) -> ContourDetector:
    """Load a bundled contour detector, or one from a weight file.

    Parameters
    ----------
    model : str or Path
        `fast`, `best`, `pixel`, `linear`, `predseg1-layer0`, `predseg1-layer1` or
        `predseg1-multiscale`, or the path of a weight file from a workflow run or from
        `predseg train`. `best` downloads its backbone on first use.
    megapixels : float, optional
        The area to which larger images are downsampled for detection: at most 0.5 for `best`, and
        8 for the other models. The default is 0.1545 (481 × 321). `fast` and `best` then refine
        their contours at the full resolution.
    device : str or torch.device
        The device of the networks.
    network : str, optional
        The code of a custom network as `file.py:Class`. It is required for weights that were
        trained with one, because a weight file never causes an import.
    layer : int, optional
        The layer of one of the paper's models, or of a custom network. The default is the layer
        that the file was calibrated for, or 0 if it has no calibration. See `Detector.load`.
    factor : str, optional
        The code of a custom factor, like `network`.
    granularity : float, optional
        For `fast` and `best`: from 0, object outlines, to 1, every visible edge. The default is
        0.25.

    Returns
    -------
    detector : ContourDetector
        A `Detector` for the paper's models and for custom networks.

    Raises
    ------
    InputError
        If `model` cannot be found or read, or another argument is invalid for it.

    Examples
    --------
    >>> from skimage.data import coffee
    >>> load_detector("fast").contours(coffee()).shape
    (400, 600)
    """
    path = find_weights(model)
    options: dict[str, object] = {
        "network": network or None,
        "factor": factor or None,
        "layer": layer,
    }
    for name, value in options.items():
        if value is not None and read_header(path).get("kind") != "weights":
            raise InputError(
                f"The model {model} has a fixed architecture, so it takes no --{name} ({value})."
            )
    if granularity is not None:
        validate_granularity(granularity)
        if not has_granularity(read_header(path)):
            raise InputError(
                f"--granularity {granularity:g} needs fast or best, but the model is {model}."
            )
    options["granularity"] = granularity
    detector = load_model(path, import_detector_class, "a detector", device, megapixels, **options)
    return detector if megapixels is None else replace(detector, megapixels=megapixels)


def import_detector_class(kind: str | None) -> type[ContourDetector]:
    """Import and return the class that loads weight files of `kind`."""
    match kind:
        case "fast":
            from predseg.detectors.fast.detector import FastDetector

            return FastDetector
        case "best":
            from predseg.detectors.best.detector import BestDetector

            return BestDetector
        case _:
            from predseg.detectors.paper.detector import Detector

            return Detector


def list_model_inputs(
    model: str | Path,
    network: str | None = None,
    layer: int | None = None,
    factor: str | None = None,
    granularity: float | None = None,
) -> list[Path | str | int]:
    """Return what identifies a detector: its weight file, its custom code and its options."""
    inputs: list[Path | str | int] = [find_weights(model)]
    for reference in filter(None, [network, factor]):
        inputs += parse_class_reference(reference)
    if granularity not in (None, DEFAULT_GRANULARITY):
        inputs.append(f"granularity {granularity}")
    return inputs if layer is None else [*inputs, layer]
