"""Checks for inputs whose scores would be misleading. Most need statistics of all images."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from predseg.errors import InputError, format_names, warn
from predseg.scoring import bitmaps
from predseg.scoring.metrics import BoundaryScores
from predseg.scoring.protocol import Protocol

# Thickness is the ratio of the pixel counts before and after thinning.
_THICK_MAP_RATIO = 2
_THICK_ANNOTATION_RATIO = 1.6
_FILLED_ANNOTATION_RATIO = 8
# The stored value of strength 1 in maps that use fewer bits than their dtype has.
_REDUCED_WHITE_LEVELS = {"uint8": [1], "uint16": [1, 255, 1023, 4095]}
_FAINT_DATASET_STRENGTH = 1 / 4  # the maximum of 14-bit data in 16 bits
_FAINT_MAP_STRENGTH = 1 / 16  # the maximum of 12-bit data in 16 bits


class MapStatistics(NamedTuple):
    """What the checks need to know about one edge map."""

    name: str
    dtype_name: str
    max_stored_value: float
    max_strength: float  # in 0–1, or 0 if the map is constant
    unthinned_counts: np.ndarray  # [thresholds]: predicted pixels before thinning


def infer_white_levels(maps: Sequence[MapStatistics]) -> dict[str, int]:
    """Return the white level of each integer dtype whose `maps` all use fewer bits than it has."""
    white_levels = {}
    for dtype_name, candidates in _REDUCED_WHITE_LEVELS.items():
        max_value = max(
            (edge_map.max_stored_value for edge_map in maps if edge_map.dtype_name == dtype_name),
            default=0,
        )
        if 0 < max_value <= candidates[-1]:
            white_level = min(candidate for candidate in candidates if candidate >= max_value)
            white_levels[dtype_name] = white_level
            if white_level > 1:
                warn(
                    f"The maximum of {maps[0].name} and the other 16-bit maps is {max_value:g}, "
                    f"so they were read as {white_level.bit_length()}-bit maps with the range "
                    f"0–{white_level}."
                )
    return white_levels


def warn_about_faint_maps(maps: Sequence[MapStatistics]) -> None:
    """Warn if all `maps`, or some of them, use only a small part of their dtype's range."""
    max_strength = max(edge_map.max_strength for edge_map in maps)
    if 0 < max_strength <= _FAINT_DATASET_STRENGTH:
        warn(
            f"The maximum strength of {maps[0].name} and the other maps is {max_strength:.3g}, so "
            "no pixel passes most thresholds. Check that they use the full range of their dtype."
        )
    elif faint_names := [
        edge_map.name for edge_map in maps if 0 < edge_map.max_strength <= _FAINT_MAP_STRENGTH
    ]:
        warn(
            f"Unlike the others, these maps use at most {_FAINT_MAP_STRENGTH:.0%} of the range of "
            f"their dtype: {format_names(faint_names)}"
        )


def warn_about_thick_maps(
    maps: Sequence[MapStatistics], scores: BoundaryScores, protocol: Protocol
) -> None:
    """Warn if `maps` are thick at the threshold of highest F and `protocol.nms` is off."""
    best_index = scores.curve[:, 3].argmax()
    unthinned_count = sum(edge_map.unthinned_counts[best_index] for edge_map in maps)
    thinned_count = scores.counts[:, best_index, 3].sum()
    if not protocol.nms and unthinned_count > _THICK_MAP_RATIO * thinned_count:
        warn(
            f"These maps are thick: thinning reduces {maps[0].name} and the others from "
            f"{unthinned_count} to {thinned_count} pixels at the best threshold. "
            "Published scores apply non-maximum suppression first, as --nms does."
        )


def prepare_annotations(
    annotations: Sequence[np.ndarray], name: str, protocol: Protocol
) -> tuple[Sequence[np.ndarray], float]:
    """Return `annotations`, thinned if `protocol.thin_truth`, and their resulting max thickness.

    Raise `InputError` if they contain filled shapes that `protocol` cannot score.
    """
    thinned = np.stack([bitmaps.pack(annotation) for annotation in annotations])
    unthinned_counts = bitmaps.count_pixels(thinned)
    for bitmap in thinned:
        bitmaps.thin(bitmap)
    thickness = float((unthinned_counts / np.maximum(bitmaps.count_pixels(thinned), 1)).max())
    # Only an unthinned prediction can match a filled shape.
    if thickness > _FILLED_ANNOTATION_RATIO and (protocol.thins_predictions or protocol.thin_truth):
        raise InputError(
            f"{name} contains filled shapes or very thick lines, which no contour can match: "
            f"{thickness:.1f} pixels per skeleton pixel, above the limit of "
            f"{_FILLED_ANNOTATION_RATIO}. The ground truth must be thin outlines."
        )
    if protocol.thin_truth:
        return [bitmaps.unpack(bitmap, annotations[0].shape[1]) for bitmap in thinned], 1
    return annotations, thickness


def warn_about_thick_annotations(thicknesses: Mapping[str, float]) -> None:
    """Warn if any of `thicknesses`, by ground-truth name, is high enough to limit recall."""
    thick = {name: ratio for name, ratio in thicknesses.items() if ratio > _THICK_ANNOTATION_RATIO}
    if thick:
        median_thickness = float(np.median(list(thick.values())))
        warn(
            f"The ground truth is thick or filled in {len(thick)} of {len(thicknesses)} images "
            f"({next(iter(thick))} is the first). Its lines are about {median_thickness:.1f} px "
            f"wide, so a perfect thin contour has a recall of only {1 / median_thickness:.0%}. "
            "--thin-truth thins them first."
        )
