"""Reading ground truth: one BSDS `.mat` file or one binary image for each annotated image."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from predseg.errors import InputError
from predseg.io.images.decode import read_grey
from predseg.scoring.matlab import MatReader, flatten_cell, read_mat, to_label_images
from predseg.scoring.pairing import find_ground_truth_files

_NOISE_TOLERANCE = 1 / 8  # the maximum deviation from black or white, as a fraction of white


def load_truth(folder: Path | str) -> dict[str, list[np.ndarray]]:
    """Read the boundary annotations of one split.

    Parameters
    ----------
    folder : path
        A directory of BSDS `.mat` files or of binary images, such as `groundTruth/test`.

    Returns
    -------
    dict of str to list of [H, W] bool arrays
        For each file stem, in the order of the file names, one boundary map per annotator.

    Raises
    ------
    InputError
        If `folder` has no annotations, or a file is unreadable or not binary.
    """
    return {stem: read_boundaries(path) for stem, path in find_ground_truth_files(folder).items()}


def read_boundaries(
    path: Path, prediction_shape: tuple[int, ...] | None = None, mat_reader: MatReader = read_mat
) -> list[np.ndarray]:
    """Return each annotator's [H, W] boolean boundary map, checked against `prediction_shape`."""
    maps = _read_field(path, "Boundaries", mat_reader) if _is_mat_file(path) else [read_grey(path)]
    _validate_shape(maps[0], prediction_shape, path)
    return [binarise_annotation(values, str(path)) for values in maps]


def read_segmentations(
    path: Path, prediction_shape: tuple[int, ...], mat_reader: MatReader = read_mat
) -> list[np.ndarray]:
    """Return each annotator's [H, W] label image, checked against `prediction_shape`."""
    if not _is_mat_file(path):
        raise InputError(f"{path} contains no regions. Region scores need BSDS .mat files.")
    segmentations = _read_field(path, "Segmentation", mat_reader)
    _validate_shape(segmentations[0], prediction_shape, path)
    return segmentations


def binarise_annotation(values: np.ndarray, name: str) -> np.ndarray:
    """Return the [H, W] `values` as a boolean boundary map. `name` identifies it in errors."""
    is_boundary = values != 0
    nonzero_values = values[is_boundary]
    if nonzero_values.size and not 0 < nonzero_values.min() == nonzero_values.max():
        is_boundary = _binarise_noisy_annotation(values, name)
    if (boundary_fraction := is_boundary.mean()) > 0.5:
        raise InputError(
            f"{name} is mostly white ({boundary_fraction:.0%} of its pixels), "
            "but boundaries must be white lines on black."
        )
    return np.ascontiguousarray(is_boundary)


def _binarise_noisy_annotation(values: np.ndarray, name: str) -> np.ndarray:
    """Tolerate the near-black and near-white values that editors and lossy formats produce."""
    white_level = float(values.max())
    is_boundary = values > (1 - _NOISE_TOLERANCE) * white_level
    is_grey = (values != 0) & ~is_boundary
    grey_values = values[is_grey].astype(float)
    are_near_black = (np.abs(grey_values) < _NOISE_TOLERANCE * white_level).all()
    # Connected pixels of one low value are a class label and not noise, such as boundaries of
    # value 1 in a file where 255 means "ignore".
    is_class_label = (
        len(set(grey_values)) == 1
        and len(grey_values) > 4 * ndimage.label(is_grey, np.ones((3, 3)))[1]
    )
    if not are_near_black or is_class_label:
        raise InputError(
            f"{name} is not binary: it contains the value {np.abs(grey_values).max():g} "
            f"in addition to 0 and {white_level:g}."
        )
    return is_boundary


def _is_mat_file(path: Path) -> bool:
    return path.suffix.lower() == ".mat"


def _read_field(path: Path, field: str, mat_reader: MatReader) -> list[np.ndarray]:
    """Return `field` of each annotator's struct in the variable `groundTruth` of `path`."""
    structs = flatten_cell(mat_reader(path).get("groundTruth"))
    if not all(isinstance(struct, dict) and field in struct for struct in structs):
        raise InputError(f"{path} has no variable `groundTruth` of structs with a field `{field}`.")
    # A struct array is read as one struct whose fields are lists.
    maps = [item for struct in structs for item in flatten_cell(struct[field])]
    return to_label_images(maps, f"The {field} in {path}")


def _validate_shape(
    annotation: np.ndarray, prediction_shape: tuple[int, ...] | None, path: Path
) -> None:
    if prediction_shape and prediction_shape != annotation.shape:
        hint = ": one of them is transposed" if prediction_shape[::-1] == annotation.shape else ""
        raise InputError(
            f"{path} has size {annotation.shape}, "
            f"but its prediction has size {prediction_shape}{hint}."
        )
