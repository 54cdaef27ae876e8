"""Losses, training and batch loading on the device, against the CPU."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from predseg.data.crop_file import append_crops, create_crop_file
from predseg.model.factor_loss import FactorLoss
from predseg.model.field import SwitchedField
from predseg.model.position_loss import PositionLoss
from predseg.training.batches import BatchLoader
from predseg.training.execution import ExecutionOptions
from predseg.training.self_supervised import train_model
from predseg.training.supervised import train_network
from tests.devices.trainers import MUON_PARAMS, create_muon_trainer
from tests.support import make_model_params, make_train_params, read_code_blocks


@pytest.mark.parametrize("loss_class", [FactorLoss, PositionLoss])
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 9), st.integers(1, 9)),
    neighbours=st.sampled_from([4, 20, 48]),
    chunk_elements=st.sampled_from([1, 1000, 50_000, 2**26]),
)
def test_loss_and_gradients_match_the_cpu_at_any_size(
    loss_class, device, enable_gpu_code_paths, monkeypatch, shape, neighbours, chunk_elements
):
    def compute_loss_and_gradients(loss, features, indices):
        value = loss.compute_loss(features.requires_grad_(), indices)
        gradients = torch.autograd.grad(value, [features, *loss.parameters()])
        return [tensor.cpu() for tensor in (value, *gradients)]

    monkeypatch.undo()  # Hypothesis shares the fixture between examples
    torch.manual_seed(0)
    loss, features = loss_class(SwitchedField(shape[1], neighbours)), torch.randn(shape)
    for parameter in loss.parameters():
        parameter.data.normal_()
    indices = loss.sample_indices(features.shape)
    expected = compute_loss_and_gradients(loss, features, indices)
    enable_gpu_code_paths()
    monkeypatch.setattr("predseg.model.devices._GPU_CHUNK_ELEMENTS", chunk_elements)
    actual = compute_loss_and_gradients(
        copy.deepcopy(loss).to(device), features.to(device), indices.to(device)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("loss", ["position", "infonce"])
def test_a_custom_factor_and_loss_train_on_the_device(
    loss, device, enable_gpu_code_paths, crop_file, tmp_path
):
    (path := tmp_path / "method.py").write_text(read_code_blocks("own-ideas.md", "python")[1])
    code = {"factor": f"{path}:StudentT"} | (
        {"loss": f"{path}:InfoNCE"} if loss == "infonce" else {}
    )
    arguments = make_model_params(loss=loss), make_train_params(steps=10, patch=32), crop_file
    expected = train_model(*arguments, custom_code=code)[1]
    enable_gpu_code_paths()
    actual = train_model(*arguments, ExecutionOptions(str(device)), code)[1]
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.2)


@pytest.mark.parametrize(
    ("network", "loss", "patch_size", "step_count"),
    [("linear", "position", 32, 40), ("predseg1", "factor", 81, 16)],
)
def test_training_reaches_the_cpu_loss_and_resumes(
    network,
    loss,
    patch_size,
    step_count,
    device,
    enable_gpu_code_paths,
    crop_file,
    tmp_path,
    monkeypatch,
):
    def run_training(steps, execution):
        params = make_train_params(
            network, steps=steps, batch=2, patch=patch_size, schedule="constant"
        )
        return train_model(model_params, params, crop_file, execution)[1]

    model_params = make_model_params(network, loss, neighbours=4)
    expected = run_training(step_count, ExecutionOptions())
    enable_gpu_code_paths()
    # Only a GPU trains the residual blocks in bfloat16. Geometry inference, without gradients, is
    # in float32 on every device.
    monkeypatch.setattr(
        "predseg.model.networks.predseg1.mixed_precision",
        lambda device, enabled: torch.autocast(
            device.type, torch.bfloat16, torch.is_grad_enabled()
        ),
    )
    execution = ExecutionOptions(str(device), loader_workers=1, checkpoint=tmp_path / "checkpoint")
    first_half = run_training(step_count // 2, execution)
    actual = run_training(step_count, execution)
    np.testing.assert_array_equal(actual[: step_count // 2], first_half)
    actual_loss, expected_loss = (
        losses[-step_count // 4 :, 0].mean() for losses in (actual, expected)
    )
    assert actual_loss == pytest.approx(
        expected_loss, abs=0.3 * float(expected[0, 0] - expected_loss)
    )


@pytest.mark.parametrize("rule", ["distil", "ownership_train"])
def test_unet_in_mixed_precision_reaches_the_float32_loss(rule, device, set_cpu_bfloat16, tmp_path):
    channel_count, crops_path = create_muon_trainer(rule, "cpu")[1].shape[1], tmp_path / "crops.h5"
    pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, channel_count), np.uint8)
    pixels[..., 3:] = pixels[..., :1] > 200
    with create_crop_file(crops_path, pixels.shape[1:]) as crops:
        append_crops(crops, pixels)

    def run_training(execution):
        trainer = create_muon_trainer(rule, "cpu")[0]
        network, loss_function = trainer.model, trainer.loss_function
        return train_network(network, loss_function, MUON_PARAMS, crops_path, execution).sum(1)

    set_cpu_bfloat16(False)
    expected = run_training(ExecutionOptions())
    set_cpu_bfloat16(True)
    actual = run_training(ExecutionOptions(str(device), loader_workers=2))
    assert actual[-1] < 0.9 * actual[0] and actual[-1] == pytest.approx(expected[-1], rel=0.1)


@pytest.mark.parametrize("patch_size", [31, 256])
@pytest.mark.parametrize("free_bytes", [0, 10**9])
def test_crops_are_preloaded_if_they_fit_and_give_the_same_batches(
    free_bytes, patch_size, device, crop_file, monkeypatch
):
    loader = BatchLoader(crop_file, make_train_params(batch=3, patch=patch_size))
    steps, read_batch, steps_read_from_file = range(4, 30), loader.read_batch, []
    expected = list(loader.stream(steps, torch.device("cpu"), 0))

    def record_read(step, **options):
        steps_read_from_file.append(step)
        return read_batch(step, **options)

    monkeypatch.setattr("predseg.training.batches.get_free_memory", lambda _: free_bytes)
    monkeypatch.setattr("predseg.training.batches._PRELOAD_CHUNK_BYTES", 3 * 256 * 256 * 3)
    loader.read_batch = record_read
    actual = list(loader.stream(steps, device, 2))
    torch.testing.assert_close(actual, expected, check_device=False, check_stride=True)
    assert len(steps_read_from_file) == (5 if free_bytes else len(steps))
