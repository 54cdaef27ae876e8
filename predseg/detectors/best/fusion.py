"""Fusion of the spectral contours of `best` with the predictions of its distilled students."""

import numpy as np
from scipy import ndimage

from predseg.detectors.params import FusionParams
from predseg.spectral.hierarchy import compute_ucm

_UCM_SIGMA = 1.5  # pixels
_OPEN_CONTOUR_WEIGHT = 0.03  # of a contour that bounds no region
_SURROUND_RADIUS = 14  # pixels
_SURROUND_FRACTION = 0.12  # edges below this fraction of the surround's maximum are attenuated


def fuse_edge_maps(
    spectral_odds: np.ndarray,
    decoder_odds: np.ndarray,
    params: FusionParams,
    fast_odds: np.ndarray | None = None,
) -> np.ndarray:
    """Return the [H, W] edge strength that is fused from [H, W] maps of contour odds.

    The maps are raised to their powers in `params` and multiplied. With `params.closure`, the
    product is reweighted by its own UCM, which favours contours that bound regions. Unless
    `params.halo` is set, surround suppression follows.
    """
    odds = spectral_odds**params.spectral_power * decoder_odds**params.decoder_power
    if fast_odds is not None:
        odds *= fast_odds**params.fast_power
    if params.closure:
        ucm = compute_ucm(odds / (1 + odds))[2::2, 2::2]
        odds *= ndimage.gaussian_filter(ucm, _UCM_SIGMA) + _OPEN_CONTOUR_WEIGHT
    return (odds if params.halo else _suppress_surround(odds)) ** params.power


def _suppress_surround(odds: np.ndarray) -> np.ndarray:
    """Attenuate weak edges next to strong ones.

    The backbone's patches overlap a strong contour, which causes false responses parallel to it.
    """
    local_max = ndimage.maximum_filter(odds, 2 * _SURROUND_RADIUS + 1)
    threshold = _SURROUND_FRACTION * ndimage.gaussian_filter(local_max, _SURROUND_RADIUS / 3)
    return odds * (odds / (threshold + 1e-20)).clip(max=1) ** 1.5
