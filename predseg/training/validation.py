"""Validation of custom code against its training parameters, before any long job starts."""

import torch

from predseg.errors import InputError
from predseg.model.custom import wrap_custom_errors
from predseg.model.model import Model
from predseg.model.neighbourhood import get_radius
from predseg.model.objective import Objective
from predseg.model.params import CustomCode, ModelParams
from predseg.model.probes import (
    matches_factor_probe,
    matches_network_probe,
    record_factor_probe,
    record_network_probe,
)
from predseg.training.params import TrainParams
from predseg.training.self_supervised import find_input_convolution

_INFERENCE_IMAGE_SHAPE = 321, 481  # that of BSDS500
_UNREPRODUCIBLE_MESSAGE = (
    "A second instance with the same state_dict computes different {}, so saved weights could not "
    "be loaded. Register random tensors as persistent buffers."
)


def validate_custom_model(model_params: ModelParams, params: TrainParams, code: CustomCode) -> int:
    """Smoke-test the custom `code` of a model on random images, and return its layer count."""
    model = Model(model_params, custom_code=code)
    batch = torch.rand(min(params.batch, 2), 3, params.patch, params.patch)
    if "network" in code:
        with wrap_custom_errors(code["network"]):
            _validate_network(model, batch, params.whiten)
    if "factor" in code:
        with wrap_custom_errors(code["factor"]):
            _validate_factor(model)
    if references := [code[component] for component in code if component != "network"]:
        objective = Objective(model.train(), params.negatives, params.repetitions)
        with wrap_custom_errors(*references):
            _validate_objective(objective, batch)
    return len(model.layers)


def _validate_network(model: Model, batch: torch.Tensor, is_whitened: bool) -> None:
    """Run a forward and a backward pass on `batch`, inference, and a copy of the weights."""
    if is_whitened and not find_input_convolution(model.network):
        raise InputError(
            "whiten is true, but the network has no Conv2d with 3 input channels. "
            "Set whiten to false."
        )
    feature_maps, neighbours = model.extract_features(batch), model.params.neighbours
    radius = get_radius(neighbours)
    for index, features in enumerate(feature_maps):
        if min(features.shape[2:]) <= radius:
            raise InputError(
                f"Feature map {index} has {list(features.shape[2:])} cells for a patch of "
                f"{batch.shape[-1]} pixels, but {neighbours} neighbours require at least "
                f"{radius + 1} per axis. Increase patch, or omit that map."
            )
    dummy_loss = torch.stack([features.abs().mean() for features in feature_maps]).sum()
    if dummy_loss.requires_grad:
        dummy_loss.backward()
    with torch.no_grad():
        feature_maps += model.eval().extract_features(torch.rand(1, 3, *_INFERENCE_IMAGE_SHAPE))
    if not all(features.isfinite().all() for features in feature_maps):
        raise InputError("The feature maps contain NaN or infinity for images in 0–1.")
    copy = model.copy_first_layers(len(model.layers))
    if not matches_network_probe(copy, record_network_probe(model)):
        raise InputError(_UNREPRODUCIBLE_MESSAGE.format("features"))


def _validate_factor(model: Model) -> None:
    """Check the shape and the values of the energy, and a copy of the weights."""
    field = model.eval().create_field(model.layers[0].channels, model.params.neighbours)
    distances = torch.logspace(-12, 4, 3 * 4).view(3, 4).repeat(2, len(field.offsets), 1, 1)
    energy = field.compute_energy(distances)
    if (shape := getattr(energy, "shape", None)) != distances.shape:
        raise InputError(
            f"compute_energy must return a tensor of its input's shape {list(distances.shape)}, "
            f"but returned {type(energy).__name__ if shape is None else list(shape)}."
        )
    if not energy.isfinite().all():
        raise InputError("compute_energy returns NaN or infinity for distances from 1e-12 to 1e4.")
    copy = model.copy_first_layers(len(model.layers))
    if not matches_factor_probe(copy, record_factor_probe(model)):
        raise InputError(_UNREPRODUCIBLE_MESSAGE.format("log-odds"))


def _validate_objective(objective: Objective, batch: torch.Tensor) -> None:
    """Run the forward and backward pass of one training step on `batch`."""
    feature_maps = objective.model.extract_features(batch)
    samples = objective.sample_random_inputs([features.shape for features in feature_maps])
    losses = objective.compute_losses(feature_maps, samples)
    if losses.ndim != 1:
        raise InputError(f"The loss must be a scalar, but has the shape {list(losses.shape[1:])}.")
    if not losses.requires_grad:
        raise InputError(
            f"The loss depends on no trainable parameter of {objective.model.params.label}."
        )
    losses.sum().backward()
    gradients = [parameter.grad for parameter in objective.parameters()]
    if not all(tensor.isfinite().all() for tensor in (losses, *gradients) if tensor is not None):
        raise InputError(
            f"The loss or its gradient is NaN or infinite for {objective.model.params.label}, "
            f"whose feature maps have {[list(maps.shape[2:]) for maps in feature_maps]} cells."
        )
