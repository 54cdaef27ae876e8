"""The training objective of a model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from predseg.model.model import Model
from predseg.model.registry import load_factory


class LayerSample(NamedTuple):
    """The random inputs of one layer's loss in one step."""

    noise: Tensor | None  # [B, C, h, w], added to the features
    indices: Tensor | None  # of the negatives; None for a custom loss, which samples its own


class Objective(nn.Module):
    """The loss of `model` on each layer's noisy features. Training minimises their sum.

    `negatives` and `repetitions` apply to the built-in position loss.
    """

    signal_gain: Tensor

    def __init__(self, model: Model, negatives: int, repetitions: int) -> None:
        super().__init__()
        self.model, self.has_custom_loss = model, "loss" in model.custom_code
        create_loss = load_factory("loss", model.params, model.custom_code)
        is_position_loss = model.params.loss == "position" and not self.has_custom_loss
        arguments = (negatives, repetitions) if is_position_loss else ()
        prior_logit = model.get_parameter("fields.0.prior_logit")
        losses = (create_loss(field, *arguments) for field in model.fields)
        self.losses: Any = nn.ModuleList(losses).to(prior_logit.device)
        # The gain keeps the variance of the noisy features at 1. As a tensor, it is not a constant
        # of the compiled graph, so all noise levels share one entry of the compilation cache.
        gain = math.sqrt(1 - model.params.noise**2)
        self.register_buffer("signal_gain", prior_logit.new_full((), gain))

    def sample_random_inputs(self, feature_shapes: Sequence[torch.Size]) -> list[LayerSample]:
        """Sample each layer's noise and negatives from the global generator."""
        noise_level, samples = self.model.params.noise, []
        for loss, shape in zip(self.losses, feature_shapes, strict=True):
            noise = None
            if noise_level:
                noise = self.signal_gain.new_empty(shape).normal_(std=noise_level)
            elif not self.signal_gain.is_cpu:
                # On a GPU, adding zeros costs less than compiling a second graph without noise.
                noise = self.signal_gain.new_zeros(shape)
            indices = None if self.has_custom_loss else loss.sample_indices(shape)
            samples.append(LayerSample(noise, indices))
        return samples

    def compute_losses(
        self, feature_maps: Sequence[Tensor], samples: Sequence[LayerSample]
    ) -> Tensor:
        """Return the [layers] losses, given each layer's normalised [B, C, h, w] features."""
        losses = []
        for loss, features, sample in zip(self.losses, feature_maps, samples, strict=True):
            if sample.noise is not None:
                features = sample.noise.addcmul(features, self.signal_gain)
            if sample.indices is None:
                losses.append(loss(features))
            else:
                losses.append(loss.compute_loss(features, sample.indices))
        return torch.stack(losses)

    def forward(self, images: Tensor, samples: Sequence[LayerSample]) -> Tensor:
        """Return the [layers] losses for [B, 3, H, W] `images` in 0–1."""
        return self.compute_losses(self.model.extract_features(images), samples)
