"""Sparse weighted graphs: construction from a stencil, coarsening, and the Laplacian."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from predseg.jit import kernel
from predseg.model.neighbourhood import Offset

# An edge is strong for a node if it has this fraction of the node's maximum weight. Aggregates
# that span weaker edges cannot represent the eigenvectors of thin shapes.
_STRONG_EDGE_FRACTION = 0.85


class Graph(NamedTuple):
    """A symmetric weight matrix W in compressed sparse row (CSR) format, and the node masses.

    The first entry of each row is its diagonal entry, with weight 0.
    """

    indptr: np.ndarray  # [nodes + 1] int32 index of each row's first entry
    indices: np.ndarray  # [entries] int32 column of each entry
    weights: np.ndarray  # [entries] float32
    mass: np.ndarray  # [nodes] float64 diagonal of M in the eigenproblem (D − W) v = λ M v


def build_stencil_graph(
    weights: np.ndarray, offsets: Sequence[Offset], normalised: bool = True
) -> Graph:
    """Build the graph in which `weights[k, y, x]` joins cell (y, x) to the cell `offsets[k]` away.

    A weight of 0 means no edge. Nodes are in row-major order. The mass matrix M is the degree
    matrix D if `normalised`, and the identity otherwise.
    """
    flat_offsets = np.array([dy * weights.shape[2] + dx for dy, dx in offsets])
    graph = _build_csr_graph(weights.reshape(len(weights), -1), flat_offsets)
    return graph if normalised else graph._replace(mass=np.ones_like(graph.mass))


@kernel()
def _build_csr_graph(weights: np.ndarray, flat_offsets: np.ndarray) -> Graph:
    node_count = weights.shape[1]
    indptr, indices, values, degrees = _allocate_graph(node_count, node_count + 2 * weights.size)
    entry = 0
    for node in range(node_count):
        indices[entry], values[entry] = node, 0
        entry += 1
        degree = np.float64(0)
        for k, offset in enumerate(flat_offsets):
            source = node - offset  # the node that stores the edge in the opposite direction
            source_weight = weights[k, source] if 0 <= source < node_count else np.float32(0)
            for neighbour, weight in ((source, source_weight), (node + offset, weights[k, node])):
                if weight > 0:
                    indices[entry], values[entry] = neighbour, weight
                    degree += weight
                    entry += 1
        indptr[node + 1], degrees[node] = entry, degree
    return Graph(indptr, indices[:entry], values[:entry], degrees)


@kernel()
def aggregate_nodes(graph: Graph) -> np.ndarray:
    """Partition `graph` into small aggregates, and return the int32 aggregate of each node.

    Aggregates follow strong edges, so they do not cross a contour.
    """
    indptr, indices, weights, mass = graph
    node_count = len(mass)
    strongest_entries = np.zeros(node_count, np.int64)
    for node in range(node_count):
        strongest_entries[node] = indptr[node] + weights[indptr[node] : indptr[node + 1]].argmax()
    thresholds = _STRONG_EDGE_FRACTION * weights[strongest_entries]
    aggregates = np.full(node_count, -1, np.int32)
    strong_neighbours = np.empty(np.diff(indptr).max(), np.int32)
    aggregate_count = 0
    # First pass: a node and its mutually strong neighbours form an aggregate if all are unassigned.
    for node in range(node_count):
        if aggregates[node] >= 0:
            continue
        strong_count = 0
        for entry in range(indptr[node], indptr[node + 1]):
            neighbour = indices[entry]
            if weights[entry] >= max(thresholds[node], thresholds[neighbour]):
                if aggregates[neighbour] >= 0:
                    strong_count = 0
                    break
                strong_neighbours[strong_count] = neighbour
                strong_count += 1
        if strong_count:
            aggregates[node] = aggregate_count
            for neighbour in strong_neighbours[:strong_count]:
                aggregates[neighbour] = aggregate_count
            aggregate_count += 1
    # Second pass: each remaining node joins the first-pass aggregate with the largest sum of strong
    # edges to it. If there is none, it shares an aggregate with its strongest neighbour.
    first_pass = aggregates.copy()
    affinities = np.zeros(aggregate_count + 1, np.float32)  # index −1, no aggregate, stays 0
    for node in range(node_count):
        if aggregates[node] >= 0:
            continue
        best = -1
        for entry in range(indptr[node], indptr[node + 1]):
            aggregate = first_pass[indices[entry]]
            if aggregate >= 0 and weights[entry] >= thresholds[node]:
                affinities[aggregate] += weights[entry]
                if affinities[aggregate] > affinities[best]:
                    best = aggregate
        for entry in range(indptr[node], indptr[node + 1]):
            affinities[first_pass[indices[entry]]] = 0
        if best < 0:
            strongest_neighbour = indices[strongest_entries[node]]
            if aggregates[strongest_neighbour] < 0:
                aggregates[strongest_neighbour] = aggregate_count
                aggregate_count += 1
            best = aggregates[strongest_neighbour]
        aggregates[node] = best
    return aggregates


@kernel()
def contract_graph(graph: Graph, aggregates: np.ndarray, sorted_nodes: np.ndarray) -> Graph:
    """Return the graph with one node for each aggregate, in which weights and masses are summed.

    `aggregates` is the aggregate of each node, and `sorted_nodes` is `argsort(aggregates)`.
    """
    aggregate_count = aggregates.max() + 1
    indptr, indices, weights, mass = _allocate_graph(aggregate_count, len(graph.weights))
    latest_entries = np.full(aggregate_count, -1)  # of each column; stale if before the row's start
    entry, row = 0, -1
    for node in sorted_nodes:
        if aggregates[node] != row:
            row = aggregates[node]
            latest_entries[row], indices[entry], mass[row] = entry, row, 0
            entry += 1
        mass[row] += graph.mass[node]
        for fine_entry in range(graph.indptr[node], graph.indptr[node + 1]):
            column = aggregates[graph.indices[fine_entry]]
            if latest_entries[column] < indptr[row]:
                latest_entries[column], indices[entry], weights[entry] = entry, column, 0
                entry += 1
            weights[latest_entries[column]] += graph.weights[fine_entry]
        weights[indptr[row]] = 0
        indptr[row + 1] = entry
    return Graph(indptr, indices[:entry].copy(), weights[:entry].copy(), mass)


@kernel()
def compute_laplacian_entries(graph: Graph) -> np.ndarray:
    """Return the entries of M^−½ (D − W) M^−½, in the order of `graph.weights`."""
    indptr, indices, weights, mass = graph
    scale = 1 / np.sqrt(mass)
    values = np.empty_like(weights)
    for node in range(len(mass)):
        degree = 0.0
        for entry in range(indptr[node], indptr[node + 1]):
            degree += weights[entry]
            values[entry] = -weights[entry] * (scale[node] * scale[indices[entry]])
        values[indptr[node]] = degree / mass[node]
    return values


@kernel()
def _allocate_graph(node_count: int, entry_count: int) -> Graph:
    return Graph(
        np.zeros(node_count + 1, np.int32),
        np.empty(entry_count, np.int32),
        np.empty(entry_count, np.float32),
        np.empty(node_count),
    )
