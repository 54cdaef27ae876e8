"""The classical baselines of Figure 3B, re-implemented.

Each takes an [H, W, 3] uint8 image and yields [H, W] boolean boundary masks, from the densest to
the sparsest. `CLASSICAL_DETECTORS` lists them by name.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import linalg, ndimage
from skimage.color import rgb2lab
from skimage.segmentation import felzenszwalb
from skimage.transform import resize

from predseg.detectors.canny import generate_canny_masks
from predseg.model.neighbourhood import get_offsets, get_pair_slices
from predseg.ops.labels import find_label_boundaries, merge_labels
from predseg.spectral.eigensolver import compute_smallest_eigenpairs
from predseg.spectral.graph import build_stencil_graph

# Mean shift. Colour distances are in 8-bit Lab, with a and b doubled.
_SPATIAL_BANDWIDTH, _COLOUR_BANDWIDTH = 7, 8
_MAX_MODE_DISTANCE = 4  # between adjacent pixels of one initial cluster

# Normalized cuts
_SEGMENT_COUNTS = (64, 40, 25, 16, 10, 6, 3)
_AFFINITY_BANDWIDTH = 1.2  # in Lab units
_AFFINITY_FLOOR = 1e-5


def generate_felzenszwalb_masks(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a mask for each scale of Felzenszwalb and Huttenlocher (2004), using scikit-image."""
    lab = rgb2lab(image) / 100
    for scale in (25, 70, 140, 250, 600, 2000):
        yield find_label_boundaries(felzenszwalb(lab, scale, sigma=1.5, min_size=2 * scale))


def generate_mean_shift_masks(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a mask for each minimum region area of mean shift (Comaniciu and Meer 2002).

    OpenCV does the filtering. The clustering and the merging of small regions follow the paper.
    """
    lab = (rgb2lab(image) * [1, 2, 2] + [0, 128, 128]).clip(0, 255).round().astype(np.uint8)
    filtered = cv2.pyrMeanShiftFiltering(lab, _SPATIAL_BANDWIDTH, _COLOUR_BANDWIDTH, maxLevel=0)
    modes = filtered.reshape(-1, 3).astype(float)
    indices = np.arange(len(modes)).reshape(image.shape[:2])
    horizontal_pairs = [indices[:, :-1].ravel(), indices[:, 1:].ravel()]
    vertical_pairs = [indices[:-1].ravel(), indices[1:].ravel()]
    pixel_pairs = np.hstack([horizontal_pairs, vertical_pairs])
    has_same_mode = _compute_colour_distances(modes, pixel_pairs) <= _MAX_MODE_DISTANCE
    labels = merge_labels(indices.ravel(), pixel_pairs[:, has_same_mode])
    for min_area in np.geomspace(3, 50000, 15):
        while True:
            pixel_pairs = pixel_pairs[:, labels[pixel_pairs[0]] != labels[pixel_pairs[1]]]
            merges = _find_small_region_merges(labels, modes, labels[pixel_pairs], min_area)
            if merges.size == 0:
                break
            labels = merge_labels(labels, merges)
        yield find_label_boundaries(labels.reshape(indices.shape))


def generate_normalized_cuts_masks(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a mask for each segment count of multiclass normalized cuts (Shi and Malik 2000).

    The graph has colour affinities between 20 neighbours, at half the resolution of `image`.
    """
    lab = ndimage.gaussian_filter(rgb2lab(image), (1, 1, 0))[::2, ::2]
    offsets = get_offsets(20)
    weights = np.zeros((len(offsets), *lab.shape[:2]), np.float32)
    for plane, offset in zip(weights, offsets, strict=True):
        source, target = get_pair_slices(offset, *plane.shape)
        distances = np.linalg.norm(lab[source] - lab[target], axis=2)
        plane[source] = np.exp(-distances / _AFFINITY_BANDWIDTH) + _AFFINITY_FLOOR
    graph = build_stencil_graph(weights, offsets)
    eigenpairs = compute_smallest_eigenpairs([graph], _SEGMENT_COUNTS[0] - 1, tolerance=0.01)
    eigenvectors = eigenpairs[1][0].numpy()
    # The solver omits the constant eigenvector, which the discretisation needs.
    constant_vector = np.full(len(eigenvectors), graph.mass.sum() ** -0.5)
    eigenvectors = np.column_stack([constant_vector, eigenvectors])
    for segment_count in _SEGMENT_COUNTS:
        indicators = _rotate_to_indicators(eigenvectors[:, :segment_count])
        labels = indicators.reshape(*lab.shape[:2], segment_count).argmax(2)
        yield find_label_boundaries(resize(labels, image.shape[:2], order=0))


CLASSICAL_DETECTORS = {
    "canny": generate_canny_masks,
    "felzenszwalb": generate_felzenszwalb_masks,
    "mean-shift": generate_mean_shift_masks,
    "normalized-cuts": generate_normalized_cuts_masks,
}


def _find_small_region_merges(
    labels: np.ndarray, modes: np.ndarray, adjacent_labels: np.ndarray, min_area: float
) -> np.ndarray:
    """Return [2, n] labels: each region below `min_area`, and its neighbour closest in colour."""
    areas = np.bincount(labels)
    mean_colours = np.stack([np.bincount(labels, channel) / areas for channel in modes.T], axis=1)
    candidates = np.hstack([adjacent_labels, adjacent_labels[::-1]])
    candidates = candidates[:, areas[candidates[0]] < min_area]
    order = _compute_colour_distances(mean_colours, candidates).argsort(kind="stable")
    candidates = candidates[:, order]
    return candidates[:, np.unique(candidates[0], return_index=True)[1]]


def _compute_colour_distances(colours: np.ndarray, index_pairs: np.ndarray) -> np.ndarray:
    return np.linalg.norm(colours[index_pairs[0]] - colours[index_pairs[1]], axis=1)


def _rotate_to_indicators(eigenvectors: np.ndarray) -> np.ndarray:
    """Rotate [cells, k] `eigenvectors` towards the indicator vectors of k segments.

    This is the discretisation of Yu and Shi (2003), initialised by pivoted QR and fitted on every
    seventh row.
    """
    rows = eigenvectors[::7] / np.linalg.norm(eigenvectors[::7], axis=1, keepdims=True)
    segment_count = rows.shape[1]
    pivots = linalg.qr(rows.T, mode="r", pivoting=True)[1][:segment_count]
    rotation = linalg.polar(rows[pivots].T)[0]
    for _ in range(10):
        one_hot = np.eye(segment_count)[(rows @ rotation).argmax(1)]
        rotation = linalg.polar(rows.T @ one_hot)[0]
    return eigenvectors @ rotation
