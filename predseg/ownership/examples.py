"""Example images, and the predictions that are stored for the report's figures."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from skimage import data

from predseg.ownership.datasets.procedural import generate_training_scene
from predseg.ownership.ground_truth import GroundTruth, pack_crop
from predseg.ownership.overlay import threshold_contours

if TYPE_CHECKING:  # The report imports this module, and must not import torch.
    from predseg.ownership.tcnet import Ownership

# Far above the indices that training uses, and odd, which selects plain shapes.
_HELD_OUT_SCENE_INDEX = 1_000_001


def load_sample_images() -> dict[str, np.ndarray]:
    """Return [H, W, 3] uint8 images by name. Unlike the benchmark's, they may be redistributed."""
    return {
        "astronaut": data.astronaut(),
        "coffee": data.coffee(),
        "rocket": data.rocket(),
        "motorcycle": data.stereo_motorcycle()[0],
        "shapes": generate_training_scene(_HELD_OUT_SCENE_INDEX).image,
    }


def save_example(
    path: Path,
    image: np.ndarray,
    ground_truth: GroundTruth,
    prediction: Ownership,
    threshold: float,
) -> None:
    """Write the npz file `path` with two packed crops, `truth` and `predicted`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(
        path, truth=pack_crop(image, ground_truth), predicted=pack_prediction(prediction, threshold)
    )


def pack_prediction(prediction: Ownership, threshold: float) -> np.ndarray:
    """Return the contours that an overlay shows at `threshold`, as a crop with a black image.

    A contour gets its most probable category, or 0 if no probability exceeds 0.5.
    """
    contours = threshold_contours(prediction.contours, threshold)
    categories = np.concatenate([0.5 * prediction.contours[None], prediction.categories]).argmax(0)
    black_image = np.zeros((*contours.shape, 3), np.uint8)
    surfaces = np.zeros(contours.shape, np.uint8)
    annotation = GroundTruth(prediction.side * contours, categories * contours, surfaces)
    return pack_crop(black_image, annotation)
