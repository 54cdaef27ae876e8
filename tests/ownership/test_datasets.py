"""The procedural scenes, and the readers of custom data on small files in their formats."""

import numpy as np
import OpenEXR
import pytest
from PIL import Image

from predseg.data.crop_file import open_crops
from predseg.errors import InputError
from predseg.ownership.datasets import procedural
from predseg.ownership.datasets.base import SPLITS, SplitRequest
from predseg.ownership.datasets.catalogue import DATASETS
from predseg.ownership.datasets.writer import write_split
from predseg.ownership.ground_truth import unpack_crop
from predseg.ownership.params import DatasetParams

DEFAULT_PARAMS = {"height": 64, "width": 64, "train": 1, "val": 1, "test": 1}
PRIMARY_COLOURS = 255 * np.eye(3)


@pytest.fixture
def data_directory(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def load_split(tmp_path, data_directory):
    """A function that writes a split's crop file, and returns its (image, ground truth) pairs."""

    def load_split(dataset, split="train", custom_data=True, **overrides):
        subdirectories = DATASETS[dataset].subdirectories if custom_data else {}
        directories = {name: data_directory / path for name, path in subdirectories.items()}
        request = SplitRequest(DatasetParams(**DEFAULT_PARAMS | overrides), split, directories)
        write_split(tmp_path / f"{split}.h5", dataset, request)
        return list(map(unpack_crop, open_crops(tmp_path / f"{split}.h5")[:]))

    return load_split


def write_image(path, pixels, palette=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.uint8(pixels))
    if palette:
        image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    image.save(path)


def list_dominant_channels(scenes):
    """Return the distinct RGB channels that are the brightest within the objects of a scene."""
    return sorted({image[labels.surfaces > 0].mean(0).argmax() for image, labels in scenes})


@pytest.mark.parametrize("dataset", ["chairs", "leaves", "mixed"])
def test_procedural_splits_are_deterministic_and_disjoint(dataset, load_split):
    images = [load_split(dataset, split, custom_data=False)[0][0] for split in (*SPLITS, "train")]
    assert len({image.tobytes() for image in images}) == 3
    np.testing.assert_array_equal(images[0], images[3])


@pytest.mark.parametrize(
    "generate_scene", [procedural.generate_chair_scene, procedural.generate_leaf_scene]
)
def test_colour_and_contrast_do_not_predict_depth_order(generate_scene):
    comparisons = []
    for seed in range(150):
        scene = generate_scene(np.random.default_rng(seed), (64, 64))
        foreground = scene.image[scene.surfaces == scene.surfaces.max()]
        background = scene.image[scene.surfaces == 0]
        if len(foreground) and len(background):
            is_brighter = foreground.mean(0) > background.mean(0)
            has_more_contrast = foreground.std(0).sum() > background.std(0).sum()
            comparisons.append([*is_brighter, has_more_contrast])
    np.testing.assert_allclose(np.mean(comparisons, 0), 0.5, atol=0.15)


def test_all_views_of_a_cutout_are_in_one_split(load_split, data_directory):
    ring_alpha = 255 * (np.abs(np.hypot(*np.indices((40, 40)) - 20) - 13) < 5)
    for index, colour in enumerate(PRIMARY_COLOURS):
        rgba = np.dstack([np.tile(colour, (40, 40, 1)), ring_alpha])
        for view in "ab":
            write_image(data_directory / f"chair {index}/{view}.png", rgba)
    splits = [load_split("chairs", split, train=6, val=6, test=6) for split in SPLITS]
    assert sorted(map(list_dominant_channels, splits)) == [[0], [1], [2]]


def test_cutout_without_alpha_is_rejected(load_split, data_directory):
    for index in range(3):
        write_image(data_directory / f"{index}.png", np.zeros((40, 40, 3)))
    with pytest.raises(InputError, match="is not a cut-out"):
        load_split("chairs")


@pytest.mark.parametrize("palette", [True, False])
def test_leaves_of_one_plant_are_in_one_split_and_on_soil(palette, load_split, data_directory):
    labels, soil_intensity = np.zeros((50, 50)), 90
    labels[20:28, 5:24], labels[20:28, 27:45] = 1, 2
    for index, colour in enumerate(PRIMARY_COLOURS):
        plant = np.where(labels[..., None], colour, soil_intensity)
        write_image(data_directory / f"plant00{index}_rgb.png", plant)
        write_image(data_directory / f"plant00{index}_label.png", labels, palette)
    splits = [load_split("leaves", split, train=4) for split in SPLITS]
    assert sorted(map(list_dominant_channels, splits)) == [[0], [1], [2]]
    for image, ground_truth in splits[0]:
        assert np.median(image[ground_truth.surfaces == 0]) == pytest.approx(soil_intensity, abs=3)
        assert 4 <= ground_truth.surfaces.max() - 1 <= 15


@pytest.fixture
def synscapes_directory(data_directory):
    """Three scenes, each with a person and a building in front of a car.

    An image's red channel is its id, and its blue channel is the column index.
    """
    shape = 72, 144
    classes, instances, depth = np.full(shape, 7), np.zeros(shape, int), np.full(shape, 99)
    for columns, class_id, instance_id, metres in [
        (np.s_[30:60], 26, 70_000, 20),  # car
        (np.s_[20:40], 24, 300, 10),  # person
        (np.s_[50:70], 11, 0, 5),  # building
    ]:
        classes[:, columns] = class_id
        instances[:, columns] = instance_id
        depth[:, columns] = metres
    directory = data_directory / "img"
    (directory / "depth").mkdir(parents=True)
    for image_id in 1, 2, 10:
        image = np.dstack([np.full(shape, image_id), depth, np.indices(shape)[1]])
        instance_bytes = instances[..., None] >> [0, 8, 16] & 255
        write_image(directory / f"rgb/{image_id}.png", image)
        write_image(directory / f"class/{image_id}.png", classes)
        write_image(directory / f"instance/{image_id}.png", instance_bytes)
        header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
        depth_file = OpenEXR.File(header, {"Z": np.float32(depth)})
        depth_file.write(str(directory / f"depth/{image_id}.exr"))
    return directory


def test_synscapes_ownership_follows_depth(synscapes_directory, load_split):
    (_, ground_truth), _ = load_split("synscapes", width=90)
    columns = np.flatnonzero(ground_truth.contours[30])
    assert columns.tolist() == [20, 39, 50]
    assert ground_truth.categories[30, columns].tolist() == [1, 1, 0]
    assert ground_truth.side[1, 30, columns].round().tolist() == [1, -1, 1]


@pytest.mark.parametrize(
    ("split", "expected"),  # the image id, first column and width of each crop
    [("train", [(1, 0, 90), (1, 54, 90)]), ("val", [(2, 27, 90)]), ("test", [(10, 2, 140)])],
)
def test_synscapes_is_split_by_id_and_cropped_as_in_the_supplement(
    split, expected, synscapes_directory, load_split
):
    scenes = load_split("synscapes", split, width=90, test_width=140)
    assert [(image[0, 0, 0], image[0, 0, 2], image.shape[1]) for image, _ in scenes] == expected


def test_synscapes_errors_name_the_file_or_setting(synscapes_directory, load_split):
    with pytest.raises(InputError, match=r"contains 3 numbered .* add up to 7"):
        load_split("synscapes", train=5)
    with pytest.raises(InputError, match=r"image 1 has shape \(72, 144\).*\(80, 64\)"):
        load_split("synscapes", height=80)
    (synscapes_directory / "depth/1.exr").write_text("truncated")
    with pytest.raises(InputError, match=r"1\.exr cannot be read"):
        load_split("synscapes")
    write_image(synscapes_directory / "class/1.png", np.zeros((9, 9)))
    with pytest.raises(InputError, match=r"class/1\.png has shape \(9, 9\)"):
        load_split("synscapes")


def test_face_parts_own_their_outlines_except_the_upper_nose(load_split, data_directory):
    part_regions = {
        "l_brow": np.s_[4:8, 8:24],
        "r_eye": np.s_[12:18, 40:56],
        "nose": np.s_[20:40, 26:38],
        "u_lip": np.s_[46:50, 20:44],
        "l_lip": np.s_[50:56, 20:44],
        "hair": np.s_[58:62, 4:60],  # not a category, so it has no contour
    }
    for image_id in 0, 1, 2001:
        write_image(data_directory / f"CelebA-HQ-img/{image_id}.jpg", np.zeros((128, 128, 3)))
    for part, region in part_regions.items():
        mask = np.zeros((64, 64, 3))
        mask[region] = 255
        write_image(data_directory / f"CelebAMask-HQ-mask-anno/1/02001_{part}.png", mask)

    [(image, ground_truth)] = load_split("faces", "test")
    assert image.shape == (64, 64, 3)
    y, x = [4, 12, 46, 55, 39], [16, 48, 32, 32, 32]
    assert ground_truth.categories[y, x].tolist() == [1, 2, 3, 3, 4]
    assert not ground_truth.contours[20:30].any()
    assert not ground_truth.contours[57:].any()
    with pytest.raises(InputError, match="Face 0 has no masks"):
        load_split("faces", "train")
