"""Spectral globalization of local connectivity into contours (the paper's section 2.2, after gPb).

The log-odds become the weights of a graph. The smallest eigenvectors of its Laplacian are nearly
constant within a region, so their oriented gradients give the edge strength.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

import numpy as np

from predseg.errors import InputError
from predseg.model.devices import validate_device
from predseg.ops.filters import EdgeResponse, PerAxis, compute_gradients, find_strongest_orientation
from predseg.ops.nms import compute_border_attenuation, compute_hessian_normals, suppress_non_maxima
from predseg.runtime import thread_map
from predseg.spectral.connectivity import Connectivity
from predseg.spectral.eigensolver import compute_smallest_eigenpairs
from predseg.spectral.graph import build_stencil_graph
from predseg.spectral.params import GlobalizeParams

DEFAULT_GLOBALIZE_PARAMS = GlobalizeParams()
_CPU_BATCH, _GPU_BATCH = 1, 8  # images per call of the eigensolver
_CONSTANT_TOLERANCE = 1e-4  # log-odds with a smaller range differ only by rounding errors


def globalize(
    connectivity: Connectivity,
    params: GlobalizeParams = DEFAULT_GLOBALIZE_PARAMS,
    device: str = "cpu",
) -> np.ndarray:
    """Compute the contours of one image from its connectivity, by spectral globalization.

    Parameters
    ----------
    connectivity : Connectivity
        The log-odds of the image's switches, such as the result of `extract_connectivity`.
    params : GlobalizeParams, optional
        The parameters of the graph, the eigenproblem, the filters and the suppression.
    device : str, default "cpu"
        The torch device of the eigensolver.

    Returns
    -------
    contours : ndarray of float32, shape (H, W)
        The non-negative contour strength at `connectivity.image_shape`. It is not calibrated, so
        its scale is arbitrary. It is 0 everywhere for a constant image.

    Raises
    ------
    InputError
        If the number of cells does not exceed `params.eigenvectors`.
    ConvergenceError
        If the eigensolver does not converge.
    """
    return postprocess_edges(compute_global_edges(connectivity, params, device), params)


def globalize_all(
    connectivities: Iterable[Connectivity],
    params: GlobalizeParams = DEFAULT_GLOBALIZE_PARAMS,
    device: str = "cpu",
    threads: int = 1,
) -> Iterator[np.ndarray]:
    """Yield the result of `globalize` for each of `connectivities`, in order.

    On a GPU, consecutive images with equal cell counts are solved as one batch.
    """
    batch_size = _CPU_BATCH if validate_device(device).type == "cpu" else _GPU_BATCH
    batches = _iter_batches(connectivities, batch_size)
    results = thread_map(lambda batch: _compute_edge_batch(batch, params, device), batches, threads)
    for edge_batch in results:
        yield from (postprocess_edges(edges, params) for edges in edge_batch)


def compute_global_edges(
    connectivity: Connectivity,
    params: GlobalizeParams = DEFAULT_GLOBALIZE_PARAMS,
    device: str = "cpu",
) -> EdgeResponse:
    """Run `globalize` up to, but not including, non-maximum suppression."""
    return _compute_edge_batch([connectivity], params, device)[0]


def postprocess_edges(edges: EdgeResponse, params: GlobalizeParams) -> np.ndarray:
    """Return the [H, W] contours of `edges`, after the suppression that `params` selects."""
    if not params.suppress:
        return edges.strength
    if params.normals == "filter":
        return suppress_non_maxima(edges.strength, edges.normal)
    thinned = suppress_non_maxima(edges.strength, compute_hessian_normals(edges.strength))
    return (thinned * compute_border_attenuation(thinned.shape, offset=1)).astype(np.float32)


def compute_graph_weights(log_odds: np.ndarray, params: GlobalizeParams) -> np.ndarray:
    """Convert [K, h, w] `log_odds` to float32 graph weights of the same shape.

    A weight is the log-odds minus their `params.quantile`, and at least `params.floor`. It is 0
    where the neighbour is outside the map.
    """
    is_valid = np.isfinite(log_odds)
    if params.quantile_per_offset:
        valid_values = (plane[mask] for plane, mask in zip(log_odds, is_valid, strict=True))
        thresholds = np.array(
            [np.quantile(values, params.quantile) if values.size else 0 for values in valid_values]
        )
    else:
        thresholds = np.quantile(log_odds[is_valid], [params.quantile], overwrite_input=True)
    weights = np.subtract(log_odds, thresholds[:, None, None], dtype=np.float32)
    return np.maximum(weights, params.floor) * is_valid


def compute_eigenpairs(
    batch: Sequence[Connectivity], params: GlobalizeParams, device: str = "cpu"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the [B, n] eigenvalues and [B, h * w, n] eigenvectors of B graphs of equal size."""
    validate_cell_count(batch[0].log_odds[0].size, batch[0].image_shape, params)
    normalised = params.laplacian != "unnormalised"
    graphs = [
        build_stencil_graph(
            compute_graph_weights(connectivity.log_odds, params), connectivity.offsets, normalised
        )
        for connectivity in batch
    ]
    eigenpairs = compute_smallest_eigenpairs(graphs, params.eigenvectors, device)
    eigenvalues, eigenvectors = (tensor.cpu().numpy() for tensor in eigenpairs)
    if params.laplacian == "symmetric":
        eigenvectors = eigenvectors * np.sqrt([graph.mass for graph in graphs])[..., None]
    return eigenvalues, eigenvectors


