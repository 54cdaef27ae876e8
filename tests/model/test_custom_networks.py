"""Custom networks: geometry inference, validation, loading, training and weight files."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from torch import nn

from predseg.errors import InputError
from predseg.io.weights import open_tensors, write_tensors
from predseg.model.geometry import infer_geometry
from predseg.model.model import Model
from predseg.model.params import ModelParams
from predseg.model.weights import load_weights, save_weights
from predseg.training.execution import ExecutionOptions
from predseg.training.self_supervised import train_model
from predseg.training.validation import validate_custom_model
from tests.support import make_train_params

MODEL_PARAMS = ModelParams(
    network="custom", architecture=None, neighbours=8, noise=0.1, loss="factor"
)
SOURCE_TEMPLATE = """
import torch, torch.nn.functional as F
from torch import nn
{imports}
class Custom(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.tied = self.first
    def forward(self, x):
        y = self.norm(self.first(x))
        return {output}
"""
LAST_INIT_STATEMENT = "self.tied = self.first"
TRAIN_OVERRIDE = "\n    def train(self, mode=True):\n        super().train(mode)\n        "
FEATURE_MISMATCH = "features differ from those of the trained network"


def write_network(directory, output="y", imports="", replace=("", "")):
    """Write `SOURCE_TEMPLATE`, edited by the (old, new) pair `replace`. Return its reference."""
    directory.mkdir(exist_ok=True)
    source = SOURCE_TEMPLATE.format(output=output, imports=imports)
    (directory / "my net.py").write_text(source.replace(*replace))
    return f"{directory}/my net.py:Custom"


def create_model(reference):
    return Model(MODEL_PARAMS, custom_code={"network": reference})


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.fixture(scope="module")
def weight_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    torch.manual_seed(0)
    save_weights(directory / "weights", create_model(write_network(directory)), {})
    return directory / "weights"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.avg_pool2d(x, 5, 1),
        lambda x: F.avg_pool2d(x, 14),
        lambda x: F.avg_pool2d(F.avg_pool2d(x, 2, ceil_mode=True), 2, ceil_mode=True),
        lambda x: F.avg_pool2d(F.avg_pool2d(x, 7, 2, 3), (3, 5), (4, 3), 1),
        lambda x: F.avg_pool2d(F.pad(x, (0, 4, 3, 0)), 3, 2),
        lambda x: x[..., 4:, 7::2],
        lambda x: F.interpolate(F.avg_pool2d(x, 3, 2, 1), scale_factor=2, mode="bilinear"),
        lambda x: F.interpolate(F.avg_pool2d(x, 8), x.shape[2:], mode="bilinear"),
        lambda x: F.avg_pool2d(x, 5, 3) + 0 * x.mean(),
    ],
)
def test_inferred_cell_centre_equals_the_pooled_pixel_coordinates(function):
    [layer] = infer_geometry(FunctionModule(function)).layers
    coordinates = torch.cartesian_prod(*[torch.arange(192.0)] * 2).T.view(1, 2, 192, 192)
    centre = np.add(layer.origin, np.multiply(9, layer.stride))
    assert function(coordinates)[0, :, 9, 9].tolist() == pytest.approx(centre.tolist())


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("y.permute(0, 2, 3, 1)", "must be channels-first"),
        ("y.flatten(2)", r"returns \[1, 4, 2304\]"),
        ("{'a': y}", "returns a dict"),
        ("y.argmax(1, keepdim=True)", "torch.int64"),
        ("y[:1]", r"shape \[2, 3, 128, 128\], the network returns \[1, "),
        ("F.adaptive_avg_pool2d(y, 7)", "must grow with the image"),
        ("F.interpolate(y, scale_factor=0.75)", "whole number of pixels"),
        ("y.log()", "NaN"),
        ("self.second(y)", "line 12: AttributeError"),
        ("y.sigmoid().add_(1)", "inplace"),
        ("y + vars(self).setdefault('r', torch.rand(1)) * y**2", "persistent buffers"),
        ("[y, y[..., ::64, ::64]]", r"map 1 has \[2, 2\] cells .* 20 neighbours .* at least 3"),
    ],
)
def test_validation_reports_an_invalid_network(output, message, tmp_path):
    model_params = MODEL_PARAMS.model_copy(update={"neighbours": 20})
    reference = write_network(tmp_path, output)
    with pytest.raises(InputError, match=f"my net.py:Custom.*{message}"):
        validate_custom_model(model_params, make_train_params("predseg1"), {"network": reference})


def test_network_that_requires_multiples_of_8_accepts_any_image_size(tmp_path):
    reference = write_network(tmp_path, "y + F.interpolate(F.max_pool2d(y, 8), scale_factor=8)")
    [features] = create_model(reference).extract_features(torch.rand(1, 3, 33, 47))
    assert features.shape == (1, 4, 33, 47)


def test_each_network_imports_the_modules_in_its_directory(tmp_path):
    import_statements = ["from blocks import STRIDE"] * 2 + ["from .blocks import STRIDE"]
    for stride, imports in enumerate(import_statements, start=1):
        reference = write_network(tmp_path / str(stride), "y[..., ::STRIDE, ::STRIDE]", imports)
        (tmp_path / f"{stride}/blocks.py").write_text(f"STRIDE = {stride}")
        assert create_model(reference).layers[0].stride == (stride, stride)


def test_loading_requires_an_explicit_reference_with_the_same_geometry(tmp_path):
    reference = write_network(tmp_path, imports="open(__file__ + '.imported', 'w').close()")
    import_marker, path = tmp_path / "my net.py.imported", tmp_path / "weights"
    model, images = create_model(reference).eval(), torch.rand(1, 3, 20, 20)
    save_weights(path, model, {})
    import_marker.unlink()
    with pytest.raises(InputError, match=r"--network FILE\.py:Custom"):
        load_weights(path)
    assert not import_marker.exists()
    assert str(tmp_path).encode() not in path.read_bytes()
    assert torch.equal(load_weights(str(path), reference)[0](images), model(images))
    with pytest.raises(InputError, match=r"channels, strides and origins .* in training"):
        load_weights(path, write_network(tmp_path / "edited", "y[..., ::2, ::2]"))


@pytest.mark.parametrize(
    "edit",
    [
        ("first(x)", "first(x**0.9)"),
        ("first(x)", "first(x.flip(1))"),
        ("padding=1", "padding=1, padding_mode='replicate'"),
        ("return y", "return y.relu()"),
    ],
)
def test_loading_rejects_different_code_with_the_same_name_and_shapes(edit, weight_file, tmp_path):
    with pytest.raises(InputError, match=FEATURE_MISMATCH):
        load_weights(weight_file, write_network(tmp_path, replace=edit))


@pytest.mark.parametrize("output", ["y  # a comment", "(y + 100).double().float() - 100"])
def test_loading_accepts_an_edit_within_the_tolerance(output, weight_file, tmp_path):
    model, _ = load_weights(weight_file, write_network(tmp_path, output))
    actual = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    np.testing.assert_equal(actual, load_file(weight_file))


def test_file_without_a_probe_is_checked_by_class_name(weight_file, tmp_path):
    with open_tensors(weight_file, "weights", 1) as (header, tensors):
        del header["probe"]
    write_tensors(tmp_path / "weights", "weights", 1, header, tensors)
    model, _ = load_weights(tmp_path / "weights", write_network(tmp_path))
    torch.testing.assert_close(model.state_dict(), tensors, rtol=0, atol=0)
    reference = write_network(tmp_path / "renamed", replace=("Custom", "Other"))
    with pytest.raises(InputError, match=r"class Custom, but --network is .*:Other"):
        load_weights(tmp_path / "weights", reference.replace(":Custom", ":Other"))


def test_stochastic_network_loads_with_a_different_random_stream(tmp_path):
    output, path = "[y + 0.05 * torch.randn_like(y), y]", tmp_path / "weights"
    model = create_model(write_network(tmp_path, output)).copy_first_layers(1)
    rng_state = torch.get_rng_state()
    save_weights(path, model, {})
    assert model.training and torch.equal(torch.get_rng_state(), rng_state)
    reseeded = write_network(tmp_path / "a", output, replace=("y = ", "torch.rand(99); y = "))
    assert len(load_weights(path, reseeded)[0].fields) == 1
    with pytest.raises(InputError, match=FEATURE_MISMATCH):
        load_weights(path, write_network(tmp_path / "b", output, replace=("(x)", "(1 - x)")))


@pytest.mark.parametrize("loss", ["factor", "position"])
def test_training_with_dropout_and_whitening_resumes_exactly(loss, crop_file, tmp_path):
    reference = write_network(tmp_path, "[F.dropout(y, 0.3, self.training), F.avg_pool2d(y, 2)]")
    model_params = MODEL_PARAMS.model_copy(update={"loss": loss})

    def run_training(step_count, checkpoint_path=None):
        params = make_train_params(
            steps=step_count, batch=2, patch=16, whiten=True, schedule="constant"
        )
        execution = ExecutionOptions(checkpoint=checkpoint_path)
        return train_model(model_params, params, crop_file, execution, {"network": reference})

    expected_model, expected_losses = run_training(4)
    run_training(2, tmp_path / "checkpoint")
    assert len(load_file(tmp_path / "checkpoint")["losses"]) == 2
    model, losses = run_training(4, tmp_path / "checkpoint")
    np.testing.assert_array_equal(losses, expected_losses)
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("pass", {"", "first", "norm"}),
        ("self.norm.eval()", {"", "first"}),
        ("self.eval()", set()),
        ("self.eval().norm.train()", {"norm"}),
        (f"pass{TRAIN_OVERRIDE}self.norm.eval()", {"", "first"}),
        (f"self.first.eval(){TRAIN_OVERRIDE}self.norm.eval()", {""}),
        (f"self.eval(){TRAIN_OVERRIDE}self.norm.train(mode)", {"norm"}),
    ],
)
def test_modes_from_the_constructor_and_a_train_override_persist(statements, expected, tmp_path):
    def get_training_modules(model):
        return {name for name, module in model.network.named_modules() if module.training}

    model = create_model(write_network(tmp_path, replace=(LAST_INIT_STATEMENT, statements)))
    assert get_training_modules(model) == expected
    assert not any(module.training for module in model.eval().modules())
    assert get_training_modules(model.train()) == expected
    assert model.training and model.fields.training
    assert get_training_modules(model.copy_first_layers(1)) == expected


def test_training_with_whitening_leaves_a_frozen_network_unchanged(crop_file, tmp_path):
    freeze = "self.requires_grad_(False).eval()"
    reference = write_network(tmp_path, replace=(LAST_INIT_STATEMENT, freeze))
    params = make_train_params(steps=2, batch=2, patch=16, whiten=True)
    torch.manual_seed(params.seed)
    initial = create_model(reference)
    trained, _ = train_model(MODEL_PARAMS, params, crop_file, custom_code={"network": reference})
    expected = initial.network.state_dict()
    torch.testing.assert_close(trained.network.state_dict(), expected, rtol=0, atol=0)
    assert not torch.equal(*(next(model.fields.parameters()) for model in (initial, trained)))
