"""Finding input images, naming their outputs, and processing a batch."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from predseg.errors import InputError, PredsegWarning
from predseg.io.images.batch import assign_output_prefixes, find_images, plan_outputs, run_batch
from predseg.io.images.encode import write_png


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_prefixes(output_directory, *inputs, recursive=False):
    prefixes = assign_output_prefixes(find_images(inputs, recursive), output_directory, [".png"])
    return [prefix.relative_to(output_directory).as_posix() for prefix in prefixes.values()]


def test_outputs_have_distinct_names(tmp_path):
    create_files(tmp_path, "x/a.png", "x/A.JPG", "x/b.png", "x/b.CR2", "x/b.page1.png", "y/b.png")
    expected = ["A.JPG", "a.png", "b", "b.page1.png", "b"]
    assert list_prefixes(tmp_path, tmp_path / "x") == expected
    with pytest.raises(InputError, match="would both write"):
        list_prefixes(tmp_path, tmp_path / "x", tmp_path / "y")


def test_warnings_name_skipped_files_and_subdirectories(tmp_path):
    create_files(tmp_path, "a.jfif", "notes.txt", "Thumbs.db", "._a.jpg", "day 2/a.gif")
    with pytest.warns(PredsegWarning) as records:
        assert list_prefixes(tmp_path / "out", tmp_path) == ["a"]
    skipped_names = [str(record.message).rpartition(": ")[2] for record in records]
    assert skipped_names == ["day 2", "notes.txt"]


def test_recursive_search_mirrors_subdirectories_and_stops_at_a_link_cycle(tmp_path):
    create_files(tmp_path, "a.jpg", "x/a.jpg", "x/y/b.jpg")
    (tmp_path / "x/y/up").symlink_to(tmp_path)
    assert list_prefixes(tmp_path / "out", tmp_path, recursive=True) == ["a", "x/a", "x/y/b"]


def test_second_run_into_the_input_directory_writes_the_same_files(tmp_path):
    Image.new("L", (9, 9)).save(tmp_path / "a.jpg")
    tifffile.imwrite(tmp_path / "b.tif", np.zeros((10, 9, 9), np.uint8))
    (tmp_path / "c.jpg").symlink_to("missing")

    def write_page(image, prefix):
        write_png(Path(f"{prefix}.png"), image)

    def process_directory():
        prefixes = assign_output_prefixes(find_images([tmp_path]), tmp_path, [".png"])
        outputs = plan_outputs(prefixes, [".png"], None, overwrite=False, thread_count=2)
        [failure] = run_batch(write_page, prefixes, outputs, thread_count=2)
        assert "c.jpg" in failure
        return sorted(path.name for path in tmp_path.glob("*.png"))

    expected = ["a.png", *(f"b.page{number:02}.png" for number in range(1, 11))]
    assert process_directory() == expected
    with pytest.warns(PredsegWarning, match="that predseg wrote"):
        assert process_directory() == expected


def test_failed_write_leaves_no_output_of_that_image(tmp_path):
    Image.new("L", (9, 9)).save(tmp_path / "a.jpg")

    def write_partial_file(image, prefix):
        Path(f"{prefix}.png").write_bytes(b"partial")
        raise OSError("No space left on device")

    prefixes = {tmp_path / "a.jpg": tmp_path / "out/a"}
    outputs = plan_outputs(prefixes, [".png"], None, overwrite=False, thread_count=1)
    failures = run_batch(write_partial_file, prefixes, outputs, thread_count=1)
    assert failures == [f"{tmp_path / 'a.jpg'}: No space left on device"]
    assert not list((tmp_path / "out").iterdir())
