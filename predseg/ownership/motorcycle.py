"""Scoring on a real scene with measured depth: Middlebury's motorcycle, from scikit-image."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.data import stereo_motorcycle

from predseg.ownership.examples import save_example
from predseg.ownership.ground_truth import GroundTruth
from predseg.ownership.scores import OwnershipScores, count_correct_sides, count_ownership_matches
from predseg.ownership.tcnet import TcNet

_DISPARITY_THRESHOLD = 2  # pixels; a larger difference between neighbours is a contour


def score_motorcycle(model: TcNet, thresholds: np.ndarray, example_path: Path) -> dict[str, float]:
    """Return the metrics of `model` at the default working resolution, and save the example."""
    image, ground_truth = load_motorcycle()
    prediction = model.predict(image)
    save_example(example_path, image, ground_truth, prediction, model.threshold)
    counts = count_ownership_matches(
        prediction.contours, prediction.side, ground_truth.side, ground_truth.overlaps, thresholds
    )
    metrics = OwnershipScores(thresholds, counts[None]).get_summary_metrics()
    correct, total = count_correct_sides(prediction.side, ground_truth)
    return metrics | {"side_accuracy": correct / total}


def load_motorcycle() -> tuple[np.ndarray, GroundTruth]:
    """Return the left view ([H, W, 3] uint8), and the ground truth from its disparity."""
    image, _, disparity = stereo_motorcycle()
    return image, convert_disparity_to_ground_truth(disparity)


def convert_disparity_to_ground_truth(disparity: np.ndarray) -> GroundTruth:
    """Assign each discontinuity in `disparity` ([H, W]) to the side with the larger disparity.

    Non-finite values are first replaced by the nearest measured value.
    """
    nearest_indices = ndimage.distance_transform_edt(
        ~np.isfinite(disparity), return_distances=False, return_indices=True
    )
    filled = disparity[tuple(nearest_indices)]
    local_min = ndimage.minimum_filter(filled, footprint=ndimage.generate_binary_structure(2, 1))
    contours = filled - local_min > _DISPARITY_THRESHOLD
    gradient = np.stack([ndimage.gaussian_filter(filled, 1, order) for order in ((1, 0), (0, 1))])
    side = contours * gradient / (np.hypot(*gradient) + 1e-9)
    unlabelled = np.zeros(disparity.shape, np.uint8)
    return GroundTruth(side, categories=unlabelled, surfaces=unlabelled)
