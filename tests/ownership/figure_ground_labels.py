"""A writer for MATLAB files in the format of Berkeley's figure/ground labels."""

import numpy as np
from scipy import ndimage
from scipy.io import savemat


def write_labels(path, figure):
    """Write labels in which two annotators mark the boolean mask `figure` as the foreground."""
    inner_boundary = figure & ~ndimage.binary_erosion(figure)
    outer_boundary = ndimage.binary_dilation(figure) & ~figure
    annotations = np.empty(2, object)
    for index in range(len(annotations)):
        annotations[index] = cell = np.empty(2, object)
        cell[0] = np.int16(inner_boundary) - outer_boundary
        cell[1] = np.ones((3, 2), np.int16)  # the reader ignores this entry
    path.parent.mkdir(parents=True, exist_ok=True)
    regions = np.uint8(1 + figure)
    savemat(path, {"gt": {"groundTruth": {"Segmentation": regions, "fg": annotations}}})
