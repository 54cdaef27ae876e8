"""The training loop with the self-supervised trainer, whitening, and the batch loader."""

import h5py
import numpy as np
import pytest
import torch

from predseg.data.crop_file import open_crops
from predseg.errors import ConvergenceError, InputError
from predseg.model.model import Model
from predseg.model.objective import Objective
from predseg.training.batches import BatchLoader, convert_to_images
from predseg.training.execution import ExecutionOptions
from predseg.training.self_supervised import (
    PredictionTrainer,
    fold_whitening,
    register_whitening,
    train_model,
)
from tests.support import make_model_params, make_train_params
from tests.training.interrupts import interrupt_once

PATCH_SIZES = {"pixel": 32, "linear": 40, "predseg1": 81}


@torch.no_grad()
def compute_seeded_loss(model, params, images):
    """Return the training loss on `images`, with the same noise and negatives in every call."""
    objective = Objective(model.train(), params.negatives, params.repetitions)
    feature_maps = model.extract_features(images)
    torch.manual_seed(0)
    samples = objective.sample_random_inputs([features.shape for features in feature_maps])
    return objective.compute_losses(feature_maps, samples).sum()


@pytest.mark.parametrize("loss", ["factor", "position"])
@pytest.mark.parametrize("network", PATCH_SIZES)
def test_loss_decreases_and_every_parameter_changes(network, loss, crop_file):
    model_params = make_model_params(network, loss)
    params = make_train_params(network, steps=6, patch=PATCH_SIZES[network], batch=4)
    trained, _ = train_model(model_params, params, crop_file)
    initial, _ = train_model(model_params, params.model_copy(update={"steps": 0}), crop_file)
    loader = BatchLoader(crop_file, params)
    images = convert_to_images(torch.cat([loader.read_batch(step) for step in (6, 7)]))
    initial_loss = compute_seeded_loss(initial, params, images)
    assert compute_seeded_loss(trained, params, images) < initial_loss
    for before, after in zip(initial.parameters(), trained.parameters(), strict=True):
        assert not torch.equal(before, after)


@pytest.mark.parametrize("preset", ["demo", "paper"])
def test_resumed_run_equals_an_uninterrupted_run(preset, crop_file, tmp_path, monkeypatch):
    params = make_train_params("linear", preset, steps=24, patch=20, batch=2)
    arguments = make_model_params("linear"), params, crop_file
    expected_model, expected_losses = train_model(*arguments)

    completed_steps = interrupt_once(monkeypatch, PredictionTrainer, step_index=22)
    execution = ExecutionOptions(checkpoint=tmp_path / "checkpoint")
    with pytest.raises(KeyboardInterrupt):
        train_model(*arguments, execution._replace(checkpoint_seconds=0))
    model, losses = train_model(*arguments, execution)
    assert completed_steps == [*range(22), *range(20, 24)]
    np.testing.assert_array_equal(losses, expected_losses)
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict(), rtol=0, atol=0)


def test_nan_loss_raises_and_writes_no_checkpoint(crop_file, tmp_path):
    params = make_train_params(steps=40, patch=16, field_rate=1e6)
    execution = ExecutionOptions(checkpoint=tmp_path / "checkpoint", checkpoint_seconds=0)
    with pytest.raises(ConvergenceError, match="NaN"):
        train_model(make_model_params(), params, crop_file, execution)
    assert not execution.checkpoint.exists()


def test_folding_the_whitening_preserves_the_features():
    network = Model(make_model_params("linear")).network
    images = torch.rand(8, 3, 99, 99).cumsum(3) / 99
    register_whitening(network.first, [images])
    expected = network(images)[0]
    fold_whitening(network.first)
    torch.testing.assert_close(network(images)[0], expected)
    assert list(network.state_dict()) == ["first.weight"]


def test_epoch_contains_each_crop_once_for_any_worker_count(crop_file):
    loader = BatchLoader(crop_file, make_train_params(batch=4, patch=256))
    serial, threaded = (
        torch.cat(list(loader.stream(range(5), torch.device("cpu"), worker_count)))
        for worker_count in (0, 2)
    )
    assert len({image.numpy().tobytes() for image in serial}) == loader.crop_count == 20
    assert torch.equal(serial, threaded)


@pytest.mark.parametrize("patch_size", [1, 100, 256])
def test_batch_matches_the_windows_that_h5py_reads(patch_size, crop_file):
    loader = BatchLoader(crop_file, make_train_params(batch=7, patch=patch_size))
    crops = open_crops(crop_file)
    for step in range(4):
        expected = [
            crops[index, y : y + patch_size, x : x + patch_size]
            for index, y, x in loader.sample_windows(step)
        ]
        np.testing.assert_array_equal(loader.read_batch(step), expected)


@pytest.mark.parametrize("layout", [{"chunks": (2, 8, 8, 3)}, {"compression": "gzip"}])
def test_repacked_crop_file_is_rejected(layout, tmp_path):
    with h5py.File(tmp_path / "crops.h5", "w") as file:
        file.attrs["version"] = 1
        options = {"chunks": (1, 8, 8, 3)} | layout
        file.create_dataset("crops", data=np.ones((2, 8, 8, 3), np.uint8), **options)
    with pytest.raises(InputError, match="one uncompressed HDF5 chunk"):
        BatchLoader(tmp_path / "crops.h5", make_train_params(patch=8))
