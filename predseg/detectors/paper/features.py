"""The paper's connectivity and globalization, applied to the feature map of any network."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import torch
from torch import Tensor

from predseg.detectors.base import full_precision_inference
from predseg.detectors.calibration import Calibration
from predseg.errors import InputError
from predseg.model.field import SwitchedField, normalise
from predseg.spectral.connectivity import Connectivity
from predseg.spectral.globalization import (
    DEFAULT_GLOBALIZE_PARAMS,
    compute_global_edges,
    postprocess_edges,
    validate_cell_count,
)

_DEFAULT_NEIGHBOUR_COUNT = 20
_MAX_PIXELS = 8_000_000
# The factor by which the aspect ratios of features and image may differ. Square features get a
# larger one, because many networks resize their input to a square.
_MAX_ASPECT_FACTOR, _MAX_SQUARE_ASPECT_FACTOR = 1.2, 2
_EQUALITY_TOLERANCE = 1e-4  # relative to the largest distance between neighbouring features
_CALIBRATION_QUANTILE = 0.9  # of the edge strength; it is mapped to 0.5


@full_precision_inference
def contours_from_features(
    features: np.ndarray | Tensor, shape: Sequence[int], field: SwitchedField | None = None
) -> np.ndarray:
    """Compute the contours of an image from a feature map of it.

    The features are normalised, converted to connectivity by `field`, and globalized. The result is
    calibrated on this image alone, so maps of several images are less comparable than a detector's.

    Parameters
    ----------
    features : ndarray or Tensor
        [C, h, w] finite values, whose cells tile the image as the patches of a transformer do. The
        aspect ratio must match that of `shape` within a factor of 1.2, or of 2 if h equals w.
    shape : sequence of int
        (H, W), the size of the image: at least (h, w), and at most 8 megapixels.
    field : SwitchedField, optional
        A trained field with C channels. The default has equal precisions and 20 neighbours.

    Returns
    -------
    contours : ndarray
        [H, W] float64 in 0–1, high on contours.

    Raises
    ------
    InputError
        If `features`, `shape` and `field` do not match, or there are too few cells.

    Examples
    --------
    >>> features = np.random.default_rng(0).normal(size=(32, 20, 30))
    >>> features[:, :, 15:] += 3
    >>> contours_from_features(features, shape=(280, 420)).shape
    (280, 420)
    """
    if not isinstance(features, Tensor):
        features = torch.from_numpy(np.array(features, float))
    image_shape = _validate_shapes(features, shape)
    field = field or SwitchedField(len(features), _DEFAULT_NEIGHBOUR_COUNT)
    normalised = normalise(features[None].cpu().double())
    log_odds = field(normalised.to(field.prior_logit.device, torch.float32))[0].cpu().numpy()

    stride_y, stride_x = np.divide(image_shape, features.shape[1:]).tolist()
    origin = (stride_y - 1) / 2, (stride_x - 1) / 2
    connectivity, quantile = _rescale_log_odds(
        Connectivity(log_odds, field.offsets, (stride_y, stride_x), origin, image_shape)
    )
    params = DEFAULT_GLOBALIZE_PARAMS.model_copy(update={"quantile": quantile})
    response = compute_global_edges(connectivity, params)
    strength = response.strength
    scale = max(np.quantile(strength, _CALIBRATION_QUANTILE), strength.max() / 20, 1e-20)
    thinned_edges = postprocess_edges(response, DEFAULT_GLOBALIZE_PARAMS)
    return Calibration(float(scale), soft=True).apply(thinned_edges)


def _rescale_log_odds(connectivity: Connectivity) -> tuple[Connectivity, float]:
    """Return rescaled log-odds and a `quantile` that give graph weights well above the floor.

    The paper's quantile assumes a textured image. If most neighbouring features are nearly equal,
    it coincides with the maximum of the log-odds, and every weight would be at the floor.
    """
    log_odds = connectivity.log_odds
    distances = log_odds.max() - log_odds[np.isfinite(log_odds)]
    unequal_fraction = float((distances > _EQUALITY_TOLERANCE * distances.max()).mean())
    quantile = min(DEFAULT_GLOBALIZE_PARAMS.quantile, 0.9 * unequal_fraction)
    cutoff_distance = float(np.quantile(distances, 1 - quantile))
    rescaled = (log_odds - log_odds.max()) / (min(cutoff_distance, 1) or 1)
    return replace(connectivity, log_odds=rescaled), quantile


def _validate_shapes(features: Tensor, shape: Sequence[int]) -> tuple[int, int]:
    """Return `shape` as (height, width), or raise an `InputError` if `features` cannot tile it."""
    if len(shape) != 2 or not all(isinstance(length, Integral) and length > 0 for length in shape):
        raise InputError(
            f"shape is {tuple(shape)}, but must be the image's (height, width) in positive "
            "integers."
        )
    if features.ndim != 3 or not features.numel():
        raise InputError(
            f"features has the shape {list(features.shape)}, but must be [C, h, w] and not empty."
        )
    if not features.isfinite().all():
        raise InputError("features contains NaN or infinity, but must be finite.")
    (height, width), (row_count, column_count) = map(int, shape), features.shape[1:]
    if height * width > _MAX_PIXELS:
        raise InputError(
            f"shape is {(height, width)}, which exceeds the limit of {_MAX_PIXELS // 10**6} "
            "megapixels."
        )
    aspect_factor = _MAX_SQUARE_ASPECT_FACTOR if row_count == column_count else _MAX_ASPECT_FACTOR
    expected_column_count = row_count * width / height
    # One extra column on either side allows for rounding to whole cells.
    has_matching_aspect = (
        (column_count - 1) / aspect_factor
        <= expected_column_count
        <= (column_count + 1) * aspect_factor
    )
    if row_count > height or column_count > width or not has_matching_aspect:
        raise InputError(
            f"features of shape {list(features.shape)} do not fit an image of shape "
            f"{(height, width)}. They must be [C, h, w], at most as large as the image, and have "
            f"its aspect ratio within a factor of {aspect_factor}."
        )
    validate_cell_count(row_count * column_count, (height, width), DEFAULT_GLOBALIZE_PARAMS)
    return height, width
