"""Decoding TIFF with tifffile: one page for each plane of a series, with its channels combined.

`ifd` is an image file directory, which tifffile calls a `TiffPage`. A page in the sense of
`pixels.py` may combine several of them, or be one plane of a single one.
"""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from predseg.errors import warn
from predseg.io.images.pixels import (
    PageReader,
    apply_orientation,
    convert_to_uint8,
    scale_to_dtype_range,
    validate_pixel_count,
)

TIFF_MAGIC_NUMBERS = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
# These stop tifffile from opening other files that the metadata refers to.
_SINGLE_FILE_OPTIONS: dict[str, Any] = {
    "_multifile": False,
    "is_mmstack": False,
    "is_ndtiff": False,
}

_PREVIEW_NAMES = "thumbnail", "label", "macro", "overview"  # in slide scanners' files
_MAX_PREVIEW_SCALE = 0.6
_FINGERPRINT_SHAPE = 12, 12
_MIN_PREVIEW_CORRELATION = 0.95  # between the fingerprints of an image and its downsampled copy

_PILLOW_MODES = {
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}
_JPEG_COMPRESSIONS = COMPRESSION.JPEG, COMPRESSION.OJPEG  # their decoder converts YCbCr to RGB
_GEOTIFF_AND_GDAL_TAGS = 33550, 33922, 34264, 34735, 42112, 42113
_MIN_OPAQUE_FRACTION = 0.75  # of the non-zero samples in a GeoTIFF's coverage mask

_IGNORED_LOG_MESSAGES = re.compile("GDAL_NODATA|coercing invalid ASCII")
_OBJECT_REPR = re.compile(r"<[^<>]*> *(raised )?")
_log_records: ContextVar[list[logging.LogRecord] | None] = ContextVar("records", default=None)


@contextmanager
def open_tiff_pages(file: IO[bytes], file_name: str) -> Iterator[list[PageReader]]:
    """Yield a reader function for each page of `file`, in storage order."""
    list_pages = partial(_list_pages, file_name=file_name)

    def read_first_page(series: Any) -> np.ndarray:
        _, read_page = list_pages(series)[0]
        return read_page()

    with ExitStack() as stack:
        with _capture_log(file_name):
            tiff = TiffFile(file, name=Path(file_name).name, **_SINGLE_FILE_OPTIONS)
            selected = _select_series(stack.enter_context(tiff), file_name, read_first_page)
        with _capture_log(file_name):  # the first block raises if frames are missing
            pages = [page for series in selected for page in list_pages(series)]
        yield [read_page for _, read_page in sorted(pages, key=lambda page: page[0])]


