"""Files that released versions stored must open whole.

`released/<commit>/` contains the params.yaml of that commit, and files from a tiny run of its
pipeline. To keep those of 4fbcfaf small, its example images are downsampled, and each large tensor
of its two natural-image ownership models is a constant, which that commit's code saved again.
"""

import lzma
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file
from skimage import data
from torch import nn

from predseg.api import load_detector, load_tcnet
from predseg.config import load_preset
from predseg.data.crop_file import open_crops, read_image_counts
from predseg.data.image_sources import SAMPLE_NAMES, get_sample_directory
from predseg.data.params import CropsParams
from predseg.data.preprocessing import write_crops
from predseg.errors import InputError
from predseg.report.redraw import redraw_reports
from predseg.training.distillation import distil_student
from predseg.training.execution import ExecutionOptions
from predseg.training.params import UNetParams
from predseg.training.self_supervised import train_model
from tests.support import ROOT, make_config, make_model_params, make_train_params

RELEASE_C22B3BC, RELEASE_4FBCFAF = ROOT / "tests/released/c22b3bc", ROOT / "tests/released/4fbcfaf"
PRESET_NAMES = "demo", "cpu", "paper"


def assert_same_tensors(path, state_dict):
    np.testing.assert_equal({k: v.numpy() for k, v in state_dict.items()}, load_file(path))


@pytest.fixture
def local_backbone(tiny_backbone, tmp_path, monkeypatch):
    """Provide the directory `backbone`, which the weights of 4fbcfaf name."""
    (tmp_path / "backbone").symlink_to(tiny_backbone)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("release", "name", "load_module"),
    [
        (RELEASE_C22B3BC, "source/weights/linear", lambda path: load_detector(path).model),
        (RELEASE_C22B3BC, "extensions/source/weights/best", lambda path: load_detector(path).field),
        (
            RELEASE_C22B3BC,
            "extensions/source/weights/fast",
            lambda path: load_detector(path).network,
        ),
        (RELEASE_C22B3BC, "ownership/source/weights/mixed", lambda path: load_tcnet(path).network),
        (RELEASE_4FBCFAF, "source/weights/pixel", lambda path: load_detector(path).model),
        (
            RELEASE_4FBCFAF,
            "extensions/source/weights/fast",
            lambda path: load_detector(path).network,
        ),
        (RELEASE_4FBCFAF, "ownership/source/weights/mixed", lambda path: load_tcnet(path).network),
    ],
)
def test_weights_of_one_network_open_whole(release, name, load_module):
    path = release / f"results/{name}.safetensors"
    assert_same_tensors(path, load_module(path).state_dict())


def test_version_2_of_best_opens_whole(local_backbone):
    path = RELEASE_4FBCFAF / "results/extensions/source/weights/best.safetensors"
    detector = load_detector(path)
    students = nn.ModuleDict({"decoder": detector.decoder, "fast": detector.fast.network})
    assert_same_tensors(path, detector.field.state_dict() | students.state_dict())
    assert detector.contours(data.astronaut()[::8, ::8]).max() > 0


@pytest.mark.parametrize(("name", "threshold"), [("best", 0.4), ("default", 0.5)])
def test_natural_image_ownership_weights_open_whole(name, threshold, local_backbone, tmp_path):
    compressed = RELEASE_4FBCFAF / f"results/ownership/source/weights/{name}.safetensors.xz"
    (path := tmp_path / "weights.safetensors").write_bytes(lzma.decompress(compressed.read_bytes()))
    model = load_tcnet(path)
    networks = nn.ModuleDict({"network": model.network, "fast": model.fast.network})
    assert_same_tensors(path, networks.state_dict())
    assert (model.categories, model.threshold) == (["chair", "leaf", "sign"], threshold)


@pytest.mark.parametrize(
    ("name", "granularity"), [("source/weights/pixel", None), ("extensions/source/weights/fast", 0)]
)
def test_detectors_give_the_contours_that_their_release_gave(name, granularity):
    arrays = np.load(RELEASE_4FBCFAF / "contours.npz")
    path = RELEASE_4FBCFAF / f"results/{name}.safetensors"
    detector = load_detector(path, granularity=granularity)
    actual, expected = detector.contours(arrays["image"]), arrays[path.stem]
    assert expected.mean() > 0.01 and np.abs(actual - expected).mean() < 0.02 * expected.mean()


