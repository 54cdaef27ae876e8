"""Reading and scoring Berkeley's figure/ground benchmark (Ren, Fowlkes and Malik, 2006).

Its labels annotate images of BSDS500's train split. Each annotator is scored separately, and the
counts are summed.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from predseg.data.splits import list_split_images
from predseg.errors import InputError, format_names, wrap_read_errors
from predseg.io.images.decode import read_rgb
from predseg.ownership.ground_truth import GroundTruth
from predseg.ownership.scores import OwnershipScores, count_correct_sides, count_ownership_matches
from predseg.ownership.tcnet import Ownership, TcNet
from predseg.runtime import thread_map
from predseg.scoring.boundaries import make_thresholds
from predseg.scoring.matlab import read_mat
from predseg.scoring.pairing import find_ground_truth_files

_GRADIENT_SIGMA = 1.5  # pixels, of the label gradient that defines the true side
_VAL_THRESHOLD_COUNT = 19


class LabelledImage(NamedTuple):
    """An image file and its MATLAB file of figure/ground labels."""

    image_path: Path
    labels_path: Path

    def read(self) -> tuple[np.ndarray, list[GroundTruth]]:
        """Return the [H, W, 3] uint8 image, and the ground truth of each annotator."""
        image = read_rgb(self.image_path)
        with wrap_read_errors(self.labels_path, "figure/ground labels"):
            contents = read_mat(self.labels_path)["gt"]["groundTruth"]
            regions, label_maps = contents["Segmentation"], [cell[0] for cell in contents["fg"]]
        for shape in map(np.shape, (regions, *label_maps)):
            if shape != image.shape[:2]:
                raise InputError(
                    f"The labels in {self.labels_path} have shape {shape}, "
                    f"but {self.image_path} has shape {image.shape[:2]}."
                )
        return image, [
            GroundTruth(_compute_true_side(labels), np.zeros_like(regions), regions)
            for labels in label_maps
        ]


def _compute_true_side(labels: np.ndarray) -> np.ndarray:
    """Return [2, H, W] unit vectors towards the figure, on the figure's contour pixels.

    `labels` is +1 on the figure's side of a contour, and -1 on the ground's side.
    """
    gradient = np.stack(
        [
            ndimage.gaussian_filter(labels.astype(float), _GRADIENT_SIGMA, order)
            for order in ((1, 0), (0, 1))
        ]
    )
    return (gradient / (np.hypot(*gradient) + 1e-12) * (labels == 1)).astype(np.float32)


def list_labelled_images(labels_directory: Path, images_directory: Path) -> list[LabelledImage]:
    """Pair each file in `labels_directory` with the image of the same stem."""
    label_paths = find_ground_truth_files(labels_directory)
    image_paths = list_split_images(images_directory)
    if missing := [name for name in label_paths if name not in image_paths]:
        raise InputError(
            f"{images_directory} is missing the images for these labels in {labels_directory}: "
            f"{format_names(missing)}"
        )
    return [LabelledImage(image_paths[name], path) for name, path in label_paths.items()]


def split_train_val(
    labelled_images: list[LabelledImage], val_count: int
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Return the training images, and `val_count` evenly spaced validation images."""
    total = len(labelled_images)
    if val_count >= total:
        raise InputError(
            f"ownership.photographs.val is {val_count}, but must be less than the {total} "
            "labelled images, so that at least one remains for training."
        )
    val = [labelled_images[index * total // val_count] for index in range(val_count)]
    return [image for image in labelled_images if image not in val], val


class FigureGroundScores(NamedTuple):
    """The scores on detected contours, and the side counts on annotated contours."""

    detected: OwnershipScores
    side_counts: np.ndarray  # [images, 2], from `count_correct_sides`

    def get_summary_metrics(self) -> dict[str, float]:
        correct, total = self.side_counts.sum(0)
        metrics = self.detected.get_summary_metrics() | {"side_accuracy": float(correct / total)}
        del metrics["overlap_accuracy"]  # these labels have no background class
        return metrics


def score_figure_ground(
    predict: Callable[[np.ndarray], Ownership],
    labelled_images: Sequence[LabelledImage],
    thresholds: np.ndarray,
    threads: int = 1,
) -> FigureGroundScores:
    """Score `predict`, which takes an [H, W, 3] uint8 image, on `labelled_images`."""

    def count_image(labelled_image: LabelledImage) -> tuple[np.ndarray, np.ndarray]:
        image, annotations = labelled_image.read()
        contours, side, _ = predict(image)
        match_counts = [
            count_ownership_matches(contours, side, labels.side, labels.contours, thresholds)
            for labels in annotations
        ]
        side_counts = [count_correct_sides(side, labels) for labels in annotations]
        return np.sum(match_counts, 0), np.sum(side_counts, 0)

    image_counts = thread_map(count_image, labelled_images, threads)
    match_counts, side_counts = map(np.stack, zip(*image_counts, strict=True))
    return FigureGroundScores(OwnershipScores(thresholds, match_counts), side_counts)


def select_threshold[Model: TcNet](model: Model, val: Sequence[LabelledImage]) -> Model:
    """Print the scores of `model` on `val`, and return a copy with the ODS threshold."""
    scores = score_figure_ground(model.predict, val, make_thresholds(_VAL_THRESHOLD_COUNT))
    print("Validation scores:", scores.get_summary_metrics())
    return replace(model, threshold=scores.detected.contours.ods.threshold)
