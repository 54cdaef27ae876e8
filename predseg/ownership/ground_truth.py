"""Ownership ground truth: its derivation from a scene's depth, and its storage in uint8 crops."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from predseg.data.synthetic.compositing import Scene

# The channels of a packed crop.
RGB_CHANNELS, SIDE_CHANNEL, CATEGORY_CHANNEL, SURFACE_CHANNEL = slice(0, 3), 3, 4, 5
CROP_CHANNELS = 6

_ANGLE_BINS = 252  # a multiple of 4, so that horizontal and vertical sides are stored exactly
_BIN_ANGLES = np.arange(_ANGLE_BINS) * (2 * np.pi / _ANGLE_BINS)
# [2, 1 + bins]: the (dy, dx) vector for each value of SIDE_CHANNEL. Value 0 means no contour.
SIDE_VECTORS = np.pad(
    np.array([np.sin(_BIN_ANGLES), np.cos(_BIN_ANGLES)], np.float32), ((0, 0), (1, 0))
)

_WINDOW_RADIUS = 2  # of the window from which a contour pixel's side is estimated
_FOUR_NEIGHBOURHOOD = ndimage.generate_binary_structure(2, 1)


class GroundTruth(NamedTuple):
    """The ownership annotation of one image. A contour consists of its owner's outermost pixels."""

    side: np.ndarray  # [2, H, W]: (dy, dx) unit vector towards the owner; zero outside contours
    categories: np.ndarray  # [H, W]: the owner's category on contours, and 0 elsewhere
    surfaces: np.ndarray  # [H, W]: instance labels, with 0 for the background

    @property
    def contours(self) -> np.ndarray:
        """The [H, W] mask of contour pixels."""
        return compute_contour_mask(self.side)

    @property
    def overlaps(self) -> np.ndarray:
        """The [H, W] mask of contour pixels that have an object on both sides."""
        no_background = ndimage.minimum_filter(self.surfaces, footprint=_FOUR_NEIGHBOURHOOD) > 0
        return self.contours & no_background


def compute_contour_mask(side: np.ndarray) -> np.ndarray:
    """Return the [H, W] mask of the pixels at which `side` ([2, H, W]) is nonzero."""
    return np.logical_or(*side)


def compute_ground_truth(scene: Scene) -> GroundTruth:
    """Assign each boundary between two surfaces of `scene` to the nearer surface."""
    min_label = ndimage.minimum_filter(scene.surfaces, footprint=_FOUR_NEIGHBOURHOOD)
    max_label = ndimage.maximum_filter(scene.surfaces, footprint=_FOUR_NEIGHBOURHOOD)
    y, x = np.nonzero(min_label != max_label)

    # [window pixels, boundary pixels]: which neighbours belong to another, farther surface.
    offsets = np.indices((2 * _WINDOW_RADIUS + 1,) * 2).reshape(2, -1, 1) - _WINDOW_RADIUS
    window = y + _WINDOW_RADIUS + offsets[0], x + _WINDOW_RADIUS + offsets[1]
    window_surfaces = np.pad(scene.surfaces, _WINDOW_RADIUS, "edge")[window]
    window_depth = np.pad(scene.depth, _WINDOW_RADIUS, "edge")[window]
    is_behind = (window_surfaces != scene.surfaces[y, x]) & (window_depth > scene.depth[y, x])

    # The side points away from the Gaussian-weighted centroid of those neighbours.
    squared_distances = (offsets**2).sum(0)
    direction = -(offsets * np.exp(-squared_distances / 4) * is_behind).sum(1)
    norm = np.hypot(*direction)
    # A line of width 1 has a farther surface on both sides, so its side is undefined.
    is_owner = (is_behind & (squared_distances == 1)).any(0) & (norm > 1e-6)
    if scene.ignore_mask is not None:
        is_owner &= ~scene.ignore_mask[y, x]

    side = np.zeros((2, *scene.surfaces.shape), np.float32)
    side[:, y[is_owner], x[is_owner]] = direction[:, is_owner] / norm[is_owner]
    return GroundTruth(side, scene.categories * compute_contour_mask(side), scene.surfaces)


def pack_crop(image: np.ndarray, ground_truth: GroundTruth) -> np.ndarray:
    """Pack `image` ([H, W, 3] uint8) and `ground_truth` into [H, W, CROP_CHANNELS] uint8.

    Sides are quantised by angle. Surface labels wrap around at 255, and only the background is 0.
    """
    angles = np.arctan2(*ground_truth.side)
    angle_bins = np.rint(angles * (_ANGLE_BINS / (2 * np.pi))) % _ANGLE_BINS
    surfaces = (ground_truth.surfaces % 255 + 1) * (ground_truth.surfaces > 0)
    channels = (angle_bins + 1) * ground_truth.contours, ground_truth.categories, surfaces
    return np.dstack([image, *(channel.astype(np.uint8) for channel in channels)])


def unpack_crop(crop: np.ndarray) -> tuple[np.ndarray, GroundTruth]:
    """Return the image and the ground truth that `pack_crop` stored in `crop`."""
    side = SIDE_VECTORS[:, crop[..., SIDE_CHANNEL]]
    ground_truth = GroundTruth(side, crop[..., CATEGORY_CHANNEL], crop[..., SURFACE_CHANNEL])
    return crop[..., RGB_CHANNELS], ground_truth
