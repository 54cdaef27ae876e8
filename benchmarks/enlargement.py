"""`python -m benchmarks.enlargement MODEL FACTOR [STEP]`: the ODS of upsampled val images."""

import argparse
import warnings
from collections import defaultdict

import numpy as np
from PIL import Image

from benchmarks.inputs import get_bsds_directory
from predseg.api import Protocol, load_detector, read_rgb, score_maps
from predseg.ops.resize import resize_image
from predseg.scoring.ground_truth import read_boundaries
from predseg.scoring.metrics import BoundaryScores


def max_pool(contours: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Downsample `contours` to `shape`, keeping the strongest contour within each output pixel."""
    pooled, positions = np.zeros(shape), np.nonzero(contours)
    scale = np.divide(shape, contours.shape)[:, None]
    pooled_positions = ((np.array(positions) + 0.5) * scale).astype(int)
    np.maximum.at(pooled, tuple(pooled_positions), contours[positions])
    return pooled


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.enlargement")
    parser.add_argument("model", help="A bundled model's name, or a weight file.")
    parser.add_argument("factor", type=float, help="The upsampling factor.")
    parser.add_argument("step", type=int, nargs="?", default=1, help="Use every step-th image.")
    options = parser.parse_args()
    detector, protocol = load_detector(options.model), Protocol(thresholds=30, thin_truth=True)
    counts = defaultdict(list)
    for path in sorted((get_bsds_directory() / "images/val").glob("*.jpg"))[:: options.step]:
        image = read_rgb(path)
        annotations = read_boundaries(get_bsds_directory() / f"groundTruth/val/{path.stem}.mat")
        shape = tuple(round(length * options.factor) for length in image.shape[:2])
        large_contours = detector.contours(resize_image(image, shape, Image.Resampling.BICUBIC))
        contours = detector.contours(image)
        # The control shows how much upsampling the annotations lowers the score by itself.
        control, *large_annotations = (
            resize_image(array, shape, Image.Resampling.NEAREST)
            for array in (contours.astype(np.float32), *annotations)
        )
        conditions = {
            "original size": (contours, annotations),
            "maps pooled": (max_pool(large_contours, image.shape[:2]), annotations),
            "annotations upsampled": (large_contours, large_annotations),
            "control": (control, large_annotations),
        }
        for name, (prediction, ground_truth) in conditions.items():
            with warnings.catch_warnings(action="ignore"):  # the control's contours are thick
                scores = score_maps([prediction], [ground_truth], protocol, jobs=1)
            counts[name].append(scores.counts[0])
    for name, rows in counts.items():
        print(f"{name:24} ODS {BoundaryScores(scores.thresholds, np.stack(rows)).ods.f:.4f}")


if __name__ == "__main__":
    main()
