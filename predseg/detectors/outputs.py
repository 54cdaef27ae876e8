"""The files that `predseg contours` and `predseg segment` write for one image.

The writes are not atomic: the commands write into a staging directory (`OutputSet.stage`).
"""

from pathlib import Path

import numpy as np
import scipy

from predseg.detectors.base import ContourDetector
from predseg.detectors.calibration import UINT16_MAX
from predseg.errors import InputError
from predseg.io.images.encode import SIGNATURE, write_jpeg, write_png
from predseg.ops.labels import ucm_regions
from predseg.ops.overlays import draw_contour_overlay, draw_region_overlay

CONTOURS_SUFFIX = ".png"
UCM_SUFFIX = ".mat"
LABELS_SUFFIX = ".labels.png"
OVERLAY_SUFFIX = ".overlay.jpg"

_MAT_HEADER = (b"MATLAB 5.0 MAT-file, " + SIGNATURE).ljust(116)  # the format's text field


def write_contours(
    detector: ContourDetector, image: np.ndarray, prefix: Path, bits: int, overlay: bool
) -> None:
    """Write the contour map of `image` ([H, W, 3] uint8) to `<prefix>.png`, in 8 or 16 `bits`."""
    contours = detector.contours(image)
    levels = np.empty(contours.shape, f"uint{bits}")
    np.rint(contours * (2**bits - 1), out=levels, casting="unsafe")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    write_png(Path(f"{prefix}{CONTOURS_SUFFIX}"), levels)
    if overlay:
        write_jpeg(Path(f"{prefix}{OVERLAY_SUFFIX}"), draw_contour_overlay(image, contours))


def write_regions(
    detector: ContourDetector, image: np.ndarray, prefix: Path, threshold: float, overlay: bool
) -> None:
    """Write the UCM of `image` ([H, W, 3] uint8), and its 16-bit region labels at `threshold`."""
    ucm2 = detector.regions(image)
    labels = ucm_regions(ucm2, threshold)
    if labels.max() > UINT16_MAX:
        raise InputError(
            f"--threshold {threshold} gives {labels.max()} regions, but a 16-bit label image "
            f"allows at most {UINT16_MAX}. Increase --threshold."
        )
    labels = labels.astype(np.uint16)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}{UCM_SUFFIX}").open("wb") as file:
        scipy.io.savemat(file, {"ucm2": ucm2}, do_compression=True)
        file.seek(0)
        file.write(_MAT_HEADER)
    write_png(Path(f"{prefix}{LABELS_SUFFIX}"), labels)
    if overlay:
        write_jpeg(Path(f"{prefix}{OVERLAY_SUFFIX}"), draw_region_overlay(image, labels))