def test_version_1_of_best_keeps_its_scale_without_the_gradients():
    path = RELEASE_C22B3BC / "results/extensions/source/weights/best.safetensors"
    contours = load_detector(path).contours(data.coffee()[:321, :481])
    assert 0.005 < (contours > 0.5).mean() < 0.06


def test_crops_open_and_equal_newly_sampled_ones(tmp_path):
    released_path, new_path = RELEASE_C22B3BC / "crops.h5", tmp_path / "crops.h5"
    params = CropsParams(seed=0, size=16, per_photograph=2, max_photographs=None)
    write_crops(new_path, get_sample_directory(), SAMPLE_NAMES[:2], params)
    np.testing.assert_array_equal(open_crops(released_path), open_crops(new_path))
    assert read_image_counts(released_path) == read_image_counts(new_path)


def test_training_resumes_from_a_checkpoint(tmp_path):
    checkpoint = shutil.copy(RELEASE_C22B3BC / "checkpoint.safetensors", tmp_path / "checkpoint")
    stored_losses = load_file(checkpoint)["losses"]
    params = make_train_params(steps=4, batch=2, patch=16, seed=1)
    execution = ExecutionOptions(checkpoint=checkpoint)
    _, losses = train_model(make_model_params(), params, RELEASE_C22B3BC / "crops.h5", execution)
    np.testing.assert_array_equal(losses[:3], stored_losses)
    assert load_file(checkpoint)["optimiser/0/step"] == 4


def test_distillation_resumes_from_a_checkpoint(tmp_path):
    checkpoint = shutil.copy(RELEASE_4FBCFAF / "checkpoint.safetensors", tmp_path / "checkpoint")
    stored_losses = load_file(checkpoint)["losses"]
    levels = [{"channels": 4, "blocks": 1}]
    # The checkpoint has seed 0, so training from the first step would give other losses.
    params = UNetParams(
        levels=levels, seed=1, steps=4, batch=2, patch=32, rate=0.01, weight_decay=0.05
    )
    execution = ExecutionOptions(checkpoint=checkpoint)
    _, losses = distil_student(RELEASE_4FBCFAF / "crops.h5", params, execution)
    assert len(losses) == 4
    np.testing.assert_array_equal(losses[:3], stored_losses)


@pytest.mark.parametrize("release", [RELEASE_C22B3BC, RELEASE_4FBCFAF], ids=lambda path: path.name)
def test_source_directories_redraw_to_the_same_tables(release, tmp_path):
    released_results = release / "results"
    results = shutil.copytree(released_results, tmp_path / "results")
    tables = [path for path in results.rglob("*.csv") if "source" not in path.parts]
    assert len(tables) >= 3
    for path in tables:
        path.unlink()
    redraw_reports(results)
    for path in tables:
        assert path.read_text() == (released_results / path.relative_to(results)).read_text()
    assert (results / "fig3.png").exists() and (results / "ownership/mixed-results.png").exists()


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_the_parameters_of_4fbcfaf_load(name):
    preset = load_preset(RELEASE_4FBCFAF / "params.yaml", {"preset": name})
    assert (preset.name, preset.grid) == (name, make_config(name).grid)


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_the_parameters_of_c22b3bc_load_once_the_removed_keys_are_deleted(name, tmp_path):
    with pytest.raises(InputError, match="colour_power: there is no such parameter"):
        load_preset(RELEASE_C22B3BC / "params.yaml", {"preset": name})
    lines = (RELEASE_C22B3BC / "params.yaml").read_text().splitlines(keepends=True)
    removed_keys = "spectral_power", "feature_power", "colour_power"
    remaining_lines = (line for line in lines if not any(key in line for key in removed_keys))
    (tmp_path / "params.yaml").write_text("".join(remaining_lines))
    preset = load_preset(tmp_path / "params.yaml", {"preset": name})
    assert (preset.name, preset.grid) == (name, make_config(name).grid)
