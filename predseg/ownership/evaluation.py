"""Scoring a TcNet on a crop file of scenes, overall and per category."""

from pathlib import Path

import numpy as np

from predseg.data.crop_file import open_crops
from predseg.ownership.ground_truth import GroundTruth, unpack_crop
from predseg.ownership.scores import OwnershipScores, count_ownership_matches
from predseg.ownership.tcnet import Ownership, TcNet
from predseg.runtime import thread_map


def score_scenes(
    model: TcNet, path: Path, thresholds: np.ndarray, threads: int = 1, limit: int | None = None
) -> list[OwnershipScores]:
    """Score `model` on the first `limit` scenes of the crop file `path`, at full resolution.

    The first result is for all contours, and one for each of the model's categories follows.
    """
    crops = open_crops(path)

    def count_matches(index: int) -> np.ndarray:
        image, ground_truth = unpack_crop(crops[index])
        prediction = model.predict(image, model.max_megapixels)
        return count_scene_matches(prediction, ground_truth, thresholds)

    scene_counts = list(thread_map(count_matches, range(len(crops))[:limit], threads))
    return [OwnershipScores(thresholds, counts) for counts in np.stack(scene_counts, axis=1)]


def count_scene_matches(
    prediction: Ownership, ground_truth: GroundTruth, thresholds: np.ndarray
) -> np.ndarray:
    """Return [1 + categories, thresholds, 7] counts: for all contours, then for each category's."""
    pairs = [(prediction.contours, ground_truth.side)]
    for category, strength in enumerate(prediction.categories, start=1):
        pairs.append((strength, ground_truth.side * (ground_truth.categories == category)))
    overlaps = ground_truth.overlaps
    return np.stack(
        [
            count_ownership_matches(strength, prediction.side, true_side, overlaps, thresholds)
            for strength, true_side in pairs
        ]
    )
