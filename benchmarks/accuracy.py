"""`python -m benchmarks.accuracy COUNT WEIGHTS...`: the eigensolver against a direct solver."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.direct import EIGENPAIR_COUNT, build_eigenproblem, solve_with_superlu
from benchmarks.inputs import read_annotated_images
from predseg.detectors.calibration import fit_calibration
from predseg.detectors.params import CalibrateParams
from predseg.model.model import Model
from predseg.model.weights import load_weights
from predseg.scoring.benchmark import score_maps
from predseg.spectral.eigensolver import compute_smallest_eigenpairs
from predseg.spectral.extraction import extract_connectivity
from predseg.spectral.globalization import (
    DEFAULT_GLOBALIZE_PARAMS,
    compute_graph_weights,
    compute_spectral_edges,
    postprocess_edges,
)
from predseg.spectral.graph import build_stencil_graph


def compare_solvers(model: Model, layer: int, image_count: int) -> str:
    """Return a line with the largest relative eigenvalue error, and the ODS and its error."""
    params = DEFAULT_GLOBALIZE_PARAMS
    images, annotations = zip(*read_annotated_images(image_count), strict=True)
    errors, actual_maps, exact_maps = [], [], []
    for image in images:
        connectivity = extract_connectivity(model, image, layer)
        weights = compute_graph_weights(connectivity.log_odds, params)
        graph = build_stencil_graph(weights, connectivity.offsets)
        eigenpairs = compute_smallest_eigenpairs([graph], EIGENPAIR_COUNT - 1)
        values, vectors = (batch[0].numpy() for batch in eigenpairs)
        # The direct solver also returns the constant eigenvector, which comes first.
        exact_eigenpairs = solve_with_superlu(*build_eigenproblem(connectivity))
        exact_values, exact_vectors = (array[..., 1:] for array in exact_eigenpairs)
        errors.append(np.abs(values / exact_values - 1).max())
        edges = compute_spectral_edges(values, vectors, connectivity, params)
        exact_edges = compute_spectral_edges(exact_values, exact_vectors, connectivity, params)
        actual_maps.append(postprocess_edges(edges, params))
        exact_maps.append(postprocess_edges(exact_edges, params))
    calibration = fit_calibration(exact_maps, CalibrateParams())
    ods, exact_ods = (
        score_maps(list(map(calibration.apply, maps)), annotations, jobs=1).ods.f
        for maps in (actual_maps, exact_maps)
    )
    return f"eigenvalues within {max(errors):.2%}, ODS {ods:.4f} ({ods - exact_ods:+.4f})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy")
    parser.add_argument("count", type=int, help="The number of images.")
    parser.add_argument("weights", type=Path, nargs="+", help="Weight files of the paper's models.")
    options = parser.parse_args()
    for path in options.weights:
        model, _ = load_weights(path)
        for layer in range(min(len(model.fields), 2)):
            comparison = compare_solvers(model, layer, options.count)
            print(f"{model.params.label} layer {layer}: {comparison}", flush=True)


if __name__ == "__main__":
    main()
