"""The edge detector of Canny (1986), using scikit-image.

It is separate from `classical.py` because TcNet's training jobs import it, and their cache keys
must not depend on the other baselines or on the eigensolver.
"""

from collections.abc import Iterator

import numpy as np
from skimage.color import rgb2gray
from skimage.feature import canny

_LOW_THRESHOLD_RATIO = 0.7  # the low hysteresis threshold as a fraction of the high one


def generate_canny_masks(image: np.ndarray, sigma: float = 2.0) -> Iterator[np.ndarray]:
    """Yield an [H, W] edge mask of `image` ([H, W, 3] uint8) for each of 16 increasing thresholds.

    `sigma` is the standard deviation of the Gaussian smoothing, in pixels.
    """
    grey_image = rgb2gray(image).astype(np.float32)
    for high_threshold in np.geomspace(0.04, 1.1, 16):
        low_threshold = _LOW_THRESHOLD_RATIO * high_threshold
        yield canny(grey_image, sigma, low_threshold, high_threshold, mode="nearest")
