"""Example predictions for the figures of a report.

An example is a numbered directory with `image.jpg` and one 8-bit PNG for each map.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from predseg.data.image_sources import get_sample_directory
from predseg.detectors.base import ContourDetector
from predseg.detectors.bundled import WORKING_MEGAPIXELS
from predseg.detectors.registry import load_detector
from predseg.errors import InputError, PredsegError, warn
from predseg.io.images.batch import find_images
from predseg.io.images.decode import read_rgb
from predseg.io.weight_header import read_header
from predseg.model.params import CLASS_KEYS
from predseg.ops.resize import downsample_image
from predseg.scoring.benchmark import score_maps
from predseg.scoring.ground_truth import read_boundaries
from predseg.scoring.pairing import find_ground_truth_files
from predseg.scoring.statistics import compute_distance_profile

_SAMPLE_NAMES = ("coffee.png", "rocket.jpg", "motorcycle_left.png")  # all are redistributable
_MAX_EXAMPLE_COUNT = 8


def write_benchmark_examples(
    output_directory: Path,
    detectors: Mapping[str, ContourDetector],
    benchmark_images: Mapping[str, Path],
    ground_truth_path: Path,
) -> dict[str, list[float]]:
    """Write examples, and return each detector's distance profile on `benchmark_images`.

    In `output_directory`, `private/` gets the first benchmark images, which may not be
    redistributed, with their mean annotation. `examples/` gets the sample images.
    """
    ground_truth_files = find_ground_truth_files(ground_truth_path)
    images = [read_rgb(path) for path in benchmark_images.values()]
    annotations = [read_boundaries(ground_truth_files[name]) for name in benchmark_images]
    contours = {
        model: list(map(detector.contours, images)) for model, detector in detectors.items()
    }
    for index in range(min(len(images), len(_SAMPLE_NAMES))):
        maps = {model: contours[model][index] for model in detectors}
        maps["annotators"] = np.mean(annotations[index], 0)
        _write_example(output_directory / f"private/{index}", images[index], maps)

    # The detectors were calibrated at the size of the benchmark's images.
    landscape_size = max(images[0].shape[:2]), min(images[0].shape[:2])
    write_sample_examples(output_directory / "examples", detectors, landscape_size)

    return {model: _compute_ods_profile(maps, annotations) for model, maps in contours.items()}


def write_sample_examples(
    output_directory: Path,
    detectors: Mapping[str, ContourDetector],
    size: tuple[int, int],
    regions_model: str = "",
) -> None:
    """Write examples of the sample images, cropped and resized to `size` (width, height).

    If `regions_model` names one of `detectors`, its region hierarchy is written too.
    """
    samples = (Image.fromarray(read_rgb(get_sample_directory() / name)) for name in _SAMPLE_NAMES)
    images = [np.asarray(ImageOps.fit(sample, size)) for sample in samples]
    _write_predictions(output_directory, images, detectors, regions_model)


def write_custom_examples(
    output_directory: Path,
    source_directories: Mapping[str, Path],
    image_paths: Sequence[Path],
    custom_code: Mapping[str, Sequence[str]],
) -> dict[str, Path]:
    """Write examples of `image_paths` (files or directories) with the weights of a finished run.

    `source_directories` maps each part of the run to its `source/` directory. `custom_code` has,
    for `network` and `factor`, entries `name=file.py:Class`; one without `name=` applies to any
    custom name. Return the directory of examples of each part that has one.
    """
    if len(image_files := find_images(image_paths)) > _MAX_EXAMPLE_COUNT:
        raise InputError(
            f"{len(image_files)} example images were given, but a figure shows at most "
            f"{_MAX_EXAMPLE_COUNT}."
        )
    images = [downsample_image(read_rgb(path), WORKING_MEGAPIXELS) for path in image_files]
    if "paper" in source_directories:
        detectors = _load_detectors(source_directories["paper"], custom_code)
        _write_predictions(output_directory / "paper", images, detectors)
    if "extensions" in source_directories:
        staging_directory = output_directory / "staging"
        try:
            detectors = _load_detectors(source_directories["extensions"], {})
            _write_predictions(staging_directory, images, detectors, regions_model="best")
            staging_directory.rename(output_directory / "extensions")
        except PredsegError as error:  # the backbone of `best` is an optional dependency
            warn(f"The figure of the extensions keeps its stored examples. {error}")
    directories = {part: output_directory / part for part in source_directories}
    return {part: directory for part, directory in directories.items() if directory.exists()}


def _compute_ods_profile(
    maps: list[np.ndarray], annotations: Sequence[Sequence[np.ndarray]]
) -> list[float]:
    """Return the distance profile of `maps` at the ODS threshold of these same images."""
    threshold = score_maps(maps, annotations, jobs=1).ods.threshold
    masks = (contours >= threshold for contours in maps)
    return compute_distance_profile(zip(masks, annotations, strict=True)).tolist()


def _load_detectors(
    source_directory: Path, custom_code: Mapping[str, Sequence[str]]
) -> dict[str, ContourDetector]:
    detectors = {}
    for path in sorted(source_directory.glob("weights/*.safetensors")):
        header, options = read_header(path), dict[str, Any]()
        for component, key in CLASS_KEYS.items():
            if key in header:
                entries = custom_code.get(component, ())
                references = dict(entry.rpartition("=")[::2] for entry in entries)
                options[component] = references.get(header["model"][component], references.get(""))
        detectors[path.stem] = load_detector(path, **options)
    return detectors


def _write_predictions(
    output_directory: Path,
    images: Iterable[np.ndarray],
    detectors: Mapping[str, ContourDetector],
    regions_model: str = "",
) -> None:
    """Write an example of each image: all detectors' contours, and the UCM of `regions_model`."""
    for index, image in enumerate(images):
        maps = {model: detector.contours(image) for model, detector in detectors.items()}
        if regions_model:
            ucm2 = detectors[regions_model].regions(image)
            maps[f"regions of {regions_model}"] = ucm2[2::2, 2::2]
        _write_example(output_directory / str(index), image, maps)


def _write_example(directory: Path, image: np.ndarray, maps: Mapping[str, np.ndarray]) -> None:
    directory.mkdir(parents=True)
    Image.fromarray(image).save(directory / "image.jpg", quality=90)
    for name, strength in maps.items():
        pixels = np.rint(255 * strength).astype(np.uint8)
        Image.fromarray(pixels).save(directory / f"{name.replace(' ', '-')}.png")
