"""Training and calibrating a detector on custom images, for `predseg train`."""

import errno
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from predseg.data.image_sources import list_image_names, open_image_source
from predseg.data.params import CropsParams
from predseg.data.preprocessing import ImageCounts, decode_training_pages, write_crops
from predseg.detectors.bundled import find_weights
from predseg.detectors.calibration import ODDS_CALIBRATION
from predseg.detectors.paper.detector import Detector
from predseg.errors import InputError
from predseg.io.files import create_temporary_directory
from predseg.io.weight_header import read_header
from predseg.model.params import (
    Component,
    CustomClass,
    CustomCode,
    ModelParams,
    parse_class_reference,
)
from predseg.spectral.params import GlobalizeParams
from predseg.training.execution import ExecutionOptions
from predseg.training.params import TrainParams
from predseg.training.self_supervised import train_model
from predseg.training.validation import validate_custom_model

_MAX_CROPS = 20_000
_MAX_CROPS_PER_IMAGE = 200
_CALIBRATION_IMAGE_COUNT = 12
# The weight file of a model trained with the factor loss does not record these.
_POSITION_LOSS_DEFAULTS = {"negatives": 10, "repetitions": 2}
# Smaller patches than those of the bundled models, so that small images are usable too.
_PATCH_OVERRIDES = {network: {"batch": 8, "patch": 64} for network in ("pixel", "linear")}


def load_bundled_config(
    model: str, custom_classes: Mapping[Component, CustomClass], **overrides: object
) -> tuple[ModelParams, TrainParams]:
    """Return the model and training parameters of the bundled `model`, with `overrides` applied.

    Overrides that are None are ignored. `custom_classes` replace the built-in components.
    """
    header = read_header(find_weights(model))
    values = header["model"] | header["notes"]["train"] | _POSITION_LOSS_DEFAULTS
    values |= _PATCH_OVERRIDES.get(values["network"], {})
    values |= {name: value for name, value in overrides.items() if value is not None}
    for component, custom_class in custom_classes.items():
        values[component] = parse_class_reference(custom_class.path)[1]
        values[f"{component}_args"] = custom_class.args
    if "network" in custom_classes:
        values["architecture"] = None
    return (
        ModelParams(**{name: values[name] for name in ModelParams.model_fields if name in values}),
        TrainParams(**{name: values[name] for name in TrainParams.model_fields}),
    )


def list_training_files(source: Path, params: TrainParams) -> dict[str, Path]:
    """Return the files that `train_detector` reads from `source`, by their relative names."""
    if source.is_file():
        return {"": source}
    return {name: source / name for name in _select_images(source, params)}


def train_detector(
    source: Path,
    model_params: ModelParams,
    layer: int,
    train_params: TrainParams,
    device: str,
    thread_count: int,
    megapixels: float,
    custom_code: CustomCode,
) -> tuple[Detector, ImageCounts, np.ndarray]:
    """Train a model on the images in `source` (a directory or a zip file), and calibrate `layer`.

    Images above `megapixels` are downsampled. Return the detector, the counts of used and skipped
    images, and the [steps, layers] losses.
    """
    model_params.validate_patch_size(train_params.patch)
    if custom_code:
        layer_count = validate_custom_model(model_params, train_params, custom_code)
        if layer >= layer_count:
            raise InputError(
                f"{custom_code['network']} returns {layer_count} feature maps, numbered from 0, so "
                f"it has no layer {layer}."
            )
    image_names = _select_images(source, train_params)
    crops_per_image = min(_count_crops(train_params) // len(image_names), _MAX_CROPS_PER_IMAGE)
    crop_params = CropsParams(
        seed=train_params.seed,
        size=train_params.patch,
        per_photograph=crops_per_image,
        max_photographs=None,
    )
    with create_temporary_directory() as directory:
        crop_path = directory / "crops.h5"
        try:
            image_counts = write_crops(
                crop_path, source, image_names, crop_params, thread_count, megapixels
            )
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            megabytes = 3e-6 * len(image_names) * crops_per_image * train_params.patch**2
            raise InputError(
                f"Cannot write {megabytes:.0f} MB of crops to {directory.parent}: "
                f"{error.strerror}. Set TMPDIR to another directory."
            ) from error
        model, losses = train_model(
            model_params, train_params, crop_path, ExecutionOptions(device), custom_code
        )

    detector = Detector(model.copy_first_layers(layer + 1), GlobalizeParams(), ODDS_CALIBRATION)
    images = islice(_read_images(source, image_names, megapixels), _CALIBRATION_IMAGE_COUNT)
    return detector.calibrate(images), image_counts, losses


def _read_images(
    source: Path, image_names: Sequence[str], megapixels: float
) -> Iterator[np.ndarray]:
    """Yield the readable `image_names` of `source` for calibration, as [H, W, 3] uint8."""
    max_page_count = max(_CALIBRATION_IMAGE_COUNT // len(image_names), 1)
    with open_image_source(source) as read_file:
        for name in image_names:
            with suppress(InputError):  # `write_crops` has already reported unusable images
                yield from decode_training_pages(name, read_file(name), max_page_count, megapixels)


def _select_images(source: Path, params: TrainParams) -> list[str]:
    """Return the image names in `source` in a seeded random order, at most one for each crop."""
    if not (names := list_image_names(source)):
        raise InputError(f"{source} contains no images.")
    return np.random.default_rng(params.seed).permutation(names)[: _count_crops(params)].tolist()


def _count_crops(params: TrainParams) -> int:
    return min(params.steps * params.batch, _MAX_CROPS)
