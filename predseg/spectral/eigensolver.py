"""The smallest eigenpairs of graph Laplacians, by block preconditioned steepest descent.

An aggregation multigrid hierarchy is the preconditioner, and the eigenvectors of each level
initialise the next finer one. A batch of graphs with equal node counts is one block-diagonal
matrix. A block of vectors has the shape [graphs, nodes, vectors].
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from predseg.errors import ConvergenceError
from predseg.model.devices import full_precision
from predseg.spectral.graph import Graph, aggregate_nodes, compute_laplacian_entries, contract_graph

_DEFAULT_TOLERANCE = 5e-4  # on the relative change of every eigenvalue in one step
_COARSE_TOLERANCE = 5e-3  # the same, on all levels but the finest
_GUARD_VECTOR_COUNT = 7  # extra vectors, which accelerate the last requested one's convergence
_MAX_DENSE_NODES = 200  # a level of at most this size is solved with a dense eigensolver
_JACOBI_DAMPING = (0.7, 1.3)  # of two Jacobi steps, which together damp every mode
# Piecewise constant vectors have a higher energy than smooth ones, so the coarse correction is too
# small and is multiplied by this factor. With a factor of 2 or more, the cycles diverge.
_OVERCORRECTION = 1.8

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


@full_precision()
def compute_smallest_eigenpairs(
    graphs: Sequence[Graph],
    count: int,
    device: str | torch.device = "cpu",
    tolerance: float = _DEFAULT_TOLERANCE,
    max_steps: int = 100,
) -> tuple[Tensor, Tensor]:
    """Solve (D − W) v = λ M v for the `count` smallest eigenpairs, excluding the constant v.

    `graphs` must be connected and have equal node counts. Return the ascending eigenvalues,
    [graphs, count], and the eigenvectors, [graphs, nodes, count]. Raise `ConvergenceError` if an
    eigenvalue's relative change per step still exceeds `tolerance` after `max_steps`.
    """
    block_size = 1 + count + _GUARD_VECTOR_COUNT
    level = _MultigridLevel(graphs, torch.device(device), min_nodes=3 * block_size)
    values, vectors, error = _solve_level(level, count, block_size, tolerance, max_steps)
    if not error <= tolerance:  # also true for NaN
        raise ConvergenceError(
            f"The eigensolver did not converge in max_steps={max_steps}: its estimated relative "
            f"error {error:.2g} exceeds tolerance={tolerance:g}."
        )
    mass = torch.from_numpy(np.stack([graph.mass for graph in graphs])).to(vectors)
    return values[:, 1 : count + 1], vectors[..., 1 : count + 1] * mass.rsqrt()[..., None]


def _solve_level(
    level: _MultigridLevel, count: int, block_size: int, tolerance: float, max_steps: int
) -> tuple[Tensor, Tensor, float]:
    """Return `block_size` eigenpairs of `level`, and the relative error of values 1 to `count`."""
    if level.coarser is None:
        vectors = level.eigenvectors[..., :block_size].contiguous()
        return level.eigenvalues[:, :block_size], vectors, 0.0
    _, coarse, _ = _solve_level(level.coarser, count, block_size, _COARSE_TOLERANCE, max_steps)
    vectors = level.interpolate_block(coarse)
    products = level.apply_laplacian(vectors)
    values, coefficients = _solve_rayleigh_ritz(
        vectors.mT @ products, vectors.mT @ vectors, block_size
    )
    vectors, products = vectors @ coefficients, products @ coefficients
    error = math.inf
    for _ in range(max_steps):
        residuals = products.addcmul_(vectors, values[:, None], value=-1)
        new_values, vectors, predicted_decrease = _take_descent_step(
            level, values, vectors, residuals
        )
        # If the descent stagnates, the actual decrease is small but the predicted one is not.
        decrease = torch.maximum((values - new_values).abs(), predicted_decrease.abs())
        values, error = new_values, float((decrease / new_values.abs())[:, 1 : count + 1].max())
        if error <= tolerance:
            break
        products = level.apply_laplacian(vectors)
    return values, vectors, error


def _take_descent_step(
    level: _MultigridLevel, values: Tensor, vectors: Tensor, residuals: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the Ritz pairs in the span of `vectors` and the preconditioned `residuals`.

    The third result is the decrease of each eigenvalue that its residual predicted.
    """
    block_size = values.shape[1]
    directions = level.apply_preconditioner(residuals)
    # The preconditioner amplifies the lowest modes, which in float32 would mask all the others.
    # So orthogonalise against the current vectors.
    directions.baddbmm_(vectors, vectors.mT @ directions, alpha=-1)
    residual_overlap, vector_overlap = residuals.mT @ directions, vectors.mT @ directions
    stiffness = _assemble_symmetric(
        values.diag_embed(),
        residual_overlap + values[..., None] * vector_overlap,
        directions.mT @ level.apply_laplacian(directions),
    )
    gram = _assemble_symmetric(
        torch.ones_like(values).diag_embed(), vector_overlap, directions.mT @ directions
    )
    new_values, coefficients = _solve_rayleigh_ritz(stiffness, gram, block_size)
    new_vectors = vectors @ coefficients[:, :block_size]
    new_vectors.baddbmm_(directions, coefficients[:, block_size:])
    return new_values, new_vectors, residual_overlap.diagonal(0, 1, 2)


