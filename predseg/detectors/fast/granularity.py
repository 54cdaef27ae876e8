"""The settings that a granularity between 0 (object outlines) and 1 (every edge) stands for.

The network detects finer edges the larger it sees an image, so the main setting is its scale.
"""

from typing import Any, NamedTuple

import numpy as np

from predseg.detectors.bundled import DEFAULT_GRANULARITY
from predseg.errors import InputError


class GranularitySettings(NamedTuple):
    fine_scale: float  # the scale factor of the network's first pass
    coarse_scale: float  # that of its second pass, on the image rotated by 180°
    fine_weight: float  # of the first pass, in the mean of the two
    contrast_gain: float  # of the odds that the local contrast adds to the network's
    detail_weight: float  # of a finer pyramid level, in the mean with the coarser ones
    focus_gain: float  # above 1, softer edges count as sharp enough for a finer level


_ANCHORS = {
    0: GranularitySettings(1, 0.7, 0.5, 0, 0.15, 1),
    DEFAULT_GRANULARITY: GranularitySettings(1.25, 0.7, 0.58, 0.4, 0.7, 1),
    1: GranularitySettings(3, 2, 0.5, 3, 1, 6),
}


def interpolate_settings(granularity: float) -> GranularitySettings:
    """Return the settings of `granularity`, which are linear between the anchors."""
    validate_granularity(granularity)
    anchor_values = np.transpose(list(_ANCHORS.values()))
    return GranularitySettings(
        *(float(np.interp(granularity, list(_ANCHORS), values)) for values in anchor_values)
    )


def has_granularity(header: dict[str, Any]) -> bool:
    """Return whether the weight file with `header` is `fast`, or a `best` that contains it."""
    return header.get("kind") == "fast" or (header.get("kind") == "best" and "fast" in header)


def validate_granularity(granularity: float) -> None:
    if not 0 <= granularity <= 1:
        raise InputError(f"granularity is {granularity}, but must be in the range 0–1.")
