"""Reading MATLAB files of any version."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pymatreader
from pymatreader.utils import _hdf5todict
from scipy import sparse
from scipy.io.matlab import matfile_version

from predseg.errors import InputError, format_names, wrap_read_errors

MatReader = Callable[[Path], dict[str, Any]]


def read_mat(path: Path) -> dict[str, Any]:
    """Return the variables in `path` by name, with structs as dicts and cell arrays as lists."""
    with wrap_read_errors(path, "a MATLAB file"), path.open("rb") as file:
        if matfile_version(file)[0] < 2:
            variables = pymatreader.read_mat(path)
        else:
            # pymatreader opens a v7.3 file by name, which takes a lock that NFS may not support.
            with h5py.File(file) as hdf5_file:
                variables = _hdf5todict(hdf5_file, ignore_fields=["#refs#", "#subsystem#"])
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def flatten_cell(cell: Any) -> list[Any]:
    """Return the items of `cell` in column-major order. A 1×1 cell array is read as its item."""
    if not isinstance(cell, list):
        return [cell]
    if cell and all(isinstance(row, list) for row in cell):
        return [item for column in zip(*cell, strict=True) for item in column]
    return cell


def to_dense_array(variable: Any) -> np.ndarray:
    """Return `variable` as a dense array.

    The items of a cell array may differ in size, so it becomes a 1-D placeholder of dtype object,
    which the callers reject.
    """
    if isinstance(variable, list):
        return np.empty(len(variable), object)
    return variable.toarray() if sparse.issparse(variable) else np.asarray(variable)


def to_label_images(items: list[Any], name: str) -> list[np.ndarray]:
    """Return `items` as contiguous [H, W] arrays of one shape. `name` identifies them in errors."""
    images = list(map(to_dense_array, items))
    shapes = {image.shape for image in images}
    if len(shapes) != 1 or images[0].ndim != 2:
        raise InputError(
            f"{name} must be 2-D images of one shape, "
            f"but their shapes are [{format_names(sorted(shapes))}]."
        )
    return list(map(np.ascontiguousarray, images))