def compute_spectral_edges(
    eigenvalues: np.ndarray,
    eigenvectors: np.ndarray,
    connectivity: Connectivity,
    params: GlobalizeParams,
) -> EdgeResponse:
    """Return the edges of the [n] `eigenvalues` and [h * w, n] `eigenvectors` of `connectivity`."""
    # The eigenvectors of a constant image are cosines, whose gradients would be false contours.
    if _is_constant(connectivity):
        return EdgeResponse(*np.zeros((2, *connectivity.image_shape), np.float32))
    maps = eigenvectors.reshape(*connectivity.log_odds.shape[1:], -1)
    geometry = connectivity.image_shape, connectivity.stride, connectivity.origin
    return filter_eigenvectors(eigenvalues, maps, geometry, params)


def filter_eigenvectors(
    eigenvalues: np.ndarray,
    maps: np.ndarray,
    geometry: tuple[tuple[int, int], PerAxis, PerAxis],
    params: GlobalizeParams,
) -> EdgeResponse:
    """Apply oriented filters to [h, w, n] eigenvector `maps`, weighted by their `eigenvalues`.

    `geometry` is `(image_shape, stride, origin)`, as in `Connectivity`.
    """
    weights = eigenvalues**-params.eigenvalue_power
    if params.unit_range:
        weights = weights / (maps.max(0).max(0) - maps.min(0).min(0))
    dy, dx = compute_gradients((maps * weights).astype(np.float32), params.sigma, *geometry)
    return EdgeResponse(*find_strongest_orientation(dy, dx, params.orientations))


def validate_cell_count(
    cell_count: int, image_shape: tuple[int, int], params: GlobalizeParams
) -> None:
    """Raise `InputError` if a graph of `cell_count` nodes has too few non-trivial eigenvectors."""
    if cell_count <= params.eigenvectors:
        raise InputError(
            f"Image size {image_shape[0]}x{image_shape[1]} is too small for this model: its cell "
            f"count is {cell_count}, and eigenvectors={params.eigenvectors} requires at least "
            f"{params.eigenvectors + 1}."
        )


def _iter_batches(
    connectivities: Iterable[Connectivity], batch_size: int
) -> Iterator[list[Connectivity]]:
    """Yield lists of up to `batch_size` consecutive `connectivities` with equal cell counts."""
    for _, group in groupby(connectivities, lambda connectivity: connectivity.log_odds[0].size):
        while batch := list(islice(group, batch_size)):
            yield batch


def _compute_edge_batch(
    batch: Sequence[Connectivity], params: GlobalizeParams, device: str
) -> list[EdgeResponse]:
    eigenvalues, eigenvectors = compute_eigenpairs(batch, params, device)
    return [
        compute_spectral_edges(eigenvalues[index], eigenvectors[index], connectivity, params)
        for index, connectivity in enumerate(batch)
    ]


def _is_constant(connectivity: Connectivity) -> bool:
    """Return whether each offset's log-odds are the same at every cell."""
    valid_values = (plane[np.isfinite(plane)] for plane in connectivity.log_odds)
    return all(np.ptp(values) < _CONSTANT_TOLERANCE for values in valid_values if values.size)
