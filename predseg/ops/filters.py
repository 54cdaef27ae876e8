"""Oriented Gaussian derivative filters for maps that may have a lower resolution than the image."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from predseg.jit import kernel

PerAxis = float | tuple[float, float]  # (y, x), or one value for both axes


class EdgeResponse(NamedTuple):
    """The output of an oriented edge filter, before non-maximum suppression."""

    strength: np.ndarray  # [H, W]
    normal: np.ndarray  # [H, W] angle of the edge normal in radians, from the x to the y axis


def compute_gradients(
    maps: np.ndarray, sigma: float, shape: tuple[int, int], stride: PerAxis = 1, origin: PerAxis = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gaussian derivatives `(dy, dx)` of [h, w, C] `maps`, upsampled to [*shape, C].

    Cell n of `maps` is centred on output pixel `origin + n * stride`. `sigma` is in output pixels.
    """
    height, width, channel_count = maps.shape
    (smooth_y, derivative_y), (smooth_x, derivative_x) = (
        _build_filter_matrices(*axis_geometry)
        for axis_geometry in np.broadcast(maps.shape[:2], shape, stride, origin, sigma)
    )
    columns = maps.transpose(1, 0, 2).reshape(width, -1)

    def apply_filters(filter_y: sparse.csr_array, filter_x: sparse.csr_array) -> np.ndarray:
        rows = (filter_x @ columns).reshape(-1, height, channel_count).transpose(1, 0, 2)
        return (filter_y @ rows.reshape(height, -1)).reshape(*shape, channel_count)

    return apply_filters(derivative_y, smooth_x), apply_filters(smooth_y, derivative_x)


@lru_cache(maxsize=16)
def _build_filter_matrices(
    cell_count: int, pixel_count: int, stride: float, origin: float, sigma: float
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the [pixel_count, cell_count] smoothing and derivative matrices for one axis.

    Each is a cubic interpolation followed by a Gaussian or its derivative. With linear
    interpolation the gradient would be constant within a cell, so it would have no local maximum.
    """
    taps = np.arange(-np.ceil(3 * sigma), np.ceil(3 * sigma) + 1)
    gaussian = np.exp(-0.5 * (taps / sigma) ** 2)
    pixels = np.arange(pixel_count)
    positions = np.clip((pixels[:, None] + taps - origin) / stride, 0, cell_count - 1)
    cells = np.floor(positions)[..., None] + np.arange(-1, 3)
    distances = np.abs(cells - positions[..., None])
    cubic_weights = np.where(  # Keys' kernel with a = −0.5
        distances < 1,
        1 + distances**2 * (1.5 * distances - 2.5),
        -0.5 * (distances - 1) * (distances - 2) ** 2,
    )
    rows = pixels.repeat(4 * len(taps))
    columns = cells.clip(0, cell_count - 1).astype(int).ravel()

    def build_matrix(tap_weights: np.ndarray) -> sparse.csr_array:
        values = (cubic_weights * tap_weights[:, None]).astype(np.float32).ravel()
        matrix = sparse.csr_array((values, (rows, columns)), (pixel_count, cell_count))
        matrix.eliminate_zeros()
        return matrix

    return (
        build_matrix(gaussian / gaussian.sum()),
        build_matrix(taps * gaussian / (taps**2 @ gaussian)),
    )


@kernel(fastmath={"reassoc", "contract"})
def find_strongest_orientation(
    dy: np.ndarray, dx: np.ndarray, orientation_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [H, W] float32 maximum response over all orientations, and its angle.

    `dy` and `dx` are [H, W, C] derivatives. The response at an angle is the absolute directional
    derivative, summed over the channels. Angles are in [0, π), from the x to the y axis.
    """
    height, width, channel_count = dy.shape
    angles = np.arange(orientation_count) * np.pi / orientation_count
    sines, cosines = np.sin(angles).astype(np.float32), np.cos(angles).astype(np.float32)
    strength = np.zeros((height, width), np.float32)
    normal = np.zeros((height, width), np.float32)
    response = np.empty(width, np.float32)
    for y in range(height):
        # Transpose to [C, W], so that the innermost loop is long and contiguous.
        row_dy, row_dx = dy[y].T.copy(), dx[y].T.copy()
        for orientation in range(orientation_count):
            response[:] = 0
            sine, cosine = sines[orientation], cosines[orientation]
            for channel in range(channel_count):
                for x in range(width):
                    response[x] += abs(sine * row_dy[channel, x] + cosine * row_dx[channel, x])
            for x in range(width):
                if response[x] > strength[y, x]:
                    strength[y, x], normal[y, x] = response[x], angles[orientation]
    return strength, normal
