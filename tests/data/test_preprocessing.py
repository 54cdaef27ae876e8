import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from predseg.data.crop_file import open_crops, read_image_counts
from predseg.data.image_sources import list_image_names
from predseg.data.params import CropsParams, RescaleParams
from predseg.data.preprocessing import write_crops, write_rescaled_images
from predseg.errors import InputError
from predseg.io.images.encode import write_png

PARAMS = CropsParams(seed=0, size=16, per_photograph=2, max_photographs=None)
IMAGE = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)


@pytest.fixture
def image_directory(tmp_path):
    """Return a directory with a colour, a greyscale, a small and a truncated image."""
    directory = tmp_path / "my images"
    (directory / "nested").mkdir(parents=True)
    Image.fromarray(IMAGE).save(directory / "a é.PNG")
    Image.fromarray(IMAGE[..., 0]).save(directory / "nested/grey.jpg")
    Image.fromarray(IMAGE[:15]).save(directory / "small.jpg")
    (directory / "truncated.jpg").write_bytes((directory / "nested/grey.jpg").read_bytes()[:-300])
    for name in "Thumbs.db", "._a.jpg":
        (directory / name).write_text("not an image")
    return directory


def create_crops(source, output_path, params=PARAMS, threads=1):
    write_crops(output_path, source, list_image_names(source), params, threads)
    return open_crops(output_path)[()]


def test_images_are_counted_and_crops_are_windows_of_them(image_directory, tmp_path):
    crops = create_crops(image_directory, tmp_path / "crops.h5")
    expected_counts = {"used": 2, "greyscale": 1, "too_small": 1, "corrupt": ["truncated.jpg"]}
    assert read_image_counts(tmp_path / "crops.h5") == expected_counts
    assert crops.shape == (4, 16, 16, 3)
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE, (16, 16, 3))
    assert all((windows == crop).all((2, 3, 4, 5)).any() for crop in crops[:2])


def test_crops_depend_on_the_seed_but_not_on_the_source_or_threads(image_directory, tmp_path):
    shutil.make_archive(tmp_path / "images", "zip", tmp_path, image_directory.name)
    expected = create_crops(image_directory, tmp_path / "a.h5")
    zip_crops = create_crops(tmp_path / "images.zip", tmp_path / "b.h5", threads=3)
    np.testing.assert_array_equal(zip_crops, expected)
    params = PARAMS.model_copy(update={"seed": 1})
    assert not np.array_equal(create_crops(image_directory, tmp_path / "c.h5", params), expected)


def test_no_usable_image_raises_and_leaves_no_file(image_directory, tmp_path):
    params = PARAMS.model_copy(update={"size": 99})
    with pytest.raises(InputError, match=r"99x99 pixels.* 3 too small"):
        create_crops(image_directory, tmp_path / "out/crops.h5", params)
    assert not list((tmp_path / "out").iterdir())


def test_16_bit_stack_is_cropped_and_unusable_files_are_reported(tmp_path):
    pages = np.stack([IMAGE[..., 0], IMAGE[..., 1]])
    tifffile.imwrite(tmp_path / "stack.tif", pages * np.uint16(16))
    (tmp_path / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    write_png(tmp_path / "map.png", IMAGE)
    counts = write_crops(tmp_path / "crops.h5", tmp_path, list_image_names(tmp_path), PARAMS)
    assert "map.png is an output of predseg" in str(counts)
    assert "phone.HEIC cannot" in str(counts)
    for page, crop in zip(pages, open_crops(tmp_path / "crops.h5"), strict=True):
        windows = np.lib.stride_tricks.sliding_window_view(page, (16, 16))
        assert (windows == crop[..., 0]).all((2, 3)).any()


def test_rescaling_skips_unusable_images_and_stops_at_the_count(image_directory, tmp_path, capsys):
    Image.new("RGB", (200, 100)).save(image_directory / "large.png")
    names = ["truncated.jpg", "small.jpg", "large.png", "large.png"]
    params = RescaleParams(count=1, megapixels=0.005, smallest_side=32)
    write_rescaled_images(tmp_path / "out", image_directory, names, params)
    [path] = (tmp_path / "out").iterdir()
    with Image.open(path) as image:
        assert (path.name, image.size) == ("000000.png", (100, 50))
    output = capsys.readouterr().out
    assert "truncated.jpg" in output
    assert "small.jpg is too small" in output
    with pytest.raises(InputError, match="smallest_side=32"):
        write_rescaled_images(tmp_path / "empty", image_directory, names[:2], params)
