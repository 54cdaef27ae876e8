"""Operators on label images, in which each pixel contains the integer label of its region."""

import numpy as np
import scipy


def find_label_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return the [H, W] boolean boundary mask of [H, W] `labels`.

    A pixel is on a boundary if the 2×2 block of which it is the top-left corner, clipped to the
    image, contains more than one label.
    """
    padded = np.pad(labels, ((0, 1), (0, 1)), mode="edge")
    return (labels != padded[1:, :-1]) | (labels != padded[:-1, 1:]) | (labels != padded[1:, 1:])


def merge_labels(labels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Merge the two labels in each column of [2, n] `pairs`, and renumber `labels` from 0."""
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (labels.max() + 1,) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][labels]


def ucm_regions(ucm2: np.ndarray, threshold: float) -> np.ndarray:
    """Return the segmentation of an ultrametric contour map (UCM) at one threshold.

    Parameters
    ----------
    ucm2 : ndarray, shape (2H + 1, 2W + 1)
        A UCM in the BSDS500 format, such as the result of `ContourDetector.regions`. Pixels are
        at the odd indices, and the entries between them are boundary strengths.
    threshold : float
        Only boundaries that are stronger than this separate regions, so a higher value gives
        fewer and larger regions.

    Returns
    -------
    labels : ndarray of int, shape (H, W)
        The region of each pixel, numbered from 1.
    """
    return scipy.ndimage.label(ucm2 <= threshold, np.ones((3, 3)))[0][1::2, 1::2]
