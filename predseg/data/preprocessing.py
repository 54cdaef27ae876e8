"""Preprocessing of training images: seeded random crops, and downsampled copies."""

import io
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from predseg.data.crop_file import append_crops, create_crop_file
from predseg.data.image_sources import open_image_source
from predseg.data.params import CropsParams, RescaleParams
from predseg.errors import InputError
from predseg.io.images.decode import convert_to_rgb, open_pages
from predseg.io.images.encode import has_output_signature
from predseg.ops.resize import downsample_image
from predseg.runtime import thread_map, track_progress


@dataclass
class ImageCounts:
    """The numbers of images that `write_crops` used and skipped.

    Every field but `error_messages` is stored in the crop file under its name.
    """

    used: int = 0
    greyscale: int = 0  # included in `used`, with three equal channels
    too_small: int = 0
    corrupt: list[str] = field(default_factory=list)  # names of the unusable files, for any cause
    error_messages: list[str] = field(default_factory=list)  # one for each name in `corrupt`

    def __str__(self) -> str:
        errors = "".join(f"\n  {message}" for message in self.error_messages)
        return (
            f"{self.used} images used ({self.greyscale} greyscale); "
            f"skipped {self.too_small} too small and {len(self.corrupt)} unusable{errors}"
        )


def decode_training_pages(
    name: str, content: bytes, max_pages: int, megapixels: float
) -> Iterator[np.ndarray]:
    """Yield up to `max_pages` evenly spaced pages of the image file `content`, as RGB uint8.

    A page that is larger than `megapixels` is downsampled. `name` identifies the file in errors.
    """
    if has_output_signature(content):
        raise InputError(f"{name} is an output of predseg, so it is not used for training.")
    with open_pages(name, content) as pages:
        count = min(max_pages, len(pages))
        for index in range(count):
            read_page = pages[index * len(pages) // count]
            yield downsample_image(convert_to_rgb(read_page(), name), megapixels)


def write_crops(
    output_path: Path,
    source: Path,
    names: Sequence[str],
    params: CropsParams,
    threads: int = 1,
    megapixels: float = np.inf,
) -> ImageCounts:
    """Write a crop file with `params.per_photograph` random crops of each image in `names`.

    `source` is the directory or zip file that contains the images. Those larger than `megapixels`
    are downsampled first. Those that are unusable or smaller than a crop are skipped.
    """

    def try_crop_image(name: str) -> np.ndarray | InputError:
        try:
            return _sample_crops(name, read_file(name), params, megapixels)
        except InputError as error:
            return error

    names = names[: params.max_photographs]
    shape = params.size, params.size, 3
    counts = ImageCounts()
    with open_image_source(source) as read_file, create_crop_file(output_path, shape) as dataset:
        results = track_progress(thread_map(try_crop_image, names, threads), "Cropping", len(names))
        for name, result in zip(names, results, strict=True):
            if isinstance(result, InputError):
                counts.corrupt.append(name)
                counts.error_messages.append(str(result))
            elif len(result) == 0:
                counts.too_small += 1
            else:
                append_crops(dataset, result)
                counts.used += 1
                counts.greyscale += np.array_equal(result[..., :2], result[..., 1:])
        if counts.used == 0:
            raise InputError(
                f"{source} contains no usable image of at least the crop size, "
                f"{params.size}x{params.size} pixels: {counts}"
            )
        stored_counts = {
            key: value for key, value in vars(counts).items() if key != "error_messages"
        }
        dataset.file.attrs["census"] = json.dumps(stored_counts)
    return counts


def _sample_crops(name: str, content: bytes, params: CropsParams, megapixels: float) -> np.ndarray:
    """Return [n, size, size, 3] crops from the pages of one file, or none if all are too small."""
    pages = decode_training_pages(name, content, params.per_photograph, megapixels)
    images = [image for image in pages if min(image.shape[:2]) >= params.size]
    # Seed with the file name, so that an image's crops do not depend on the other images.
    rng = np.random.default_rng([params.seed, zlib.crc32(Path(name).name.encode(errors="replace"))])
    crops = []
    for index in range(params.per_photograph if images else 0):
        image = images[index % len(images)]
        y, x = rng.integers(np.array(image.shape[:2]) - params.size + 1)
        crops.append(image[y : y + params.size, x : x + params.size])
    return np.array(crops)


def write_rescaled_images(
    output_directory: Path,
    source: Path,
    names: Iterable[str],
    params: RescaleParams,
    threads: int = 1,
) -> None:
    """Write the first `params.count` usable images in `names` as numbered PNG files.

    Each is read from the directory or zip file `source`, and downsampled to `params.megapixels`.
    The reason for each skipped image is printed.
    """

    def try_encode_image(name: str) -> bytes | InputError:
        try:
            return _encode_rescaled_image(name, read_file(name), params)
        except InputError as error:
            return error

    output_directory.mkdir()
    image_count = 0
    with (
        open_image_source(source) as read_file,
        closing(thread_map(try_encode_image, names, threads)) as results,
    ):
        for result in results:
            if isinstance(result, InputError):
                print(result)
                continue
            (output_directory / f"{image_count:06}.png").write_bytes(result)
            image_count += 1
            if image_count == params.count:
                break
    if not image_count:
        raise InputError(
            f"{source} contains no usable image with sides of at least "
            f"smallest_side={params.smallest_side} pixels at megapixels={params.megapixels}."
        )


def _encode_rescaled_image(name: str, content: bytes, params: RescaleParams) -> bytes:
    """Return the first page of the image file `content`, downsampled, as a PNG file's content."""
    [image] = decode_training_pages(name, content, 1, params.megapixels)
    height, width = image.shape[:2]
    if min(height, width) < params.smallest_side:
        raise InputError(
            f"{name} is too small: its rescaled size {height}x{width} is below "
            f"smallest_side={params.smallest_side}."
        )
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()
