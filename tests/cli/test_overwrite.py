"""A command may be repeated on the same inputs. Replacing any other file needs --overwrite."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from predseg.cli.images import contours, ownership, segment
from predseg.cli.models import export, train
from predseg.detectors.paper import training
from predseg.errors import InputError
from predseg.io.weight_header import read_header

pytestmark = pytest.mark.filterwarnings("ignore::predseg.errors.PredsegWarning")

DAY1, DAY2, MAPS = Path("day1"), Path("day2"), Path("maps")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that contains two different images with the same file name."""
    monkeypatch.chdir(tmp_path)
    for directory, edge_x in (DAY1, 20), (DAY2, 40):
        directory.mkdir()
        pixels = np.random.default_rng(0).integers(0, 20, (48, 64, 3), np.uint8)
        pixels[:, edge_x:] += 150
        Image.fromarray(pixels).save(directory / "a.jpg")


def read_files(directory=MAPS):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


@pytest.mark.parametrize("command", [contours, segment, ownership])
def test_different_input_needs_overwrite_but_moved_input_does_not(command):
    command([DAY1], MAPS)
    expected = read_files()
    command([DAY1.rename("moved").absolute()], MAPS, jobs=1)
    for inputs, options in ([DAY2], {}), ([Path("moved")], {"megapixels": 0.002}):
        with pytest.raises(InputError, match=r"maps/a\..*--overwrite"):
            command(inputs, MAPS, **options)
    assert read_files() == expected
    command([DAY2], MAPS, overwrite=True)
    assert read_files().keys() == expected.keys() and read_files() != expected


@pytest.mark.parametrize("name", ["a.mat", "a.labels.png", "a.overlay.jpg"])
def test_edited_file_is_rejected_before_any_image_is_processed(name):
    segment([DAY1], MAPS, overlay=True)
    with (MAPS / name).open("ab") as file:
        file.write(b"edited")
    expected = read_files()
    shutil.copy(DAY2 / "a.jpg", DAY1 / "0.jpg")
    with pytest.raises(InputError, match=name):
        segment([DAY1], MAPS, overlay=True)
    assert read_files() == expected


def test_overwriting_deletes_only_the_overlays_and_pages_of_the_replaced_result():
    contours([DAY1], MAPS, overlay=True)
    contours([DAY1], MAPS)
    ownership([DAY1], MAPS)
    assert "a.overlay.jpg" in read_files()
    tifffile.imwrite("a.tif", np.zeros((2, 32, 32), np.uint8))
    with pytest.raises(InputError, match=r"a\.overlay\.jpg"):
        contours([Path("a.tif")], MAPS)
    contours([Path("a.tif")], MAPS, overwrite=True)
    assert set(read_files()) == {"a.page1.png", "a.page2.png", "a.ownership.jpg", "a.ownership.png"}


@pytest.mark.parametrize("name", ["b.png", "a.page1.png"])
def test_overwrite_never_replaces_an_input(name):
    MAPS.mkdir()
    tifffile.imwrite(MAPS / "a.tif", np.zeros((2, 32, 32), np.uint8))
    Image.new("L", (32, 32)).save(MAPS / name)
    with pytest.raises(InputError, match=f"{name} is an input"):
        contours([MAPS], MAPS, overwrite=True)


def test_concurrent_training_runs_with_one_output_path_save_both_models(monkeypatch):
    options = {"model": "pixel", "steps": 2, "patch": 16, "neighbours": 4, "jobs": 1}
    train_detector = training.train_detector
    monkeypatch.setattr("torch.set_flush_denormal", lambda _: None)

    def train_after_concurrent_run(*arguments):
        monkeypatch.setattr(training, "train_detector", train_detector)
        train(DAY1, seed=1, **options)
        return train_detector(*arguments)

    monkeypatch.setattr(training, "train_detector", train_after_concurrent_run)
    with pytest.raises(InputError, match="The model was saved as model-"):
        train(DAY1, seed=2, **options)
    train(DAY1.absolute(), seed=1, **options)
    with pytest.raises(InputError, match="--overwrite"):
        train(DAY2, seed=1, **options)
    paths = [Path("model.safetensors"), *Path().glob("model-*")]
    assert [read_header(path)["notes"]["train"]["seed"] for path in paths] == [1, 2]


@pytest.mark.parametrize(
    ("call_command", "message"),
    [
        (lambda: contours([DAY1], MAPS, "best", megapixels=1), "0–0.5"),
        (lambda: ownership([DAY1], MAPS, "best", megapixels=1), "0–0.5"),
        (lambda: contours([DAY1], DAY1 / "a.jpg", "best"), "Cannot write"),
        (lambda: export(model="best"), "Only fast"),
    ],
)
def test_invalid_options_are_rejected_before_the_download(call_command, message, monkeypatch):
    def fail_download(*_, **__):
        pytest.fail("The backbone was requested before the options were validated.")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail_download)
    with pytest.raises(InputError, match=message):
        call_command()
