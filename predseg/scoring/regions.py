"""The region benchmark for one image: covering, Rand index and variation of information.

All three follow from the contingency table of predicted and annotated regions. For a UCM, the
table is updated by union-find as the threshold rises and regions merge.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from predseg.jit import kernel


class RegionMeasures(NamedTuple):
    """The region measures of one image. Each array has one value per threshold."""

    covered_area: np.ndarray  # the annotated regions' areas, each weighted by its best IoU
    best_covered_area: float  # the same with the best threshold for each annotated region
    annotated_area: int  # pixels, summed over annotators
    prediction_covering: np.ndarray  # the covering of the predicted regions by the annotated ones
    rand_index: np.ndarray  # averaged over annotators
    variation_of_information: np.ndarray  # in bits, averaged over annotators


class _ContingencyTable(NamedTuple):
    """The intersection areas of regions, as a sparse COO matrix that is sorted by column."""

    rows: np.ndarray  # predicted regions
    columns: np.ndarray  # the regions of all annotators, numbered consecutively
    areas: np.ndarray  # pixels


def measure_ucm(
    ucm2: np.ndarray, thresholds: np.ndarray, annotations: Sequence[np.ndarray]
) -> RegionMeasures:
    """Compare the [2H + 1, 2W + 1] `ucm2` at each threshold with the [H, W] label `annotations`.

    The regions at a threshold are the 8-connected components of `ucm2 <= threshold`.
    """
    return _compute_measures(_generate_ucm_tables(ucm2, thresholds, annotations), len(annotations))


def measure_segmentations(
    segmentations: Iterable[np.ndarray], annotations: Sequence[np.ndarray]
) -> RegionMeasures:
    """Compare each of `segmentations` with `annotations`. Both are [H, W] label images."""
    tables = (
        _build_table(np.unique(labels).searchsorted(labels), annotations)
        for labels in segmentations
    )
    return _compute_measures(tables, len(annotations))


def _compute_measures(tables: Iterable[_ContingencyTable], annotator_count: int) -> RegionMeasures:
    covered_areas, measures = [], []
    for rows, columns, intersections in tables:
        predicted_areas = np.bincount(rows, intersections) / annotator_count
        annotated_areas = np.bincount(columns, intersections)
        pixel_count = predicted_areas.sum()

        iou = intersections / (predicted_areas[rows] + annotated_areas[columns] - intersections)
        covered_areas.append(_compute_group_maxima(columns, iou) * annotated_areas)
        prediction_covering = _compute_group_maxima(rows, iou) @ predicted_areas / pixel_count

        areas = predicted_areas, annotated_areas, intersections
        discordant_pairs = _compute_partition_distance(np.square, areas, annotator_count)
        bits = _compute_partition_distance(lambda n: n * np.log2(n), areas, annotator_count)
        rand_index = 1 - discordant_pairs / (pixel_count * (pixel_count - 1))
        measures.append((prediction_covering, rand_index, bits / pixel_count))
    return RegionMeasures(
        np.sum(covered_areas, axis=1),
        np.max(covered_areas, axis=0).sum(),
        int(annotated_areas.sum()),
        *np.transpose(measures),
    )


def _compute_group_maxima(group_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    maxima = np.zeros(group_indices.max() + 1)
    np.maximum.at(maxima, group_indices, values)
    return maxima


def _compute_partition_distance(
    f: Callable[[np.ndarray], np.ndarray], areas: Sequence[np.ndarray], annotator_count: int
) -> float:
    """Return Σ f(predicted) + Σ f(annotated) − 2 Σ f(intersection), averaged over annotators.

    With f(n) = n², this counts the discordant pixel pairs of the Rand index. With f(n) = n log n,
    it is the variation of information times the pixel count.
    """
    predicted_sum, annotated_sum, intersection_sum = (f(values).sum() for values in areas)
    return predicted_sum + (annotated_sum - 2 * intersection_sum) / annotator_count


def _build_table(labels: np.ndarray, annotations: Sequence[np.ndarray]) -> _ContingencyTable:
    """Return the contingency table of `annotations` and the [H, W] non-negative `labels`."""
    entries, column_count = [], 0
    for annotation in annotations:
        rows, regions, areas = _count_runs(labels.ravel(), np.ravel(annotation).astype(float))
        order = regions.argsort()
        columns = column_count + np.cumsum(np.diff(regions[order], prepend=regions.min()) > 0)
        entries.append((rows[order], columns, areas[order]))
        column_count = columns[-1] + 1
    return _sum_duplicates(*map(np.concatenate, zip(*entries, strict=True)))


def _generate_ucm_tables(
    ucm2: np.ndarray, thresholds: np.ndarray, annotations: Sequence[np.ndarray]
) -> Iterator[_ContingencyTable]:
    """Yield the contingency table of `ucm2` and `annotations` at each ascending threshold."""
    # The union-find nodes are the regions at the first threshold, then the boundary points in the
    # order in which the thresholds remove them. A removed point is merged with its neighbours.
    nodes, region_count = ndimage.label(np.pad(ucm2 <= thresholds[0], 1), np.ones((3, 3)))
    y, x = np.nonzero(nodes[1:-1, 1:-1] == 0)
    removal_indices = thresholds.searchsorted(ucm2[y, x]).astype(np.uint16)
    order = removal_indices.argsort(kind="stable")
    points = ((y + 1) * nodes.shape[1] + x + 1)[order]
    nodes.ravel()[points] = region_count + 1 + np.arange(len(points))
    stops = removal_indices[order].searchsorted(np.arange(len(thresholds)), "right")

    parents, row_roots = np.tile(np.arange(region_count + 1 + len(points)), (2, 1))
    table, start = _build_table(nodes[2:-1:2, 2:-1:2], annotations), 0
    for index, stop in enumerate(stops):
        if stop > start or index == 0:
            _merge_with_neighbours(parents, nodes.ravel(), nodes.shape[1], points[start:stop])
            rows, row_roots = _relabel_rows(parents, row_roots, table.rows)
            table, start = _sum_duplicates(rows, table.columns, table.areas), stop
        yield table


@kernel()
def _count_runs(
    labels: np.ndarray, annotation: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (label, annotated region, area) entries for two flattened label images.

    A pair has several entries only if its label overlaps another region between them.
    """
    rows, regions, areas = np.empty(len(labels), np.int64), annotation.copy(), np.zeros(len(labels))
    last_entry, count = np.full(labels.max() + 1, -1), 0
    for pixel, label in enumerate(labels):
        if last_entry[label] < 0 or regions[last_entry[label]] != annotation[pixel]:
            last_entry[label], rows[count], regions[count] = count, label, annotation[pixel]
            count += 1
        areas[last_entry[label]] += 1
    return rows[:count], regions[:count], areas[:count]


