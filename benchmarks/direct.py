"""The generalised eigenproblem as SciPy matrices, and its solution by direct factorisation."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from predseg.spectral.connectivity import Connectivity
from predseg.spectral.globalization import DEFAULT_GLOBALIZE_PARAMS, compute_graph_weights

EIGENPAIR_COUNT = DEFAULT_GLOBALIZE_PARAMS.eigenvectors + 1  # includes the constant eigenvector
SHIFT = -1e-7  # makes the singular Laplacian positive definite

type Matrix = sparse.csc_array


def build_eigenproblem(connectivity: Connectivity) -> tuple[Matrix, Matrix]:
    """Return the Laplacian D − W and the degree matrix D of the graph of `connectivity`."""
    weights = compute_graph_weights(connectivity.log_odds, DEFAULT_GLOBALIZE_PARAMS).astype(float)
    offsets = [dy * weights.shape[2] + dx for dy, dx in connectivity.offsets]
    diagonals = [plane.ravel()[:-offset] for plane, offset in zip(weights, offsets, strict=True)]
    upper = sparse.diags_array(diagonals, offsets=offsets).tocsc()
    degrees = sparse.diags_array((upper + upper.T).sum(0)).tocsc()
    return degrees - upper - upper.T, degrees


def solve_with_eigsh(laplacian: Matrix, degrees: Matrix) -> tuple[np.ndarray, ...]:
    """Return the smallest eigenvalues and their eigenvectors, by SciPy's default shift-invert."""
    return eigsh(laplacian, EIGENPAIR_COUNT, degrees, sigma=SHIFT)


def solve_with_superlu(laplacian: Matrix, degrees: Matrix) -> tuple[np.ndarray, ...]:
    """Like `solve_with_eigsh`, with the SuperLU settings that are fastest for this matrix."""
    factors = splu(laplacian - SHIFT * degrees, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
    inverse = LinearOperator(laplacian.shape, factors.solve, dtype=float)
    return eigsh(laplacian, EIGENPAIR_COUNT, degrees, sigma=SHIFT, OPinv=inverse)
