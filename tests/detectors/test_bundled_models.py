"""The bundled models on images of different types and sizes."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.metrics import adapted_rand_error
from skimage.morphology import thin

from predseg.data.synthetic.scenes import draw_scene
from predseg.detectors.registry import load_detector
from predseg.errors import InputError
from predseg.io.images.batch import plan_outputs, run_batch
from predseg.io.images.conversion import load_rgb
from predseg.model.catalogue import MODEL_CLASSES
from predseg.ops.labels import find_label_boundaries, ucm_regions
from predseg.ops.resize import resize_image
from predseg.ownership.inference import load_tcnet
from predseg.scoring.benchmark import score_maps

IMAGE, LABELS = draw_scene(np.random.default_rng(0), (240, 320))
PILLOW_IMAGE = Image.fromarray(IMAGE)
ASTRONAUT = data.astronaut()[:321, :481]  # the working size


@pytest.fixture(scope="module", params=["fast", "predseg1-layer0"])
def detector(request):
    return load_detector(request.param)


@pytest.fixture(scope="module")
def scene_contours(detector):
    return detector.contours(IMAGE)


@pytest.fixture(scope="module")
def astronaut_contours(detector):
    return detector.contours(ASTRONAUT)


def compute_long_fraction(mask, min_length):
    """Return the fraction of `mask` in connected components of at least `min_length` pixels."""
    sizes = np.bincount(ndimage.label(mask, np.ones((3, 3)))[0].ravel())[1:]
    return sizes[sizes >= min_length].sum() / sizes.sum()


@pytest.mark.parametrize("model", [*MODEL_CLASSES, "predseg1-multiscale", "fast"])
def test_bundled_model_loads_and_responds_near_boundaries(model):
    is_near_boundary = ndimage.distance_transform_edt(~find_label_boundaries(LABELS)) < 12
    contours = load_detector(model).contours(IMAGE)
    assert contours[is_near_boundary].mean() > 1.1 * contours[~is_near_boundary].mean()


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_file_and_array_have_similar_contours(mode, detector, scene_contours, tmp_path):
    PILLOW_IMAGE.convert(mode).save(tmp_path / "a.jpeg", quality=95)
    expected = thin(scene_contours > 0.5)
    assert score_maps([detector.contours(tmp_path / "a.jpeg")], [[expected]]).ods.f > 0.85


def test_all_image_types_convert_to_equal_pixels():
    tensor = torch.from_numpy(IMAGE).permute(2, 0, 1)
    for image in PILLOW_IMAGE, IMAGE / 255, IMAGE.astype(np.uint16) * 257, tensor, tensor / 255:
        np.testing.assert_array_equal(load_rgb(image), IMAGE)
    for image, message in (IMAGE * np.nan, "only NaN"), (tensor.numpy(), "channels"):
        with pytest.raises(InputError, match=message):
            load_rgb(image)


def test_constant_image_has_no_contours_and_one_region(detector):
    image = np.full((900, 1200), 0.3)
    assert not detector.contours(image).any()
    assert not detector.regions(image).any()


@pytest.mark.parametrize("scale", [1.3, 4])
def test_upsampled_image_has_same_thin_connected_contours(scale, detector, astronaut_contours):
    small_mask = astronaut_contours > 0.5
    shape = round(321 * scale), round(481 * scale)
    actual = detector.contours(resize_image(ASTRONAUT, shape, Image.BICUBIC)) > 0.5
    expected = resize_image(small_mask, shape, Image.NEAREST)
    for source, target in (actual, expected), (expected, actual):
        assert (ndimage.distance_transform_edt(~target)[source] <= scale).mean() > 0.9
    assert actual.sum() < 1.3 * thin(actual).sum()
    assert compute_long_fraction(actual, 20 * scale) > 0.93 * compute_long_fraction(small_mask, 20)


def test_large_image_has_same_regions_as_at_working_size(detector):
    large_image = resize_image(ASTRONAUT, (1284, 1924), Image.BICUBIC)
    small_image = detector.downsample_to_working_size(large_image)
    small_labels = ucm_regions(detector.regions(small_image), 0.5)
    large_labels = ucm_regions(detector.regions(large_image), 0.5)
    assert large_labels.max() == small_labels.max() > 5
    expected = resize_image(small_labels, large_labels.shape, Image.NEAREST)
    assert adapted_rand_error(expected, large_labels)[0] < 0.01


def test_upsampled_image_has_same_ownership():
    tcnet = load_tcnet()
    small = tcnet.predict(ASTRONAUT)
    large = tcnet.predict(resize_image(ASTRONAUT, (963, 1443), Image.BICUBIC) / 255)
    y, x = np.nonzero(large.contours > 0.5)
    assert (ndimage.maximum_filter(small.contours, 3)[y // 3, x // 3] > 0.4).mean() > 0.95
    dot_products = (large.side[:, y, x] * small.side[:, y // 3, x // 3]).sum(0)
    assert (dot_products > 0).mean() > 0.95


@pytest.mark.parametrize(
    ("size", "expected_message"),
    [((1, 1), "too small"), ((9, 9), "too small"), ((13000, 10000), "128 megapixels")],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_size_error_in_batch_names_the_file(size, expected_message, detector, tmp_path):
    Image.new("1", size).save(tmp_path / "a.png")
    output_prefixes = {tmp_path / "a.png": tmp_path / "map"}
    outputs = plan_outputs(output_prefixes, [".png"], None, False, 1)
    [message] = run_batch(lambda image, _: detector.contours(image), output_prefixes, outputs, 1)
    assert "a.png" in message and expected_message in message
