"""The supplement's U-Net model and its loss, the overlay, and the output files."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from predseg.data.synthetic.compositing import Scene
from predseg.errors import InputError
from predseg.model.networks.unet import UNet
from predseg.model.params import UNetLevel
from predseg.ownership.coding import encode_side
from predseg.ownership.datasets.catalogue import DATASETS
from predseg.ownership.datasets.procedural import generate_mixed_scene
from predseg.ownership.evaluation import count_scene_matches
from predseg.ownership.ground_truth import compute_ground_truth, pack_crop
from predseg.ownership.inference import load_tcnet, write_ownership
from predseg.ownership.overlay import draw_overlay, threshold_contours
from predseg.ownership.scores import OwnershipScores
from predseg.ownership.unet import compute_tcnet_loss, get_head_channels
from predseg.scoring.boundaries import make_thresholds
from predseg.training.batches import convert_to_images

DISC = 1 * (np.hypot(*np.indices((64, 64)) - [[[28]], [[35]]]) < 18)
IMAGE = np.uint8(np.dstack([200 * DISC + 20] * 3))
GROUND_TRUTH = compute_ground_truth(Scene(IMAGE, DISC, -DISC, DISC))
BATCH = convert_to_images(torch.from_numpy(pack_crop(IMAGE, GROUND_TRUTH))[None])


@pytest.mark.parametrize(
    ("dataset", "head_count"), [("chairs", 2), ("leaves", 2), ("synscapes", 5), ("faces", 6)]
)
def test_every_head_has_a_loss_and_a_gradient(dataset, head_count):
    head_channels = get_head_channels(len(DATASETS[dataset].categories))
    network = UNet([UNetLevel(channels=4, blocks=1)] * 2, head_channels)
    losses = compute_tcnet_loss(network, BATCH, np.random.default_rng(0), upright=True)
    losses.sum().backward()
    assert len(losses) == head_count
    assert network.heads.bias.grad.all()


@pytest.mark.parametrize("seed", range(16))
def test_coding_target_matches_the_flipped_and_rotated_image(seed):
    def compute_coding_loss(logit_scale):
        def predict_true_coding(images):
            disc = 1 * (images[0, 0] > images.mean()).numpy()
            side = compute_ground_truth(Scene(None, disc, -disc, disc)).side
            coding = torch.tensor(encode_side(ndimage.uniform_filter(side, (1, 3, 3))))
            return images[:, :1], logit_scale * coding[None]

        rng = np.random.default_rng(seed)
        return compute_tcnet_loss(predict_true_coding, BATCH, rng, upright=False)[1]

    assert compute_coding_loss(20.0) < compute_coding_loss(0.0) / 10


def test_bundled_mixed_model_is_accurate_on_held_out_scenes():
    model, thresholds = load_tcnet("mixed"), make_thresholds(9)
    scene_counts = []
    for index in range(8):
        scene = generate_mixed_scene(np.random.default_rng([7, index]), (128, 256))
        prediction, ground_truth = model.predict(scene.image), compute_ground_truth(scene)
        scene_counts.append(count_scene_matches(prediction, ground_truth, thresholds))
    overall, *per_category = (
        OwnershipScores(thresholds, counts).get_summary_metrics()
        for counts in np.stack(scene_counts, axis=1)
    )
    assert overall["ods"] > 0.9
    assert overall["ownership_accuracy"] > 0.9
    assert len(per_category) == 3
    assert min(metrics["ods"] for metrics in per_category) > 0.8


def test_overlay_glow_is_on_the_owners_side():
    overlay = draw_overlay(IMAGE, GROUND_TRUTH.contours, GROUND_TRUTH.side)
    chroma = np.ptp(np.asarray(overlay.resize((64, 64), Image.BOX)), axis=2).astype(float)
    assert chroma[DISC == 1].sum() > 10 * chroma[DISC == 0].sum() + 1000


def test_threshold_removes_small_components_but_keeps_weak_contour_ends():
    strength = np.zeros((100, 500))
    strength[10, :30], strength[11, 30:40] = 0.9, 0.51
    expected = strength > 0
    strength[30, :3] = 0.9  # strong but short
    strength[50, :100] = 0.51  # long but weak
    strength[10, 40:50] = 0.49  # connected, but below the threshold
    np.testing.assert_array_equal(threshold_contours(strength, 0.5), expected)


def test_coding_file_has_the_input_size_after_downsampling(tmp_path):
    image = np.array(Image.fromarray(IMAGE).resize((640, 640)))
    write_ownership(load_tcnet(), image, tmp_path / "a", megapixels=0.01, threshold=None)
    red, green, _ = np.array(Image.open(tmp_path / "a.ownership.png")).transpose(2, 0, 1) > 100
    assert red.shape == (640, 640)
    assert red[90:130, 350].any()  # the disc's top edge
    assert green[440:480, 350].any()  # its bottom edge


def test_invalid_arguments_raise_input_errors(tmp_path):
    with pytest.raises(InputError, match="neither a file nor one of best, default, mixed"):
        load_tcnet(tmp_path / "missing")
    model = load_tcnet()
    with pytest.raises(InputError, match="1x64 is too small"):
        model.predict(IMAGE[:1])
    with pytest.raises(InputError, match="megapixels"):
        model.predict(IMAGE, megapixels=9)
