"""A feature network with one switched field on each of its layers."""

import math
import threading
from contextlib import nullcontext
from typing import Self

import torch.nn.functional as F
from torch import Tensor, nn

from predseg.model.custom import wrap_custom_errors
from predseg.model.devices import full_precision
from predseg.model.field import normalise
from predseg.model.geometry import Layer, infer_geometry, validate_feature_maps
from predseg.model.params import NO_CUSTOM_CODE, CustomCode, ModelParams
from predseg.model.registry import load_factory

# A custom network may not be thread-safe: forward hooks, for example, store maps in attributes.
_CUSTOM_NETWORK_LOCK = threading.Lock()


class Model(nn.Module):
    """The network and the fields that `params` specifies.

    `depth` limits the number of layers. `custom_code` locates the components that are not built in.
    `layers` contains each feature map's geometry, and `fields` its field. `create_field(channels,
    neighbours)` builds another field with the same factor.
    """

    def __init__(
        self,
        params: ModelParams,
        depth: int | None = None,
        custom_code: CustomCode = NO_CUSTOM_CODE,
    ) -> None:
        super().__init__()
        self.params, self.custom_code = params, custom_code
        custom_network = custom_code.get("network")
        arguments = [] if custom_network else [params.architecture]
        self.network = load_factory("network", params, custom_code)(*arguments).cpu()
        self._frozen_modules = {module for module in self.network.modules() if not module.training}
        self.network.eval()
        with wrap_custom_errors(custom_network) if custom_network else nullcontext():
            if depth and callable(truncate := getattr(self.network, "truncate", None)):
                truncate(depth)
            layers, self.size_multiple = infer_geometry(self.network)
        self.layers = layers[:depth]
        self.create_field = load_factory("factor", params, custom_code)
        self.fields = nn.ModuleList(
            self.create_field(layer.channels, params.neighbours) for layer in self.layers
        )
        self.train()

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`, except in modules that the network's constructor set to eval.

        A mode that a custom `train` method sets takes precedence over the constructor's.
        """
        super().train(mode)
        frozen = self._frozen_modules
        if mode and frozen:
            for parent in self.modules():
                for child in parent.children():
                    if (child in frozen) != (parent in frozen):
                        child.train(child not in frozen)
            for module in reversed(list(self.network.modules())):
                if module is self.network or module not in frozen:
                    _run_train_override(module)
        return self

    def copy_first_layers(self, depth: int) -> Model:
        """Return a copy on the CPU with only the first `depth` layers and their fields."""
        model = Model(self.params, depth, self.custom_code)
        model.load_state_dict(self.state_dict(), strict=False)
        return model.train(self.training)

    @full_precision()
    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return each layer's normalised [B, C, h, w] features for [B, 3, H, W] `images` in 0–1."""
        height, width = images.shape[2:]
        padding = 0, -width % self.size_multiple, 0, -height % self.size_multiple
        padded = F.pad(images, padding, "replicate") if any(padding) else images
        with _CUSTOM_NETWORK_LOCK if "network" in self.custom_code else nullcontext():
            feature_maps = validate_feature_maps(self.network(padded), padded)[: len(self.layers)]
        if any(padding):
            feature_maps = [
                _crop_to_image(features, layer, (height, width))
                for features, layer in zip(feature_maps, self.layers, strict=True)
            ]
        return list(map(normalise, feature_maps))

    def forward(self, images: Tensor, layer: int = 0) -> Tensor:
        """Return the [B, K, h, w] switch log-odds of `layer` for [B, 3, H, W] `images` in 0–1."""
        return self.fields[layer](self.extract_features(images)[layer])


def _run_train_override(module: nn.Module) -> None:
    """Call a custom `module.train(True)`, with no effect from its call of `super().train`."""
    if type(module).train is not nn.Module.train:
        was_training = module.training
        vars(module)["children"] = tuple  # `nn.Module.train` recurses through `children()`
        try:
            module.train(True)
        finally:
            del vars(module)["children"]
        module.training = was_training


def _crop_to_image(features: Tensor, layer: Layer, image_shape: tuple[int, int]) -> Tensor:
    """Remove the cells of `features` whose centres are in the padding beyond `image_shape`."""
    row_count, column_count = (
        math.ceil((size - origin) / stride)
        for size, origin, stride in zip(image_shape, layer.origin, layer.stride, strict=True)
    )
    return features[..., :row_count, :column_count]
