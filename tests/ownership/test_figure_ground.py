"""Reading, splitting and scoring Berkeley's figure/ground benchmark."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from predseg.api import load_detector
from predseg.errors import InputError
from predseg.ownership.baselines import compute_convexity_accuracy, predict_lower_side
from predseg.ownership.figure_ground import (
    list_labelled_images,
    score_figure_ground,
    split_train_val,
)
from predseg.ownership.scores import count_correct_sides
from predseg.ownership.tcnet import Ownership
from predseg.scoring.boundaries import make_thresholds
from tests.ownership.figure_ground_labels import write_labels

VECTORS_TO_CENTRE = [[[50]], [[70]]] - np.indices((100, 150))
DISC = np.hypot(*VECTORS_TO_CENTRE) < 30


@pytest.fixture
def labelled_disc(tmp_path):
    write_labels(tmp_path / "labels/a.mat", DISC)
    Image.fromarray(DISC).save(tmp_path / "a.png")
    [labelled_image] = list_labelled_images(tmp_path / "labels", tmp_path)
    return labelled_image


def test_true_side_points_into_the_figure(labelled_disc):
    _, annotations = labelled_disc.read()
    assert len(annotations) == 2
    directions = VECTORS_TO_CENTRE / np.hypot(*VECTORS_TO_CENTRE).clip(1)
    for ground_truth in annotations:
        cosines = (ground_truth.side * directions).sum(0)
        assert cosines[ground_truth.contours].min() > 0.95
        assert DISC[ground_truth.contours].all()
    assert compute_convexity_accuracy([labelled_disc]) == 1


def test_only_side_accuracy_counts_the_sides_of_undetected_contours(labelled_disc):
    _, (ground_truth, _) = labelled_disc.read()
    contours, side = 0.9 * ground_truth.contours, VECTORS_TO_CENTRE.astype(float)
    side[:, 50:] *= -1  # the lower half has the wrong side
    contours[50:, 70:] = 0  # the lower right quarter is not detected
    prediction = Ownership(contours, side, None)
    scores = score_figure_ground(lambda image: prediction, [labelled_disc], make_thresholds(3))
    metrics = scores.get_summary_metrics()
    expected = {"side_accuracy": 1 / 2, "ownership_accuracy": 2 / 3, "oriented_ods": 12 / 17}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=0.02)


def test_label_errors_name_the_file(labelled_disc, tmp_path):
    write_labels(labelled_disc.labels_path, DISC.T)
    with pytest.raises(InputError, match=r"a\.mat have shape \(150, 100\).*a\.png has shape"):
        labelled_disc.read()
    labelled_disc.labels_path.write_text("text")
    with pytest.raises(InputError, match=r"a\.mat cannot be read"):
        labelled_disc.read()
    (tmp_path / "labels/b.mat").touch()
    with pytest.raises(InputError, match=r"is missing the images.*: b"):
        list_labelled_images(tmp_path / "labels", tmp_path)


@given(st.integers(1, 30), st.integers(1, 30))
def test_train_and_val_partition_the_images(train_count, val_count):
    images = list(range(train_count + val_count))
    train, val = split_train_val(images, val_count)
    assert len(val) == val_count
    assert sorted(train + val) == images


def test_val_count_must_leave_a_training_image():
    with pytest.raises(InputError, match="val is 2, but must be less than the 2 labelled images"):
        split_train_val([1, 2], 2)


def test_lower_side_baseline_has_its_known_accuracy(bsds):
    labels_directory = bsds.with_name("figure-ground") / "test"
    if not labels_directory.exists():
        pytest.skip("requires PREDSEG_DATA/figure-ground")
    constant_side = predict_lower_side(load_detector(), DISC).side[:, :1, :1]
    counts = [
        count_correct_sides(constant_side, ground_truth)
        for labelled_image in list_labelled_images(labels_directory, bsds / "data/images/train")
        for ground_truth in labelled_image.read()[1]
    ]
    correct, total = np.sum(counts, axis=0)
    assert correct / total == pytest.approx(0.578, abs=0.003)