def _list_pages(series: Any, file_name: str) -> list[tuple[tuple[int, ...], PageReader]]:
    """Return the index of the first IFD and the reader function of each page of `series`."""
    depth = series.keyframe.imagedepth

    # One IFD may represent a volume, or a whole stack as in ImageJ's largest files.
    @cache
    def load_stack() -> np.ndarray:
        return series.asarray(out="memmap", maxworkers=1).reshape(-1, *series.keyframe.shaped)

    def get_frame(plane_index: int) -> Any:
        return series[0 if series.is_truncated else plane_index // depth]

    def read_plane(plane_index: int) -> np.ndarray:
        if series.is_truncated or depth > 1:
            samples = load_stack()[plane_index // depth, :, plane_index % depth]
        else:  # tifffile's worker threads would log outside of `_capture_log`
            samples = get_frame(plane_index).aspage().asarray(squeeze=False, maxworkers=1)[:, 0]
        return np.moveaxis(samples, 0, -1).reshape(*samples.shape[1:3], -1)

    def read_page(plane_indices: list[int]) -> np.ndarray:
        with _capture_log(file_name):
            planes = list(map(read_plane, plane_indices))
            samples = np.dstack(planes) if len(planes) > 1 else planes[0]
            return _interpret_samples(samples, get_frame(plane_indices[0]).aspage(), file_name)

    groups = _group_planes(series)
    return [(get_frame(group[0]).treeindex, partial(read_page, group)) for group in groups]


def _group_planes(series: Any) -> list[list[int]]:
    """Return the plane indices of each page: one for each channel that `series` declares."""
    keyframe = series.keyframe
    plane_size = keyframe.size // keyframe.imagedepth
    indices = np.arange(series.size // plane_size)
    axis = series.axes.find("C")
    channel_count, channel_stride = series.shape[axis], math.prod(series.shape[axis + 1 :])
    has_colour_planes = keyframe.samplesperpixel > 1 or channel_stride < plane_size
    if axis < 0 or channel_count == 1 or has_colour_planes:
        return indices[:, None].tolist()
    if channel_count != 3:
        raise ValueError(
            f"it declares {channel_count} channels (axes {series.axes}, shape {series.shape}), "
            "which are neither grey nor RGB; save 1 or 3 grey channels, or declare a Z or T axis"
        )
    return indices.reshape(-1, 3, channel_stride // plane_size).mT.reshape(-1, 3).tolist()


# Selecting the series that are images, as opposed to previews and masks


def _select_series(
    tiff: Any, file_name: str, read_first_page: Callable[[Any], np.ndarray]
) -> list[Any]:
    """Return the full-resolution series of `tiff`, and warn about the others."""
    ifds = [page.aspage() for page in tiff.pages]
    _validate_last_offset(tiff)
    tiff.is_uniform = len({ifd.hash for ifd in ifds}) == 1  # tifffile compares only a few IFDs
    levels = [level for series in tiff.series for level in series.levels]
    offsets = {page.offset for level in levels for page in level if page is not None}
    unlisted = [TiffPageSeries([ifd]) for ifd in ifds if ifd.offset not in offsets]
    if tiff.is_ome and len(ifds) > 1 and levels[0].kind != "ome":
        warn(
            f"Ignored the OME metadata of {file_name}, which is invalid or refers to other files. "
            "Channels may be read as pages."
        )

    # Without format metadata, tifffile treats any IFD of half the size as a pyramid level.
    candidates = [
        level
        for series in [*tiff.series, *unlisted]
        for level in series.levels
        if level is series or (series.kind == "generic" and not level.keyframe.is_tiled)
        if not (level.keyframe.is_reduced or level.keyframe.is_mask)
        if level is levels[0] or level.name.lower().removesuffix(" image") not in _PREVIEW_NAMES
    ]
    if not candidates:
        raise ValueError("it contains only previews or masks")
    for series in candidates:
        validate_pixel_count(series.keyframe.imagelength, series.keyframe.imagewidth)
    get_fingerprint = cache(lambda index: _compute_fingerprint(read_first_page(candidates[index])))
    max_width = _MAX_PREVIEW_SCALE * max(series.keyframe.imagewidth for series in candidates)
    selected = [
        series
        for index, series in enumerate(candidates)
        if series.keyframe.imagewidth > max_width  # avoids quadratic time for equal sizes
        or not any(
            _has_preview_shape(series, other)
            and get_fingerprint(index) @ get_fingerprint(other_index) > _MIN_PREVIEW_CORRELATION
            for other_index, other in enumerate(candidates)
        )
    ]
    if ignored_count := sum(map(len, levels + unlisted)) - sum(map(len, selected)):
        warn(f"Ignored pyramid levels, previews or masks in {file_name}: {ignored_count}.")
    return selected


def _validate_last_offset(tiff: Any) -> None:
    """Raise `ValueError` if the last IFD links to one past the end, which tifffile tolerates."""
    if tiff.pages.next_page_offset:
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise ValueError(f"it is truncated after page {len(tiff.pages)}")


def _has_preview_shape(series: Any, original: Any) -> bool:
    """Return whether `series` has the aspect ratio of `original` at a smaller scale."""
    small, large = series.keyframe, original.keyframe
    scale = small.imagewidth / large.imagewidth
    has_equal_ratio = abs(scale * large.imagelength - small.imagelength) <= 2
    return scale <= _MAX_PREVIEW_SCALE and has_equal_ratio and len(series) in (1, len(original))


def _compute_fingerprint(page: np.ndarray) -> np.ndarray:
    """Return a low-resolution grey copy of `page` as a vector with zero mean and unit norm."""
    step = max(min(page.shape[:2]) // 512, 1)
    grey = np.nan_to_num(page[::step, ::step, :3].mean(2, dtype=np.float32))
    values = np.array(Image.fromarray(grey).resize(_FINGERPRINT_SHAPE), float).ravel()
    values -= values.mean()
    return values / (np.linalg.norm(values) or 1)


# Interpreting samples as colours and alpha


def _interpret_samples(samples: np.ndarray, ifd: Any, file_name: str) -> np.ndarray:
    """Return the page for `samples` ([H, W, S]) according to the tags of `ifd`."""
    sample_count = samples.shape[2]
    sample_types = [0] * (sample_count - len(ifd.extrasamples)) + list(ifd.extrasamples)
    is_alpha = np.isin(sample_types, [EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA])
    colours = samples[..., ~is_alpha] if is_alpha.any() else samples
    colour_count = _count_colour_samples(colours, ifd)
    page = _convert_colours(colours[..., :colour_count], ifd)
    has_alpha = bool(is_alpha.any()) and _is_opacity(samples[..., is_alpha.argmax()], ifd)
    if has_alpha:
        page = np.dstack([page, samples[..., is_alpha.argmax()]])
    if ignored_count := sample_count - colour_count - has_alpha:
        warn(
            f"Ignored {ignored_count} of the {sample_count} bands of {file_name}: "
            "neither colour nor opacity (near-infrared, for example)."
        )
    return apply_orientation(page, ifd.tags.valueof("Orientation"))


def _is_opacity(band: np.ndarray, ifd: Any) -> bool:
    """Return whether `band`, which is tagged as alpha, is opacity.

    GDAL tags any fourth 8-bit band as alpha. A GeoTIFF's true alpha is a nearly binary mask.
    """
    if not any(code in ifd.parent.pages.first.tags for code in _GEOTIFF_AND_GDAL_TAGS):
        return True
    maximum = band.max()
    is_mask = np.count_nonzero(band == maximum) >= _MIN_OPAQUE_FRACTION * np.count_nonzero(band)
    return bool(is_mask) and maximum in (1, 255, 2**ifd.bitspersample - 1)


def _count_colour_samples(samples: np.ndarray, ifd: Any) -> int:
    if ifd.photometric == PHOTOMETRIC.PALETTE and ifd.samplesperpixel > 1:
        return 1
    mode = (_PILLOW_MODES | {PHOTOMETRIC.RGB: "RGB"}).get(ifd.photometric)
    return Image.getmodebands(mode) if mode else samples.shape[2]


def _convert_colours(samples: np.ndarray, ifd: Any) -> np.ndarray:
    """Convert `samples` from the colour space of `ifd` to grey or RGB ([H, W, 1 or 3])."""
    photometric, channel_count = ifd.photometric, samples.shape[2]
    if photometric == PHOTOMETRIC.PALETTE and channel_count == 1:
        palette = ifd.colormap.T
        indices = samples[..., 0] + 0  # converts 1-bit samples from bool to int
        return (palette if palette.max() < 256 else palette >> 8).astype(np.uint8)[indices]
    if samples.dtype.kind == "u" and isinstance(ifd.bitspersample, int):
        samples = scale_to_dtype_range(samples, 2**ifd.bitspersample - 1)
    if photometric == PHOTOMETRIC.YCBCR and ifd.compression in _JPEG_COMPRESSIONS:
        photometric = PHOTOMETRIC.RGB
    match photometric:
        case PHOTOMETRIC.RGB:
            return samples
        # The palette of a multi-channel ImageJ file is the display colour of one channel.
        case PHOTOMETRIC.MINISBLACK | PHOTOMETRIC.PALETTE if channel_count in (1, 3):
            return samples
        case PHOTOMETRIC.MINISWHITE if channel_count in (1, 3):
            return ~samples if samples.dtype.kind in "biu" else 1 - samples
        case _ if photometric in _PILLOW_MODES:
            return _convert_mode_to_rgb(samples, _PILLOW_MODES[photometric])
    raise ValueError(
        f"it has {channel_count} channels with the photometric interpretation "
        f"{getattr(photometric, 'name', photometric)}; save it as grey or RGB"
    )


def _convert_mode_to_rgb(samples: np.ndarray, pillow_mode: str) -> np.ndarray:
    is_16_bit = samples.dtype == np.uint16
    levels = (samples >> 8).astype(np.uint8) if is_16_bit else convert_to_uint8(samples)
    image = Image.frombytes(pillow_mode, samples.shape[1::-1], levels.tobytes())
    return np.asarray(image.convert("RGB"))


# Converting tifffile's log records, its only report of many defects, to errors and warnings


@contextmanager
def _capture_log(file_name: str) -> Iterator[None]:
    """Raise `ValueError` for an error that tifffile logs in this thread, and warn for a warning.

    tifffile logs an error when it substitutes zeros for missing pixels or drops pages.
    """
    records: list[logging.LogRecord] = []
    token = _log_records.set(records)
    try:
        yield
    finally:
        _log_records.reset(token)
    for record in sorted(records, key=lambda record: -record.levelno):
        cause = _OBJECT_REPR.sub("", record.getMessage())
        if record.levelno >= logging.ERROR:
            raise ValueError(f"it is damaged or incomplete: {cause.partition('. ')[0]}")
        if not _IGNORED_LOG_MESSAGES.search(cause):
            warn(f"{file_name} may be damaged or incomplete. Ignored its metadata: {cause}")


def _filter_log_record(record: logging.LogRecord) -> bool:
    """Divert `record` to the active `_capture_log`, if any, and return whether to log it."""
    records = _log_records.get()
    if records is None or record.levelno < logging.WARNING:
        return True
    records.append(record)
    return False


logging.getLogger("tifffile").addFilter(_filter_log_record)