@kernel()
def _sum_duplicates(rows: np.ndarray, columns: np.ndarray, areas: np.ndarray) -> _ContingencyTable:
    """Return a table with one entry per (row, column), from entries that are sorted by column."""
    table = _ContingencyTable(np.empty_like(rows), np.empty_like(columns), np.zeros_like(areas))
    last_entry, count = np.full(rows.max() + 1, -1), 0
    for index, row in enumerate(rows):
        if last_entry[row] < 0 or table.columns[last_entry[row]] != columns[index]:
            last_entry[row], table.rows[count], table.columns[count] = count, row, columns[index]
            count += 1
        table.areas[last_entry[row]] += areas[index]
    return _ContingencyTable(table.rows[:count], table.columns[:count], table.areas[:count])


@kernel()
def _merge_with_neighbours(
    parents: np.ndarray, nodes: np.ndarray, width: int, points: np.ndarray
) -> None:
    """Merge each of `points` with its 8-neighbours that are already removed.

    `nodes` is the flattened image of node indices, which ascend in the order of removal. The
    padding has index 0.
    """
    for point in points:
        node = root = np.int64(nodes[point])
        for middle in point - width, point, point + width:
            for neighbour in nodes[middle - 1], nodes[middle], nodes[middle + 1]:
                if 0 < neighbour < node:
                    neighbour_root = _find_root(parents, neighbour)
                    parents[max(root, neighbour_root)] = min(root, neighbour_root)
                    root = min(root, neighbour_root)


@kernel()
def _relabel_rows(
    parents: np.ndarray, row_roots: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `rows` renumbered from 0 after merges, and the root node of each new row.

    `row_roots` has the root node of each row before the merges.
    """
    roots = np.array([_find_root(parents, node) for node in row_roots[: rows.max() + 1]])
    is_used = np.zeros(len(roots), np.bool_)
    is_used[rows] = True
    unique_roots = np.unique(roots[is_used])
    return np.searchsorted(unique_roots, roots)[rows], unique_roots


@kernel(inline="always")
def _find_root(parents: np.ndarray, node: int) -> np.int64:
    while parents[node] != node:
        parents[node] = parents[parents[node]]  # path halving
        node = parents[node]
    return np.int64(node)
