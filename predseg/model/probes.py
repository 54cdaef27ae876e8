"""Responses to fixed inputs, which show whether custom code still computes what was trained."""

from typing import Any

import numpy as np
import torch

from predseg.model.model import Model

# Stored responses depend on the probes and the projection, so these are part of the format.
_PROBE_SHAPE = 321, 481
_PROJECTION_COUNT = 64
_MIN_TOLERANCE = 2e-3  # RMS difference of unit-variance features; float32 rounding is about 1e-6
_FACTOR_PROBE_SHAPE = 9, 9  # in cells
_FACTOR_AMPLITUDES = np.geomspace(0.01, 2, 12)  # of the random features that probe a factor
_FACTOR_TOLERANCE = 1e-3  # relative and absolute, of log-odds


def record_network_probe(model: Model) -> dict[str, Any]:
    """Return the `response` of each layer to the probe image, and the `tolerance` for each layer.

    Other seeds and slightly scaled inputs measure the variation of a network that is stochastic
    in evaluation mode or computes in low precision.
    """
    response, *repeats = (_compute_response(model, seed, 1 - 1e-5 * seed) for seed in range(4))
    variation = np.max([_compute_rms(repeat - response) for repeat in repeats], axis=0)
    tolerance = np.maximum(2 * variation, _MIN_TOLERANCE)
    return {"response": response.round(5).tolist(), "tolerance": tolerance.round(5).tolist()}


def matches_network_probe(model: Model, probe: dict[str, Any]) -> bool:
    """Return whether `model` reproduces `probe`, a result of `record_network_probe`."""
    difference = _compute_response(model) - probe["response"]
    return bool((_compute_rms(difference) <= probe["tolerance"]).all())


@torch.no_grad()
def record_factor_probe(model: Model) -> list[list[float]]:
    """Return each field's mean log-odds for random features of each of several amplitudes."""
    rng, response = np.random.RandomState(0), []
    for layer, field in zip(model.layers, model.fields, strict=True):
        noise = rng.randn(len(_FACTOR_AMPLITUDES), layer.channels, *_FACTOR_PROBE_SHAPE)
        features = torch.from_numpy(_FACTOR_AMPLITUDES[:, None, None, None] * noise)
        log_odds = field(features.to(field.get_parameter("prior_logit")))
        response.append(log_odds.where(log_odds.isfinite(), torch.nan).nanmean((1, 2, 3)).tolist())
    return response


def matches_factor_probe(model: Model, probe: list[list[float]]) -> bool:
    """Return whether `model` reproduces `probe`, a result of `record_factor_probe`."""
    return np.allclose(record_factor_probe(model), probe, _FACTOR_TOLERANCE, _FACTOR_TOLERANCE)


@torch.no_grad()
def _compute_response(model: Model, seed: int = 0, gain: float = 1) -> np.ndarray:
    """Return the [layers, projections] response to the probe image times `gain`.

    The model runs on the CPU in evaluation mode, with `seed` for any stochastic module. The
    projections are a count sketch, which preserves the RMS difference between feature maps.
    """
    rng = np.random.RandomState(0)  # unlike `Generator`, its stream is fixed across NumPy versions
    rows, columns = np.indices(_PROBE_SHAPE)
    octaves = [
        rng.rand(1, 3, *_PROBE_SHAPE)[..., rows // block_size, columns // block_size]
        for block_size in (1, 7, 41)
    ]
    image = torch.tensor(gain * (2 * np.mean(octaves, axis=0) - 0.5).clip(0.002, 0.998))
    device, was_training = next(model.fields.parameters()).device, model.training
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            feature_maps = model.cpu().eval().extract_features(image.float().contiguous())
    finally:
        model.to(device).train(was_training)
    response = []
    for features in feature_maps:
        values = features.flatten().nan_to_num().double().numpy()
        bins = rng.randint(2 * _PROJECTION_COUNT, size=len(values), dtype=np.uint8)
        positive, negative = np.bincount(bins, values, 2 * _PROJECTION_COUNT).reshape(2, -1)
        response.append((positive - negative) * np.sqrt(_PROJECTION_COUNT / len(values)))
    return np.array(response)


def _compute_rms(response: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(response**2, axis=1))
