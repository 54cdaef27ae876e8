"""The region hierarchy: an oriented watershed transform and an ultrametric contour map (UCM).

As in Arbeláez et al., an arc is the boundary between two adjacent watershed basins.
"""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from predseg.errors import PredsegError
from predseg.jit import kernel
from predseg.ops.labels import merge_labels
from predseg.ops.nms import compute_structure_tensor_normals

_ORIENTATION_SIGMA = 3  # pixels
# An arc that is perpendicular to the local contour loses this fraction of its strength. A value of
# 1 would break true contours, because the orientation of a short arc is noisy.
_ORIENTATION_PENALTY = 0.5
# The merge level of a region with fewer pixels is multiplied by sqrt(area / _SMALL_REGION_AREA).
_SMALL_REGION_AREA = 200


def compute_ucm(strength: np.ndarray, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return the [2H + 1, 2W + 1] float32 UCM of `strength`, the edge strength before NMS in 0–1.

    This is the BSDS500 format `ucm2`. Pixels are at the odd indices, and the entry between two
    pixels is the level at which their regions merge. (H, W) is `shape`, which may be larger than
    its default, `strength.shape`.
    """
    higra = import_higra()
    strength = strength.astype(np.float32)
    basins = _compute_watershed(strength)
    labels = _upsample_labels(basins, shape or strength.shape)
    if not basins.any():
        return np.zeros(2 * np.array(labels.shape) + 1, np.float32)
    basin_pairs, arc_weights, arc_lengths = _find_arcs(basins, strength)
    graph = higra.UndirectedGraph(int(basins.max()) + 1)
    graph.add_edges(*basin_pairs)
    tree, levels = higra.binary_partition_tree_average_linkage(graph, arc_weights, arc_lengths)
    arc_levels = _compute_arc_levels(tree, levels, basin_pairs, arc_weights, basins)
    tree, levels = higra.bpt_canonical(graph, arc_levels)
    return _rasterise_ucm(labels, lambda a, b: levels[tree.lowest_common_ancestor(a, b)])


@cache
def import_higra() -> Any:
    """Return the module `higra`, or raise `PredsegError` with installation instructions."""
    try:
        # Its docstrings have invalid escape sequences, which warn when they are byte-compiled.
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            import higra
    except ImportError as error:
        raise PredsegError(
            f"Regions need higra, which failed to import ({error}). Run `pip install higra`. "
            "On Linux aarch64, for which PyPI has neither a wheel nor a source distribution, "
            "install a C++ compiler and run "
            "`pip install git+https://github.com/higra/Higra@0.6.13`."
        ) from error
    return higra


def _compute_watershed(strength: np.ndarray) -> np.ndarray:
    """Return the basins of a watershed cut, which joins each pixel to its lowest neighbour."""
    padded, pixels = np.pad(strength, 1, constant_values=np.inf), np.arange(strength.size)
    width = strength.shape[1]
    # The keys are offsets of the flat pixel index. The minimum starts at the upper neighbour.
    neighbours = {-1: padded[1:-1, :-2], 1: padded[1:-1, 2:], width: padded[2:, 1:-1]}
    min_values, min_offsets = padded[:-2, 1:-1], np.full(strength.shape, -width)
    for offset, values in neighbours.items():
        min_offsets = np.where(values < min_values, offset, min_offsets)
        min_values = np.minimum(min_values, values)
    pixel_pairs = np.stack([pixels, pixels + min_offsets.ravel()])
    return merge_labels(pixels.reshape(strength.shape), pixel_pairs)


def _find_arcs(
    basins: np.ndarray, strength: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the [2, n] pairs of adjacent `basins`, and their arcs' [n] weights and [n] lengths.

    An arc consists of pairs of 4-connected pixels. Its weight is their mean `strength`, reduced
    where the arc's orientation differs from the contour's.
    """
    is_boundary = np.zeros((2, *basins.shape), bool)
    is_boundary[0, :-1] = basins[:-1] != basins[1:]
    is_boundary[1, :, :-1] = basins[:, :-1] != basins[:, 1:]
    axis, *coordinates = np.unravel_index(np.flatnonzero(is_boundary), is_boundary.shape)
    pixels, offsets = np.stack(coordinates), np.stack([1 - axis, axis])
    neighbours = pixels + offsets
    first, second = basins[*pixels].astype(np.int64), basins[*neighbours].astype(np.int64)
    basin_count = basins.max() + 1
    keys = np.minimum(first, second) * basin_count + np.maximum(first, second)
    arc_keys, arc_index, lengths = np.unique(keys, return_inverse=True, return_counts=True)

    # The offsets, all directed from the lower to the higher label, sum to the chord's normal.
    normal_y, normal_x = (
        np.bincount(arc_index, component * np.sign(second - first)) for component in offsets
    )
    contour_normals = compute_structure_tensor_normals(strength, _ORIENTATION_SIGMA)[*pixels]
    angle_difference = np.arctan2(normal_y, normal_x)[arc_index] - contour_normals
    # A strongly curved arc, whose chord is short, has no single orientation.
    is_straight = np.hypot(normal_y, normal_x) > lengths / 2
    misalignment = 1 - np.abs(np.cos(angle_difference))
    factors = 1 - _ORIENTATION_PENALTY * misalignment * is_straight[arc_index]
    pair_weights = factors * (strength[*pixels] + strength[*neighbours]) / 2
    weights = np.bincount(arc_index, pair_weights) / lengths
    return np.stack(np.divmod(arc_keys, basin_count)), weights, lengths.astype(float)


def _compute_arc_levels(
    tree: Any,
    levels: np.ndarray,
    basin_pairs: np.ndarray,
    arc_weights: np.ndarray,
    basins: np.ndarray,
) -> np.ndarray:
    """Return the level at which each arc merges in `tree`, lowered so small regions merge earlier.

    Only the weakest arc of a merge is lowered. Otherwise, a small region inside a contour would
    join the regions on both sides to each other.
    """
    areas = import_higra().attribute_area(tree, np.bincount(basins.ravel()).astype(float))
    merge_nodes = tree.lowest_common_ancestor(*basin_pairs)
    order = np.argsort(arc_weights, kind="stable")
    nodes, weakest_ranks = np.unique(merge_nodes[order], return_index=True)
    min_areas = np.minimum(areas[tree.child(0, nodes)], areas[tree.child(1, nodes)])
    arc_levels = levels[merge_nodes]
    arc_levels[order[weakest_ranks]] *= np.sqrt(min_areas / _SMALL_REGION_AREA).clip(max=1)
    return arc_levels


def _rasterise_ucm(
    labels: np.ndarray, get_merge_levels: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the UCM with `get_merge_levels(a, b)` between adjacent pixels of labels a and b."""
    ucm2 = np.zeros(2 * np.array(labels.shape) + 1, np.float32)
    for label_view, ucm_view in (labels, ucm2), (labels.T, ucm2.T):
        y, x = np.nonzero(label_view[:-1] != label_view[1:])
        if len(y):
            above, below = label_view[y, x].astype(np.int64), label_view[y + 1, x].astype(np.int64)
            levels = get_merge_levels(above, below)
            for dx in range(3):  # the entry between the two pixels, and the corners at its ends
                index = 2 * y + 2, 2 * x + dx
                ucm_view[index] = np.maximum(ucm_view[index], levels)
    return ucm2


def _upsample_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Upsample `labels` to `shape`, without the staircase artefacts of nearest-neighbour."""
    if labels.shape == shape:
        return labels
    rows, columns = (  # in the coordinates of the padded labels
        (np.arange(output_size) + 0.5) * input_size / output_size + 0.5
        for input_size, output_size in zip(labels.shape, shape, strict=True)
    )
    return _sample_labels(np.pad(labels, 1, mode="edge").astype(np.int32), rows, columns)


@kernel()
def _sample_labels(labels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the label with the largest total bilinear weight at each of `rows` × `columns`."""
    output = np.empty((len(rows), len(columns)), np.int32)
    for y in range(len(rows)):
        top = int(rows[y])
        dy = rows[y] - top
        for x in range(len(columns)):
            left = int(columns[x])
            dx = columns[x] - left
            top_left, top_right = labels[top, left], labels[top, left + 1]
            bottom_left, bottom_right = labels[top + 1, left], labels[top + 1, left + 1]
            output[y, x] = top_left
            if top_left == top_right == bottom_left == bottom_right:
                continue
            max_weight = 0.0
            for label in top_left, top_right, bottom_left, bottom_right:
                upper = (top_left == label) * (1 - dx) + (top_right == label) * dx
                lower = (bottom_left == label) * (1 - dx) + (bottom_right == label) * dx
                weight = upper * (1 - dy) + lower * dy
                if weight > max_weight:
                    output[y, x] = label
                    max_weight = weight
    return output
