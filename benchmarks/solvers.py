"""`python -m benchmarks.solvers`: tuned library eigensolvers on one image.

It needs cvxopt, for its CHOLMOD, and pyamg.
"""

import cvxopt
import numpy as np
import pyamg
from cvxopt import cholmod
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, lobpcg

from benchmarks.direct import EIGENPAIR_COUNT, SHIFT, Matrix, build_eigenproblem, solve_with_superlu
from benchmarks.inputs import read_annotated_images
from benchmarks.models import load_bundled_detector
from benchmarks.timing import measure_seconds
from predseg.spectral.globalization import globalize


def solve_with_cholmod(laplacian: Matrix, degrees: Matrix) -> None:
    """Run shift-invert Lanczos with a sparse Cholesky factorisation."""
    lower = sparse.tril(laplacian - SHIFT * degrees).tocoo()
    matrix = cvxopt.spmatrix(lower.data, lower.row.astype(int), lower.col.astype(int))
    factors = cholmod.symbolic(matrix)
    cholmod.numeric(matrix, factors)

    def solve(vector: np.ndarray) -> np.ndarray:
        column = cvxopt.matrix(vector)
        cholmod.solve(factors, column)
        return np.asarray(column)

    inverse = LinearOperator(laplacian.shape, solve, dtype=float)
    eigsh(laplacian, EIGENPAIR_COUNT, degrees, sigma=SHIFT, OPinv=inverse, tol=1e-2)


def solve_with_pyamg(laplacian: Matrix, degrees: Matrix) -> None:
    """Run LOBPCG with an algebraic multigrid preconditioner."""
    multigrid = pyamg.smoothed_aggregation_solver((laplacian - SHIFT * degrees).tocsr())
    preconditioner = multigrid.aspreconditioner()
    initial_vectors = np.random.default_rng(0).normal(size=(degrees.shape[0], EIGENPAIR_COUNT))
    lobpcg(laplacian, initial_vectors, degrees, preconditioner, tol=1e-3, maxiter=40, largest=False)


def main() -> None:
    [(image, _)] = read_annotated_images(1)
    connectivity = load_bundled_detector("pixel").connectivity(image)
    solvers = {
        "SuperLU": solve_with_superlu,
        "CHOLMOD": solve_with_cholmod,
        "PyAMG": solve_with_pyamg,
    }
    for name, solve in solvers.items():
        print(f"{name:14}{measure_seconds(solve, *build_eigenproblem(connectivity)):.2f} s")
    globalize(connectivity)  # compiles the kernels
    print(f"{'globalize':14}{measure_seconds(globalize, connectivity):.2f} s")


if __name__ == "__main__":
    main()
