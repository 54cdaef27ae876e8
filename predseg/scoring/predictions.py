"""Reading and validating a detector's output."""

from pathlib import Path
from typing import Any

import numpy as np

from predseg.errors import InputError, wrap_read_errors
from predseg.io.images.decode import read_grey
from predseg.io.images.pixels import MAX_PIXELS, TOO_LARGE_MESSAGE
from predseg.scoring.matlab import flatten_cell, read_mat, to_dense_array, to_label_images

_RANGE_TOLERANCE = 1e-6  # for rounding errors beyond 0–1

# An [H, W] edge map; or, in place of thresholds 1, 2, …, a list of [H, W] label images or a
# [T, H, W] stack of boundary masks.
Prediction = np.ndarray | list[np.ndarray]


def read_prediction(path: Path, regions: bool = False) -> Prediction:
    """Return the prediction in `path`: an edge map as from `to_edge_map`, or the list `segs`.

    With `regions`, the file must contain `segs` or `ucm2`, and `ucm2` is returned at its full
    size, [2H + 1, 2W + 1], as floats in 0–1.
    """
    variables = read_mat(path) if path.suffix.lower() == ".mat" else {}
    if "ucm2" in variables:
        name = f"ucm2 in {path}"
        ucm2 = scale_to_unit_range(to_edge_map(_restore_float_dtype(variables["ucm2"]), name))
        if not ucm2.shape[0] % 2 == ucm2.shape[1] % 2 == 1:
            raise InputError(f"{name} has size {ucm2.shape}, not (2H + 1, 2W + 1).")
        return ucm2 if regions else extract_edge_map(ucm2)
    if "segs" in variables:
        return to_label_images(flatten_cell(variables["segs"]), f"The segs in {path}")
    if regions:
        raise InputError(
            f"{path} contains no regions. Region scores need a .mat file with ucm2 or segs."
        )
    match path.suffix.lower():
        case ".mat" if len(variables) != 1:
            raise InputError(
                f"{path} must contain ucm2, segs or a single matrix, "
                f"but its variables are {list(variables)}."
            )
        case ".mat":
            values = _restore_float_dtype(*variables.values())
        case ".npy":
            values = _read_npy(path)
        case _:
            values = read_grey(path)
    return to_edge_map(values, str(path))


def extract_edge_map(ucm2: np.ndarray) -> np.ndarray:
    """Return the [H, W] edge map of the [2H + 1, 2W + 1] `ucm2`."""
    return ucm2[2::2, 2::2].copy()


def to_numpy(values: Any) -> np.ndarray:
    """Convert an array-like, or a tensor on any device, to an array without importing torch."""
    if hasattr(values, "detach"):
        needs_upcast = values.is_floating_point() and values.itemsize < 4  # NumPy has no bfloat16
        return (values.float() if needs_upcast else values).numpy(force=True)
    return np.asarray(values)


def to_edge_map(values: Any, name: str) -> np.ndarray:
    """Validate `values`, and return them as [H, W] uint8, uint16, or float64 in 0–1.

    `name` identifies the map in errors.
    """
    values = to_numpy(values)
    values = values.squeeze() if values.ndim > 2 else values
    if values.ndim != 2 or min(values.shape) < 2 or values.dtype.kind not in "buif":
        raise InputError(
            f"{name} has dtype {values.dtype} and shape {values.shape}, "
            "but must be one numeric 2-D map of at least 2x2 pixels."
        )
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    if np.isnan(values).any():
        raise InputError(f"{name} contains NaN.")
    if values.min() < -_RANGE_TOLERANCE or values.max() > 1 + _RANGE_TOLERANCE:
        raise InputError(
            f"{name} has values from {values.min():g} to {values.max():g}; scale them to 0–1."
        )
    return np.ascontiguousarray(values, float)


def scale_to_unit_range(edge_map: np.ndarray, white_level: int | None = None) -> np.ndarray:
    """Divide an integer `edge_map` by `white_level`, by default the maximum of its dtype."""
    if edge_map.dtype == float:
        return edge_map
    return edge_map / (white_level or np.iinfo(edge_map.dtype).max)


def validate_polarity(strength: np.ndarray, annotation: np.ndarray, name: str) -> None:
    """Raise `InputError` if `strength` ([H, W] in 0–1) is inverted: dark contours on white."""
    # No correct map has such a high mean and yet a lower one on the annotated boundaries.
    mean_strength = strength.mean()
    if mean_strength > 0.6 and annotation.any():
        boundary_strength = strength[annotation].mean()
        if boundary_strength < mean_strength - 0.01:
            raise InputError(
                f"{name} has dark contours on white: its mean is {mean_strength:.2f}, but "
                f"{boundary_strength:.2f} on the annotated boundaries. Invert it."
            )


def _restore_float_dtype(variable: object) -> np.ndarray:
    """Undo MATLAB's compression of a double matrix of zeros and ones to uint8."""
    values = to_dense_array(variable)
    is_compressed = values.dtype == np.uint8 and values.max(initial=0) == 1
    return values.astype(float) if is_compressed else values


def _read_npy(path: Path) -> np.ndarray:
    with wrap_read_errors(path, "a NumPy array"):
        try:
            # Memory mapping validates the shape in the header before any memory is allocated.
            values = np.lib.format.open_memmap(path, "r")
        except (ValueError, OverflowError) as error:
            raise ValueError(f"it is corrupt, or its dtype is not numeric ({error})") from error
        if values.size > MAX_PIXELS:
            raise ValueError(TOO_LARGE_MESSAGE)
        return np.array(values)
