"""The spectral contours of `best`. docs/extensions.md has the equations.

The backbone's coarse features are interpolated to a fine grid and diffused within regions of
similar colour, so that they change where the image does. Their distances and the colour distances
define a graph, whose eigenvectors are filtered as in the paper's globalization.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from predseg.detectors.best.colour_field import (
    NEIGHBOUR_COUNT,
    compute_colour_features,
    convert_to_lab,
)
from predseg.detectors.params import BestParams
from predseg.model.field import SwitchedField
from predseg.model.neighbourhood import Offset
from predseg.spectral.eigensolver import compute_smallest_eigenpairs
from predseg.spectral.globalization import (
    DEFAULT_GLOBALIZE_PARAMS,
    filter_eigenvectors,
    validate_cell_count,
)
from predseg.spectral.graph import build_stencil_graph

_CONDUCTANCE_FLOOR = 1e-4
_SELF_LOOP_WEIGHT = 0.05  # lets an isolated cell keep its value during diffusion


@torch.no_grad()
def compute_spectral_strength(
    image: np.ndarray, patch_features: np.ndarray | None, field: SwitchedField, params: BestParams
) -> np.ndarray:
    """Return the [H, W] spectral edge strength of `image` ([H, W, 3] uint8), before NMS.

    `patch_features` are the backbone's [C, h, w] principal components; if None, the colour features
    replace them. `field` is the trained colour field.
    """
    stride = params.stride
    validate_image_size(image, params)
    # The eigenvectors of a constant image are cosines, whose gradients would be false contours.
    if (image == image[0, 0]).all():
        return np.zeros(image.shape[:2], np.float32)
    colour_features = compute_colour_features(convert_to_lab(image), stride)
    colour_distances = _compute_normalised_distances(
        colour_features, field if params.learned_field else None, params.quantile
    )
    is_valid_pair = np.isfinite(colour_distances)

    if patch_features is None:
        features = colour_features
    else:
        if params.weighted:
            patch_features = patch_features * patch_features.std((1, 2), keepdims=True)
        features = sample_patch_features(patch_features, image.shape, stride)
    conductances = np.exp(
        -params.diffusion_sharpness * np.sqrt(np.where(is_valid_pair, colour_distances, 0))
    )
    conductances = (conductances + _CONDUCTANCE_FLOOR) * is_valid_pair
    features = diffuse_features(features, conductances, field.offsets, params.diffusion_steps)

    distances = _compute_normalised_distances(features, None, params.quantile)
    distances[is_valid_pair] += params.colour_share * colour_distances[is_valid_pair]
    graph = build_stencil_graph((np.exp(-distances) + params.floor) * is_valid_pair, field.offsets)
    eigenvalues, eigenvectors = (
        batch[0].numpy()
        for batch in compute_smallest_eigenpairs([graph], DEFAULT_GLOBALIZE_PARAMS.eigenvectors)
    )
    maps = eigenvectors.reshape(*colour_features.shape[1:], -1)
    geometry = image.shape[:2], stride, stride // 2
    return filter_eigenvectors(eigenvalues, maps, geometry, DEFAULT_GLOBALIZE_PARAMS).strength


def validate_image_size(image: np.ndarray, params: BestParams) -> None:
    """Raise an `InputError` if `image` has too few cells at `params.stride` for the eigensolver."""
    height, width = image.shape[:2]
    cell_count = (height // params.stride) * (width // params.stride)
    validate_cell_count(cell_count, (height, width), DEFAULT_GLOBALIZE_PARAMS)


def sample_patch_features(
    patch_features: np.ndarray, image_shape: tuple[int, ...], stride: int
) -> Tensor:
    """Interpolate `patch_features` bilinearly at every `stride`-th pixel, starting at stride // 2.

    `patch_features` is [C, h, w], and its patches tile an image of `image_shape`.
    """
    y, x = (
        (torch.arange(stride // 2, length, stride) + 0.5) / length * 2 - 1
        for length in image_shape[:2]
    )
    grid = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)
    maps = torch.from_numpy(patch_features)
    return F.grid_sample(maps[None], grid[None], padding_mode="border", align_corners=False)[0]


def diffuse_features(
    features: Tensor, weights: np.ndarray, offsets: Sequence[Offset], steps: int
) -> Tensor:
    """Replace each cell of `features` ([C, h, w]) by its neighbours' weighted mean, `steps` times.

    `weights` is [offsets, h, w], with the weight between each cell and the one at each offset.
    """
    row_starts, column_indices, values, degrees = build_stencil_graph(weights, offsets)
    values[row_starts[:-1]] = _SELF_LOOP_WEIGHT  # each row starts with its diagonal element
    values /= np.repeat(degrees + _SELF_LOOP_WEIGHT, np.diff(row_starts))
    transition_matrix = sparse.csr_array((values, column_indices, row_starts))
    cells = features.flatten(1).T.contiguous().numpy()
    for _ in range(steps):
        cells = transition_matrix @ cells
    return torch.from_numpy(cells).T.reshape(features.shape)


def _compute_normalised_distances(
    features: Tensor, field: SwitchedField | None, quantile: float
) -> np.ndarray:
    """Return the [offsets, h, w] distances of `field`, each offset's divided by its `quantile`.

    A distance is the peak log-odds minus the pair's, and is infinite where the neighbour is outside
    the map. If `field` is None, all precisions are equal.
    """
    field = field or SwitchedField(len(features), NEIGHBOUR_COUNT)
    distances = field.distances(features[None])[0].numpy()
    for plane in distances:
        if (finite_distances := plane[np.isfinite(plane)]).size:
            plane /= np.quantile(finite_distances, quantile) + 1e-9
    return distances
