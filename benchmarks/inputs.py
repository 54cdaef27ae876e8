"""The benchmarks' inputs: BSDS500 images and annotations that no setting was tuned on."""

import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import ndimage

from predseg.errors import PredsegWarning
from predseg.io.images.decode import read_rgb
from predseg.scoring.ground_truth import read_boundaries

INPUT_COUNT = 10  # for each comparison with a baseline


def get_bsds_directory() -> Path:
    """Return `$PREDSEG_DATA/BSDS500/data`, or exit if that variable is not set."""
    if not os.environ.get("PREDSEG_DATA"):
        sys.exit("This benchmark needs real images: set PREDSEG_DATA to a directory with BSDS500/.")
    return Path(os.environ["PREDSEG_DATA"], "BSDS500", "data")


def list_image_paths(count: int) -> list[Path]:
    """Return the paths of the last `count` images of the train split."""
    return sorted((get_bsds_directory() / "images/train").glob("*.jpg"))[-count:]


def get_ground_truth_path(image_path: Path) -> Path:
    return get_bsds_directory() / f"groundTruth/train/{image_path.stem}.mat"


def copy_annotated_images(count: int, image_directory: Path, ground_truth_directory: Path) -> None:
    """Create both directories, and copy `count` images and their annotations into them."""
    for directory in image_directory, ground_truth_directory:
        directory.mkdir(parents=True)
    for path in list_image_paths(count):
        shutil.copy(path, image_directory)
        shutil.copy(get_ground_truth_path(path), ground_truth_directory)


def read_annotated_images(count: int) -> list[tuple[np.ndarray, list[np.ndarray]]]:
    """Return `count` [H, W, 3] uint8 images, each with its annotators' [H, W] boundary maps."""
    paths = list_image_paths(count)
    return [(read_rgb(path), read_boundaries(get_ground_truth_path(path))) for path in paths]


def compute_dense_map(image: np.ndarray) -> np.ndarray:
    """Return a gradient magnitude in 0–1 without NMS: the worst case for thinning and matching."""
    warnings.simplefilter("ignore", PredsegWarning)  # the scorer warns about thick contours
    strength = ndimage.gaussian_gradient_magnitude(image.mean(2), 2)
    return strength / strength.max()