def _assemble_symmetric(top_left: Tensor, top_right: Tensor, bottom_right: Tensor) -> Tensor:
    top, bottom = torch.cat([top_left, top_right], 2), torch.cat([top_right.mT, bottom_right], 2)
    return torch.cat([top, bottom], 1)


def _solve_rayleigh_ritz(stiffness: Tensor, gram: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the `count` smallest eigenpairs of `stiffness` c = λ `gram` c.

    `gram` may be nearly singular, because the basis may be nearly linearly dependent.
    """
    scale = gram.diagonal(0, 1, 2).double().clamp_min(1e-30).rsqrt()[..., None]
    gram_values, gram_vectors = torch.linalg.eigh(scale * gram * scale.mT)
    is_independent = gram_values > 1e-4
    basis = scale * gram_vectors * gram_values.rsqrt().where(is_independent, 0)[:, None]
    reduced = basis.mT @ stiffness.double() @ basis
    # Shift the numerically dependent directions above the spectrum, so that none is selected.
    shift = 2 * reduced.abs().sum((1, 2))[:, None]
    values, vectors = torch.linalg.eigh(reduced + (shift * ~is_independent).diag_embed())
    return values[:, :count].float(), (basis @ vectors[..., :count]).float()


class _MultigridLevel:
    """The Laplacian A = M^−½ (D − W) M^−½ of each graph in a batch, and the coarser levels.

    Coarsening stops at `min_nodes`. The coarsest level has no `coarser`, but has the full
    decomposition in `eigenvalues` and `eigenvectors`.
    """

    def __init__(self, graphs: Sequence[Graph], device: torch.device, min_nodes: int) -> None:
        self._node_count = len(graphs[0].mass)
        blocks = [
            (graph.indptr, graph.indices, compute_laplacian_entries(graph)) for graph in graphs
        ]
        self._laplacian = _build_block_diagonal(blocks, self._node_count, device)
        diagonals = np.stack([entries[indptr[:-1]] for indptr, _, entries in blocks])
        self._inverse_diagonal = torch.from_numpy(1 / diagonals).to(device)[..., None]
        self.coarser: _MultigridLevel | None = None
        if self._node_count > max(_MAX_DENSE_NODES, min_nodes):
            self._build_coarser_level(graphs, device, min_nodes)
        else:
            identity = torch.eye(self._node_count, device=device).repeat(len(graphs), 1, 1)
            values, vectors = torch.linalg.eigh(self.apply_laplacian(identity).double())
            self.eigenvalues, self.eigenvectors = values.float(), vectors.float()
            # The pseudo-inverse omits the first eigenvalue, which is 0.
            scaled_vectors = vectors[..., 1:] / values[:, None, 1:].clamp_min(1e-9)
            self._pseudo_inverse = (scaled_vectors @ vectors[..., 1:].mT).float()

    def apply_laplacian(self, block: Tensor) -> Tensor:
        """Return A `block`."""
        return _multiply_block(self._laplacian, block)

    def interpolate_block(self, coarse_block: Tensor) -> Tensor:
        """Prolong `coarse_block` to this level, and smooth it across the aggregates' boundaries."""
        block = _multiply_block(self._prolongation, coarse_block)
        for damping in _JACOBI_DAMPING:
            block.addcmul_(self._inverse_diagonal, self.apply_laplacian(block), value=-damping)
        return block

    def apply_preconditioner(self, rhs: Tensor) -> Tensor:
        """Approximate A⁻¹ `rhs` by one W-cycle."""
        if self.coarser is None:
            return self._pseudo_inverse @ rhs
        block = rhs * (_JACOBI_DAMPING[0] * self._inverse_diagonal)
        coarse_rhs = _multiply_block(self._restriction, self._compute_residual(block, rhs))
        correction = self.coarser.apply_preconditioner(coarse_rhs)
        if self.coarser.coarser is not None:
            correction += self.coarser.apply_preconditioner(
                self.coarser._compute_residual(correction, coarse_rhs)
            )
        block.flatten(0, 1).addmm_(
            self._prolongation, correction.flatten(0, 1), alpha=_OVERCORRECTION
        )
        for damping in _JACOBI_DAMPING:
            block.addcmul_(
                self._inverse_diagonal, self._compute_residual(block, rhs), value=damping
            )
        return block

    def _compute_residual(self, block: Tensor, rhs: Tensor) -> Tensor:
        residual = torch.addmm(rhs.flatten(0, 1), self._laplacian, block.flatten(0, 1), alpha=-1)
        return residual.view_as(block)

    def _build_coarser_level(
        self, graphs: Sequence[Graph], device: torch.device, min_nodes: int
    ) -> None:
        partitions = [aggregate_nodes(graph) for graph in graphs]
        coarse_count = max(min_nodes, *(int(aggregates.max()) + 1 for aggregates in partitions))
        coarse_graphs, prolongations, restrictions = [], [], []
        for graph, aggregates in zip(graphs, partitions, strict=True):
            _split_aggregates(aggregates, coarse_count)
            sorted_nodes = np.argsort(aggregates, kind="stable").astype(np.int32)
            coarse_graph = contract_graph(graph, aggregates, sorted_nodes)
            coarse_graphs.append(coarse_graph)
            weights = np.sqrt(graph.mass / coarse_graph.mass[aggregates]).astype(np.float32)
            fine_indptr = np.arange(self._node_count + 1, dtype=np.int32)
            coarse_indptr = np.searchsorted(aggregates[sorted_nodes], np.arange(coarse_count + 1))
            prolongations.append((fine_indptr, aggregates, weights))
            restrictions.append(
                (coarse_indptr.astype(np.int32), sorted_nodes, weights[sorted_nodes])
            )
        self._prolongation = _build_block_diagonal(prolongations, coarse_count, device)
        self._restriction = _build_block_diagonal(restrictions, self._node_count, device)
        self.coarser = _MultigridLevel(coarse_graphs, device, min_nodes)


def _split_aggregates(aggregates: np.ndarray, aggregate_count: int) -> None:
    """Move single nodes into new aggregates, in place, until there are `aggregate_count`.

    All coarse graphs of a batch must have the same node count.
    """
    new_aggregates = np.arange(aggregates.max() + 1, aggregate_count)
    if len(new_aggregates):
        first_nodes = np.unique(aggregates, return_index=True)[1]
        candidates = np.delete(np.arange(len(aggregates)), first_nodes)
        selection = np.linspace(0, len(candidates), len(new_aggregates), endpoint=False).astype(int)
        aggregates[candidates[selection]] = new_aggregates


def _build_block_diagonal(
    blocks: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]],
    column_count: int,
    device: torch.device,
) -> Tensor:
    """Build a CSR tensor from `(indptr, indices, values)` blocks of `column_count` columns each."""
    indptr_parts, index_parts, value_parts = ([array] for array in blocks[0])
    for block_index, (indptr, indices, values) in enumerate(blocks[1:], start=1):
        indptr_parts.append(indptr[1:] + indptr_parts[-1][-1])
        index_parts.append(indices + block_index * column_count)
        value_parts.append(values)
    crow_indices, col_indices, entries = (
        torch.from_numpy(np.concatenate(parts))
        for parts in (indptr_parts, index_parts, value_parts)
    )
    size = len(crow_indices) - 1, len(blocks) * column_count
    matrix = torch.sparse_csr_tensor(
        crow_indices, col_indices, entries, size, check_invariants=False
    )
    return matrix.to(device)


def _multiply_block(matrix: Tensor, block: Tensor) -> Tensor:
    return (matrix @ block.flatten(0, 1)).unflatten(0, (len(block), -1))
