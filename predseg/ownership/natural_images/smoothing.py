"""Smoothing of the predicted sides along contours, which continues straight through junctions."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse
from scipy.sparse.linalg import splu

from predseg.ops.tracing import SEGMENT_OFFSETS

_MIN_STRENGTH = 0.25  # weaker contour pixels are ignored
_SMOOTHING_LENGTH = 30  # pixels along a contour
_TENSOR_RADIUS = 2  # of the structure tensor's window
# The smoothed sides are blurred by this sigma in pixels, and added with this gain.
_CORRECTION_SIGMA, _CORRECTION_GAIN = 1.2, 6


def smooth_sides(sides: np.ndarray, contours: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Return `sides` ([2, H, W] expected unit vectors) plus each contour's smoothed estimate.

    `contours` and `strength` are the [H, W] edge strength after and before NMS. The component of
    `sides` along the edge normal is smoothed by weighted least squares on the graph of contour
    pixels. That estimate dominates on and next to contours. The result is not normalised.
    """
    y, x = np.nonzero(contours > _MIN_STRENGTH)
    if not len(y):
        return sides
    weights, normals = contours[y, x].astype(float), _compute_normals(strength, y, x)
    first, second = _find_adjacent_pairs(y, x, contours.shape)
    # Opposite normals give a negative weight, and the perpendicular ones at a T-junction give 0.
    alignment = (normals[:, first] * normals[:, second]).sum(0) ** 3
    pair_weights = _SMOOTHING_LENGTH**2 * np.minimum(weights[first], weights[second]) * alignment
    adjacency = sparse.csc_array((pair_weights, (first, second)), (len(y), len(y)))
    adjacency += adjacency.T
    # The diagonal of data weights plus the signed graph Laplacian.
    system = sparse.diags_array(weights + abs(adjacency).sum(0), format="csc") - adjacency
    weighted_components = weights * (sides[:, y, x] * normals).sum(0)
    # The graph consists of chains, on which SuperLU's supernodes and panels only cost time.
    factorisation = splu(system, "MMD_AT_PLUS_A", 0, relax=1, panel_size=1)
    smoothed_components = factorisation.solve(weighted_components)

    correction = np.zeros_like(sides)
    correction[:, y, x] = _CORRECTION_GAIN * weights * smoothed_components * normals
    return sides + ndimage.gaussian_filter(correction, _CORRECTION_SIGMA, truncate=2.5, axes=(1, 2))


def _compute_normals(strength: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the [2, N] unit normals at the pixels (`y`, `x`), from the structure tensor.

    The pixels are sparse, so gathering their windows is faster than filtering the whole map.
    """
    dy, dx = (
        sliding_window_view(derivative, (2 * _TENSOR_RADIUS + 1,) * 2)[y, x].reshape(len(y), -1)
        for derivative in np.gradient(np.pad(strength, _TENSOR_RADIUS, "edge"))
    )
    angle = np.arctan2(2 * np.vecdot(dy, dx), np.vecdot(dx - dy, dx + dy)) / 2
    return np.stack([np.sin(angle), np.cos(angle)])


def _find_adjacent_pairs(y: np.ndarray, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the [2, pairs] indices into (`y`, `x`) of all 8-connected pairs of pixels."""
    index_map = np.full(np.add(shape, 2), -1, np.int32)
    index_map[y + 1, x + 1] = np.arange(len(y))
    neighbours = np.stack([index_map[y + 1 + dy, x + 1 + dx] for dy, dx in SEGMENT_OFFSETS])
    return np.stack([np.nonzero(neighbours >= 0)[1], neighbours[neighbours >= 0]])
