import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, ndimage

from predseg.errors import ConvergenceError
from predseg.model.neighbourhood import get_offsets
from predseg.spectral.eigensolver import compute_smallest_eigenpairs
from predseg.spectral.graph import build_stencil_graph


def make_graph(seed, neighbours, height, width, normalised=True):
    """Return a graph and its dense weight matrix, which is built independently by a loop.

    The weights are high within random regions and low between them.
    """
    rng, offsets = np.random.default_rng(seed), get_offsets(neighbours)
    regions = ndimage.gaussian_filter(rng.normal(size=(height, width)), 2) > 0
    weights = np.zeros((len(offsets), height, width), np.float32)
    dense = np.zeros((height * width,) * 2)
    for k, y, x in np.ndindex(weights.shape):
        other_y, other_x = y + offsets[k][0], x + offsets[k][1]
        if other_y < height and 0 <= other_x < width:
            is_same_region = regions[y, x] == regions[other_y, other_x]
            weights[k, y, x] = 0.01 + 5 * rng.random() * is_same_region
            dense[y * width + x, other_y * width + other_x] = weights[k, y, x]
    return build_stencil_graph(weights, offsets, normalised), dense + dense.T


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([4, 8, 12, 20]), st.integers(1, 30), st.booleans())
def test_eigenpairs_match_a_dense_solver(seed, neighbours, height, normalised):
    graph, dense = make_graph(seed, neighbours, height, 35, normalised)
    degrees = np.diag(dense.sum(1))
    mass = degrees if normalised else np.eye(len(dense))
    expected_values, expected_vectors = linalg.eigh(degrees - dense, mass, subset_by_index=(0, 24))
    values, vectors = (tensor[0].numpy() for tensor in compute_smallest_eigenpairs([graph], 16))
    np.testing.assert_allclose(values, expected_values[1:17], rtol=0.01)
    # Eigenvectors with close eigenvalues are ill-conditioned, so compare each with the span of
    # the expected ones whose eigenvalues are within 10%.
    overlap = expected_vectors.T @ mass @ vectors
    is_close = abs(expected_values[:, None] / values - 1) < 0.1
    assert ((overlap**2 * is_close).sum(0) > 0.95).all()


def test_batched_eigenvalues_match_unbatched_ones():
    shapes = [(30, 40), (40, 30), (30, 40)]
    graphs = [make_graph(seed, 8, *shape)[0] for seed, shape in enumerate(shapes)]
    expected = np.stack([compute_smallest_eigenpairs([graph], 16)[0][0] for graph in graphs])
    np.testing.assert_allclose(compute_smallest_eigenpairs(graphs, 16)[0], expected, rtol=0.01)


def test_exceeding_max_steps_raises():
    graph, _ = make_graph(0, 4, 40, 40)
    with pytest.raises(ConvergenceError, match="max_steps=1:"):
        compute_smallest_eigenpairs([graph], 16, max_steps=1)
