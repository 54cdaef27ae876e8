"""Contours from one model's connectivity at several image scales, with a region hierarchy.

These are the parts of gPb-owt-ucm that the paper's globalization omits. None uses annotations.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from predseg.model.neighbourhood import get_pair_slices
from predseg.ops.filters import EdgeResponse
from predseg.ops.nms import compute_structure_tensor_normals
from predseg.ops.resize import resize_image
from predseg.spectral.connectivity import Connectivity
from predseg.spectral.globalization import compute_global_edges, validate_cell_count
from predseg.spectral.hierarchy import compute_ucm
from predseg.spectral.params import GlobalizeParams, MultiscaleParams

_TEXTURE_OFFSETS = (0, 1), (1, 0)
_MIN_TEXTURE_ENERGY = 0.2  # below this energy, a region counts as smooth
_UCM_QUANTILE = 0.9  # of the edge strength; it is mapped to a UCM level of 0.5
_UCM_SIGMA = 1  # pixels
_OPEN_CONTOUR_WEIGHT = 0.1  # of a contour that bounds no region


def compute_multiscale_edges(
    extract_connectivity: Callable[[np.ndarray], Connectivity],
    image: np.ndarray,
    params: GlobalizeParams,
    multiscale: MultiscaleParams,
    device: str = "cpu",
) -> EdgeResponse:
    """Return the [H, W] edges of `image` ([H, W, 3] uint8) before non-maximum suppression.

    The strength is the geometric mean over `multiscale.scales`, reweighted by its own UCM.
    """
    shape, connectivities = image.shape[:2], {}
    for scale in sorted(multiscale.scales):
        scaled_shape = tuple(max(round(scale * length), 1) for length in shape)
        scaled_image = resize_image(image, scaled_shape, Image.Resampling.LANCZOS)
        connectivities[scale] = connectivity = extract_connectivity(scaled_image)
        validate_cell_count(connectivity.log_odds[0].size, (shape[0], shape[1]), params)

    texture = compute_texture(connectivities[max(connectivities)])
    strength = np.ones(shape, np.float32)
    for scale, connectivity in connectivities.items():
        if scale < 1:
            connectivity = add_feature(connectivity, texture, multiscale.texture_precision)
        edges = compute_global_edges(_map_to_image(connectivity, shape), params, device)
        strength *= edges.strength ** (1 / len(connectivities))
    if multiscale.hierarchy_power and strength.any():
        strength *= _compute_hierarchy_weights(strength) ** multiscale.hierarchy_power
    return EdgeResponse(strength, compute_structure_tensor_normals(strength))


def compute_texture(connectivity: Connectivity) -> np.ndarray:
    """Return the [h, w] log amplitude of the feature differences between adjacent cells.

    Downsampling averages a texture away, so this restores it as a feature of the coarse scales.
    """
    energy = np.full(connectivity.log_odds.shape[1:], _MIN_TEXTURE_ENERGY, np.float32)
    for offset in _TEXTURE_OFFSETS:
        log_odds = connectivity.log_odds[connectivity.offsets.index(offset)]
        energy += np.where(np.isfinite(log_odds), log_odds.max() - log_odds, 0)
    return ndimage.median_filter(np.log(energy) / 2, 3)  # removes the trace of a thin edge


def add_feature(connectivity: Connectivity, feature: np.ndarray, precision: float) -> Connectivity:
    """Subtract ½ `precision` d² from the log-odds, for the differences d of a map `feature`.

    `feature` covers the image at any resolution, and is averaged over each cell.
    """
    log_odds = connectivity.log_odds.copy()
    feature = resize_image(feature, log_odds.shape[1:], Image.Resampling.BOX)
    for plane, offset in zip(log_odds, connectivity.offsets, strict=True):
        centres, neighbours = get_pair_slices(offset, *feature.shape)
        plane[*centres] -= precision / 2 * (feature[*centres] - feature[*neighbours]) ** 2
    return replace(connectivity, log_odds=log_odds)


def _map_to_image(connectivity: Connectivity, shape: tuple[int, ...]) -> Connectivity:
    """Return `connectivity` in the pixel coordinates of its image when resized to `shape`."""
    factors = np.divide(shape, connectivity.image_shape)
    stride = factors * connectivity.stride
    origin = factors * np.add(connectivity.origin, 0.5) - 0.5
    geometry: dict[str, Any] = {
        "stride": tuple(stride),
        "origin": tuple(origin),
        "image_shape": shape,
    }
    return replace(connectivity, **geometry)


def _compute_hierarchy_weights(strength: np.ndarray) -> np.ndarray:
    """Return [H, W] weights that are high on the region boundaries of the UCM of `strength`."""
    scale = max(np.quantile(strength, _UCM_QUANTILE), 1e-3 * strength.max())
    ucm = compute_ucm(strength / (strength + scale))[2::2, 2::2]
    return ndimage.gaussian_filter(ucm / (1 - ucm), _UCM_SIGMA) + _OPEN_CONTOUR_WEIGHT
