"""Decoding image files to arrays: TIFF with tifffile, and every other format with Pillow."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from predseg.errors import InputError, wrap_read_errors
from predseg.io.images.discovery import UNREADABLE_SUFFIXES, is_visible_with_suffix
from predseg.io.images.pixels import (
    TOO_LARGE_MESSAGE,
    PageReader,
    apply_orientation,
    composite_alpha,
    convert_to_uint8,
    scale_to_dtype_range,
    split_alpha,
    validate_pixel_count,
)
from predseg.io.images.tiff import TIFF_MAGIC_NUMBERS, open_tiff_pages


def read_rgb(path: Path | str) -> np.ndarray:
    """Read an image file as 8-bit RGB, the input format of the models.

    The EXIF orientation is applied, other bit depths are rescaled to 8 bits, and a transparent
    image is composited over a background that contrasts with its outline.

    Parameters
    ----------
    path : Path or str
        A file with one page or frame of at most 128 megapixels, in a format that Pillow or
        tifffile decodes.

    Returns
    -------
    image : ndarray, shape (H, W, 3), uint8
        The pixels. A grey image has three equal channels.

    Raises
    ------
    InputError
        If the file is missing, damaged, too large or in an unsupported format, or has several
        pages. This is a subclass of `ValueError`.
    """
    return convert_to_rgb(read_page(path), str(path))


def read_grey(path: Path) -> np.ndarray:
    """Read `path` as [H, W] in the file's dtype. RGB with three equal channels counts as grey."""
    colours, alpha = split_alpha(read_page(path))
    if alpha is not None or (colours[..., 1:] != colours[..., :-1]).any():
        raise InputError(f"{path} has colour or transparency, but a boundary map must be grey.")
    return colours[..., 0]


def read_page(path: Path | str) -> np.ndarray:
    """Read the only page of `path` as [H, W, C] in the file's dtype."""
    with open_pages(path) as page_readers:
        if len(page_readers) > 1:
            raise InputError(f"{path} has {len(page_readers)} pages or frames, but must have 1.")
        return page_readers[0]()


@contextmanager
def open_pages(path: Path | str, content: bytes | None = None) -> Iterator[list[PageReader]]:
    """Yield a reader function for each page of `path`. The readers are not thread-safe.

    If `content` is given, it is decoded instead of the file, and `path` serves only as its name.
    """

    def call_reader(page_reader: PageReader) -> np.ndarray:
        with wrap_read_errors(path, "an image"):
            return page_reader()

    with ExitStack() as stack:
        with wrap_read_errors(path, "an image"):
            # Check the suffix first: many camera raw files are valid TIFFs of their thumbnail.
            if is_visible_with_suffix(Path(path).name, UNREADABLE_SUFFIXES):
                raise ValueError(
                    f"the format {Path(path).suffix} is unsupported; save it as PNG, TIFF or JPEG"
                )
            file = Path(path).open("rb") if content is None else io.BytesIO(content)  # noqa: SIM115
            is_tiff = stack.enter_context(file).read(4) in TIFF_MAGIC_NUMBERS
            file.seek(0)
            decoder = open_tiff_pages(file, str(path)) if is_tiff else _open_pillow_pages(file)
            page_readers = stack.enter_context(decoder)
        yield [partial(call_reader, page_reader) for page_reader in page_readers]


def convert_to_rgb(page: np.ndarray, name: str) -> np.ndarray:
    """Convert `page` ([H, W, C]) to [H, W, 3] uint8. `name` identifies it in error messages."""
    colours, alpha = split_alpha(page)
    with wrap_read_errors(name, "an image"):
        levels = convert_to_uint8(colours)
    rgb = np.repeat(levels, 3, 2) if levels.shape[2] == 1 else np.array(levels, order="C")
    return rgb if alpha is None else composite_alpha(rgb, alpha)


def open_pillow_image(file: IO[bytes]) -> Image.Image:
    """Open `file` with Pillow and validate its size, without decoding the pixels."""
    try:
        image = Image.open(file)
    except UnidentifiedImageError:
        raise ValueError("it is damaged or in an unsupported format") from None
    except Image.DecompressionBombError:
        raise ValueError(TOO_LARGE_MESSAGE) from None
    validate_pixel_count(image.height, image.width)
    return image


def decode_pillow_image(image: Image.Image) -> np.ndarray:
    """Return the current frame of `image` as an [H, W, C] page."""
    image.load()
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    keeps_mode = image.mode == mode or image.mode[0] in "IF"  # conversion would clip I and F
    samples = np.asarray(image if keeps_mode else image.convert(mode))
    return apply_orientation(np.atleast_3d(samples), get_exif_orientation(image))


def get_exif_orientation(image: Image.Image) -> object:
    """Return the orientation tag of `image`, or None if it is missing or unreadable."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # the pixels are still valid if the metadata is corrupt
        return None


@contextmanager
def _open_pillow_pages(file: IO[bytes]) -> Iterator[list[PageReader]]:
    with open_pillow_image(file) as image:
        yield [partial(_read_frame, image, file, index) for index in _list_frame_indices(image)]


def _list_frame_indices(image: Any) -> list[int]:
    """Return the frames of `image`, except Photoshop layers and JPEG previews and gain maps."""
    if image.format == "PSD":
        return [image.tell()]
    indices = list(range(getattr(image, "n_frames", 1)))
    if image.format != "MPO":
        return indices
    frame_formats = []
    for index in indices:
        image.seek(index)
        frame_formats.append((image.size, image.mode))
    return [index for index in indices if frame_formats[index] == frame_formats[0]]


def _read_frame(image: Image.Image, file: IO[bytes], frame_index: int) -> np.ndarray:
    image.seek(frame_index)
    samples = _decode_high_bit_depth(image, file)
    if samples is None:
        return decode_pillow_image(image)
    return apply_orientation(np.atleast_3d(samples), get_exif_orientation(image))


def _decode_high_bit_depth(image: Any, file: IO[bytes]) -> np.ndarray | None:
    """Decode samples that Pillow would truncate to 8 bits or widen to 32, or else return None."""
    match image.format, image.mode, image.tile:
        case "PNG", "RGB" | "RGBA", [(_, _, _, raw_mode)] if ";16" in raw_mode:
            if image.is_animated:
                raise ValueError(
                    "animations with 16-bit colour are unsupported; save each frame as a file"
                )
            file.seek(0)
            return imagecodecs.png_decode(file.read())
        case "JPEG2000", "RGB" | "RGBA", _:
            file.seek(0)
            return imagecodecs.jpeg2k_decode(file.read())
        case "PPM", _, [("ppm", _, offset, (_, white_level))] if white_level > 255:
            file.seek(offset)
            sample_count = image.height * image.width * len(image.getbands())
            samples = np.frombuffer(file.read(), ">u2", sample_count).astype(np.uint16)
            return scale_to_dtype_range(samples.reshape(image.height, image.width, -1), white_level)
        case "PPM", "I", _:
            return np.asarray(image).astype(np.uint16)
    return None
