"""The accuracy of the bundled `default` model, and the weight files of `default` and `best`."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from skimage import data
from skimage.morphology import thin

from predseg.api import load_detector, load_tcnet, score_maps
from predseg.data.synthetic.compositing import Scene
from predseg.errors import InputError
from predseg.model.backbones.dino import DinoBackbone
from predseg.ownership.datasets.procedural import generate_mixed_scene
from predseg.ownership.ground_truth import compute_ground_truth
from predseg.ownership.inference import read_tcnet
from predseg.ownership.motorcycle import load_motorcycle
from predseg.ownership.natural_images.best import BestTcNet
from predseg.ownership.natural_images.heads import OwnershipHeads
from predseg.ownership.natural_images.samples import FAST_GRANULARITY
from predseg.ownership.overlay import threshold_contours
from predseg.ownership.scores import count_correct_sides

IMAGE = data.coffee()[::4, ::4]


@pytest.fixture(scope="module")
def default_model():
    return load_tcnet()


@pytest.fixture(scope="module")
def best_model(tiny_backbone):
    """An untrained `best`, which averages over the input and its horizontal flip."""
    torch.manual_seed(0)
    network, backbone = OwnershipHeads(128), DinoBackbone(tiny_backbone, 1)
    return BestTcNet(
        network,
        load_detector(granularity=FAST_GRANULARITY),
        looks=[1, 1],
        backbone=backbone,
        categories=[],
    )


def test_default_predicts_the_depth_order_of_overlapping_shapes(default_model):
    draw = ImageDraw.Draw(canvas := Image.new("L", (480, 320)))
    draw.rectangle((45, 40, 240, 200), 1)
    draw.ellipse((165, 100, 345, 280), 2)
    draw.polygon([(285, 190), (450, 220), (360, 35)], 3)
    surfaces = np.array(canvas, int)
    image = np.uint8([[255, 255, 255], [50, 100, 200], [220, 70, 50], [50, 170, 85]])[surfaces]
    ground_truth = compute_ground_truth(Scene(image, surfaces, -surfaces, surfaces))

    prediction = default_model.predict(image)
    is_correct = (prediction.side * ground_truth.side).sum(0) > 0
    assert is_correct[ground_truth.overlaps].mean() > 0.9
    contours = threshold_contours(prediction.contours, default_model.threshold)
    assert score_maps([1.0 * contours], [[thin(ground_truth.contours)]]).ods.f > 0.95


def test_default_is_more_accurate_than_mixed_on_measured_depth(default_model):
    image, ground_truth = load_motorcycle()
    default_correct, mixed_correct = (
        count_correct_sides(model.predict(image).side, ground_truth)[0]
        for model in (default_model, load_tcnet("mixed"))
    )
    assert default_correct > 1.1 * mixed_correct


def test_default_classifies_synthetic_categories(default_model):
    is_correct = []
    for index in range(6):
        scene = generate_mixed_scene(np.random.default_rng([7, index]), (128, 256))
        prediction, ground_truth = default_model.predict(scene.image), compute_ground_truth(scene)
        is_detected = (prediction.contours > default_model.threshold) & ground_truth.contours
        categories = 1 + prediction.categories.argmax(0)
        is_correct.extend(categories[is_detected] == ground_truth.categories[is_detected])
    assert np.mean(is_correct) > 0.7


@pytest.mark.parametrize("shape", [(2, 2), (3, 400), (65, 33)])
def test_constant_image_gives_no_contours_and_unit_sides(shape, default_model):
    prediction = default_model.predict(np.full(shape, 90, np.uint8))
    assert prediction.categories.shape == (3, *shape)
    assert not prediction.contours.any()
    np.testing.assert_allclose(np.hypot(*prediction.side), 1, atol=1e-5)


def test_default_weight_file_round_trip(default_model, tmp_path):
    default_model.save(tmp_path / "weights", {})
    loaded = load_tcnet(tmp_path / "weights")
    np.testing.assert_equal(loaded.predict(IMAGE), default_model.predict(IMAGE))


def test_best_weight_file_names_its_backbone(best_model, tiny_backbone, tmp_path):
    metadata = {"backbone": {"name": str(tiny_backbone), "revision": ""}}
    best_model.save(tmp_path / "weights", metadata)
    loaded = load_tcnet(tmp_path / "weights")
    np.testing.assert_equal(loaded.predict(IMAGE), best_model.predict(IMAGE))


def test_backbone_directory_overrides_the_weight_file(best_model, tiny_backbone, tmp_path):
    (empty_directory := tmp_path / "empty").mkdir()
    metadata = {"backbone": {"name": str(empty_directory), "revision": ""}}
    best_model.save(tmp_path / "weights", metadata)
    loaded = read_tcnet(tmp_path / "weights", "cpu", tiny_backbone)
    np.testing.assert_equal(loaded.predict(IMAGE), best_model.predict(IMAGE))


@torch.no_grad()
def test_best_side_is_equivariant_to_horizontal_flips(best_model):
    inputs = torch.rand(4, 56, 70, generator=torch.Generator().manual_seed(0))
    _, side, _ = best_model.predict_heads(inputs)
    _, flipped_side, _ = best_model.predict_heads(inputs.flip(2))
    expected = flipped_side.flip(2) * torch.tensor([[[1]], [[-1]]])
    torch.testing.assert_close(side, expected, atol=1e-4, rtol=0)


def test_best_has_a_lower_megapixel_limit(best_model):
    with pytest.raises(InputError, match=r"0–0\.5 for this model"):
        best_model.predict(IMAGE, megapixels=1)
