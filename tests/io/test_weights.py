"""Rejection of damaged, foreign and incompatible weight files."""

import pytest
import torch

from predseg.detectors.registry import load_detector
from predseg.errors import InputError
from predseg.io.weights import open_tensors, write_tensors
from predseg.model.weights import load_weights
from predseg.ownership.inference import load_tcnet
from tests.support import ROOT

BUNDLED_PATHS = {path.stem: path for path in ROOT.glob("predseg/**/*.safetensors")}


@pytest.mark.parametrize(
    ("name", "load_model"),
    [
        ("fast", load_detector),
        ("linear", load_detector),
        ("default", load_tcnet),
        ("mixed", load_tcnet),
    ],
)
def test_zeroed_tensors_fail_the_checksum(name, load_model, tmp_path):
    content, path = BUNDLED_PATHS[name].read_bytes(), tmp_path / "model.safetensors"
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        load_model(path)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda header, _: header["model"].update(network="resnet"), "network is 'resnet'"),
        (lambda header, _: header["model"].update(noise=2), "not support noise=2"),
        (lambda header, _: header.pop("depth"), "'depth' is missing"),
        (lambda header, _: header["notes"].update(calibration={}), "scale"),
        (lambda _, tensors: tensors.popitem(), "Missing key"),
    ],
)
def test_error_for_invalid_content_names_the_file(corrupt, message, tmp_path):
    with open_tensors(BUNDLED_PATHS["linear"], "weights", 1) as (header, tensors):
        corrupt(header, tensors)
    write_tensors(tmp_path / "model.safetensors", "weights", 1, header, tensors)
    with pytest.raises(InputError, match=rf"model\.safetensors cannot be read .*{message}"):
        load_detector(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: torch.save({"key": 1}, path), "cannot be read"),
        (lambda path: write_tensors(path, "weights", 99, {}, {}), "version 99, .* version is 1"),
        (lambda path: write_tensors(path, "checkpoint", 1, {}, {}), "its kind is checkpoint"),
    ],
)
def test_pickles_newer_versions_and_other_kinds_are_rejected(write_file, message, tmp_path):
    write_file(tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load_weights(tmp_path / "model.safetensors")
