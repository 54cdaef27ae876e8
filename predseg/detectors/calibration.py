"""Calibration: one scale per model that maps its edge strengths to the range 0–1."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from predseg.detectors.params import CalibrateParams
from predseg.errors import InputError

UINT16_MAX = 2**16 - 1


class Calibration(NamedTuple):
    """Maps x to x / (x + scale) if `soft`, and otherwise to min(x / scale, 1).

    The soft curve never clips, and spreads evenly spaced thresholds over the whole range of recall.
    Both curves are monotonic, so they preserve the ranking of pixels across all images.
    """

    scale: float
    soft: bool

    def apply(self, strength: np.ndarray) -> np.ndarray:
        """Return `strength` mapped to 0–1 and quantised to 16 bits, as float64."""
        ratio = strength / self.scale
        return quantise_to_16_bits(ratio / (1 + ratio) if self.soft else ratio.clip(max=1))


ODDS_CALIBRATION = Calibration(1, soft=True)  # converts odds to probabilities


def fit_calibration(strengths: Iterable[np.ndarray], params: CalibrateParams) -> Calibration:
    """Fit the scale, without annotations, as the mean `params.quantile` of the maps `strengths`."""
    scale = float(np.mean([np.quantile(strength, params.quantile) for strength in strengths]))
    if not scale > 0:
        raise InputError(
            f"Calibration failed: the mean {params.quantile:g} quantile of the contour maps is "
            f"{scale:g}, but must be positive."
        )
    return Calibration(scale, params.soft)


def quantise_to_16_bits(values: np.ndarray) -> np.ndarray:
    """Round `values` in 0–1 to float64 multiples of 1 / 65535, the levels of a 16-bit image."""
    levels = np.multiply(values, UINT16_MAX, dtype=float)
    return np.divide(np.rint(levels, out=levels), UINT16_MAX, out=levels)
