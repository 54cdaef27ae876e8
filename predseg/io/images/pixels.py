"""Pixel operations that all decoders share: size limit, orientation, bit depth and alpha.

A decoder returns a file's pages. A page is an [H, W, C] array in the file's dtype, with the EXIF
orientation applied. Its channels are grey or RGB, followed by alpha if C is even.
"""

from collections.abc import Callable

import numpy as np
import scipy  # imports ndimage, which takes 0.1 s, only on first use
from PIL import Image

PageReader = Callable[[], np.ndarray]

MAX_PIXELS = 128_000_000  # a larger image's `ucm2` would exceed the size of a MATLAB variable
TOO_LARGE_MESSAGE = f"its size exceeds the limit of {MAX_PIXELS // 10**6} megapixels"

# EXIF orientation: (whether to transpose first, row step, column step)
_ORIENTATION_TRANSFORMS: dict[object, tuple[bool, int, int]] = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

# Standard white level: the fraction of [0, white] that the samples must span to use that range
_MIN_SPAN_BY_WHITE_LEVEL = {1: 0.5, 255: 0.75, 1023: 0.75, 4095: 0.75, 16383: 0.75, 65535: 0.75}
_SUBSAMPLE_SIZE = 1_000_000  # approximate number of samples from which the range is estimated
_OUTLIER_FRACTION = 0.001  # of the samples at each end of the range may be hot or dead pixels
_CLIP_MARGIN = 0.25  # of the inter-quantile range; samples further outside it are clipped
_CHUNK_ROWS = 64  # converted at a time, which bounds the memory use

_BACKGROUND_LEVELS = 255, 0, 128  # in order of preference
_MIN_CONTRAST = 64  # in 8-bit levels, for a colour to be visible on a background
_NEGLIGIBLE_OUTLINE_FRACTION = 0.02


def validate_pixel_count(height: int, width: int) -> None:
    """Raise `ValueError` if `height * width` exceeds `MAX_PIXELS`."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"{TOO_LARGE_MESSAGE} (height {height}, width {width})")


def apply_orientation(samples: np.ndarray, orientation: object) -> np.ndarray:
    """Return a view of `samples` ([H, W, ...]), transposed and flipped by the EXIF `orientation`.

    An invalid `orientation` is ignored, as in image viewers.
    """
    is_transposed, row_step, column_step = _ORIENTATION_TRANSFORMS.get(orientation, (False, 1, 1))
    return (samples.swapaxes(0, 1) if is_transposed else samples)[::row_step, ::column_step]


def scale_to_dtype_range(samples: np.ndarray, white_level: int) -> np.ndarray:
    """Scale unsigned `samples` from [0, `white_level`] to the full range of their dtype."""
    dtype_max = np.iinfo(samples.dtype).max
    if white_level == dtype_max:
        return samples
    return np.rint(samples * (dtype_max / white_level)).astype(samples.dtype)


def convert_to_uint8(samples: np.ndarray) -> np.ndarray:
    """Convert `samples` ([H, W, ...], any real dtype) to the 8 bits of the training images.

    The black and white levels are estimated, because edge strength depends on contrast and a file
    rarely declares which part of its dtype's range it uses. NaN becomes black.
    """
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind not in "buif":
        raise ValueError(f"its dtype is {samples.dtype}, but must be boolean, integer or float")
    black, white = _estimate_range(samples)
    result = np.empty(samples.shape, np.uint8)
    for start in range(0, len(samples), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        chunk = np.fmax(samples[rows], black, dtype=float).clip(max=white)
        result[rows] = ((chunk - black) * (256 / (white - black))).clip(max=255)
    return result


def _estimate_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the black and white levels: a standard range if one fits, else that of `samples`."""
    finite = samples[np.isfinite(samples)] if samples.dtype.kind == "f" else samples.ravel()
    if finite.size == 0:
        raise ValueError("it contains only NaN or infinite values")
    stride = len(finite) // _SUBSAMPLE_SIZE // 6 * 6 + 1  # coprime to every channel count
    subsample = finite[::stride].astype(float)
    minimum, maximum = float(finite.min()), float(finite.max())
    # An image that was converted from 8 bits keeps its original levels, even at low contrast.
    for white in 1, 65535:
        if minimum >= 0 and maximum <= white and _has_integer_levels(subsample * (255 / white)):
            return 0, white
    low, high = _estimate_inlier_range(subsample, minimum, maximum)
    for white, min_span in _MIN_SPAN_BY_WHITE_LEVEL.items():
        if low >= 0 and min_span * white < high - low and high <= white:
            return 0, white
    return low, high if high > low else low + max(abs(low), 1)


def _has_integer_levels(levels: np.ndarray) -> bool:
    """Return whether `levels` are all within 0.1 of integers, and not all of the same one."""
    rounded = np.rint(levels)
    return bool(np.ptp(rounded) > 0 and np.abs(levels - rounded).max() < 0.1)


def _estimate_inlier_range(
    samples: np.ndarray, minimum: float, maximum: float
) -> tuple[float, float]:
    # The extremes may be no-data or saturation codes, on any number of pixels.
    interior = samples[(minimum < samples) & (samples < maximum)]
    if interior.size < _OUTLIER_FRACTION * samples.size:
        return minimum, maximum
    low, high = np.quantile(interior, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION])
    margin = _CLIP_MARGIN * (high - low)
    if not margin:
        return minimum, maximum
    return max(minimum, low - margin), min(maximum, high + margin)


def split_alpha(page: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the [H, W, 1 or 3] colours of `page`, and its [H, W] alpha or None if it is opaque."""
    if page.shape[2] % 2:
        return page, None
    alpha = page[..., -1]
    # The bit depth of alpha is unknown, so any non-zero constant counts as opaque.
    is_opaque = alpha.min() == alpha.max() != 0
    return page[..., :-1], None if is_opaque else alpha


def composite_alpha(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Composite `colours` ([H, W, 3] uint8) with `alpha` ([H, W]) over a uniform background.

    The background is white, unless black or grey contrasts with more of the outline.
    """
    opacity = alpha
    if alpha.dtype != np.uint8:
        opacity = np.rint(alpha.clip(0) * (255 / (float(alpha.max()) or 1))).astype(np.uint8)
    is_outline = opacity > scipy.ndimage.minimum_filter(opacity, 3)
    outline_colours = colours[is_outline].astype(np.int16)
    weights = opacity[is_outline] / max(opacity[is_outline].sum(), 1)

    def compute_invisible_fraction(level: int) -> float:
        is_invisible = np.abs(outline_colours - level).max(1) < _MIN_CONTRAST
        return max(weights[is_invisible].sum(), _NEGLIGIBLE_OUTLINE_FRACTION)

    background_level = min(_BACKGROUND_LEVELS, key=compute_invisible_fraction)
    image = Image.new("RGB", opacity.shape[::-1], (background_level,) * 3)
    image.paste(Image.fromarray(colours), mask=Image.fromarray(opacity))
    return np.array(image)
