"""The classical baselines on a synthetic scene."""

import numpy as np
import pytest

from predseg.data.synthetic.scenes import draw_scene
from predseg.detectors.classical import CLASSICAL_DETECTORS
from predseg.ops.labels import find_label_boundaries
from predseg.scoring.boundaries import count_matches
from predseg.scoring.metrics import compute_recall_precision_f


@pytest.mark.parametrize("name", CLASSICAL_DETECTORS)
def test_baseline_detects_boundaries_with_densest_mask_first(name):
    image, labels = draw_scene(np.random.default_rng(1), (120, 160))
    masks = CLASSICAL_DETECTORS[name](image)
    counts = count_matches(masks, [find_label_boundaries(labels)], tolerance=0.015)
    f_scores, predicted_pixel_counts = compute_recall_precision_f(counts)[2], counts[:, 3]
    assert f_scores.max() > 0.6
    assert predicted_pixel_counts[0] > predicted_pixel_counts[-1]
