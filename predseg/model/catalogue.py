"""The built-in networks, factors and losses by name, and the model classes of Table 1.

The command line imports this module at start-up, so it must not import torch or pydantic.
"""

import re
from typing import NamedTuple


class ModelClass(NamedTuple):
    """A row of Table 1: a network, and the index of its layer that is scored."""

    network: str
    layer: int


def get_model_classes(network: str, layer_count: int) -> dict[str, ModelClass]:
    """Return a model class for each of the first `layer_count` layers of `network`, by name."""
    if layer_count == 1:
        return {network: ModelClass(network, 0)}
    return {f"{network}-layer{index}": ModelClass(network, index) for index in range(layer_count)}


def parse_model_name(model: str) -> ModelClass:
    """Return the network and the layer in a name such as `predseg1-layer1` or `linear`."""
    match = re.fullmatch(r"(.*)-layer(\d+)", model)
    return ModelClass(match[1], int(match[2])) if match else ModelClass(model, 0)


MODEL_CLASSES = (
    get_model_classes("pixel", 1)
    | get_model_classes("linear", 1)
    | get_model_classes("predseg1", 2)
)
NETWORK_NAMES = tuple(dict.fromkeys(model_class.network for model_class in MODEL_CLASSES.values()))
DEFAULT_FACTOR = "gaussian"
BUILT_IN_NAMES = {
    "network": NETWORK_NAMES,
    "factor": (DEFAULT_FACTOR,),
    "loss": ("factor", "position"),
}
TEMPLATE_NETWORK = "predseg1"  # its settings are the defaults of a custom network


def get_min_patch_size(network: str, stride: int, radius: int) -> int:
    """Return the minimum side length in pixels of a training patch for a built-in `network`.

    With the first layer's `stride`, every scored layer then contains a pair at each offset of a
    neighbourhood of `radius` cells, and Predseg1's last layer has at least 3×3 cells.
    """
    if network == "predseg1":
        return 3 + max(10 + 2 * radius, 26) * stride
    return {"pixel": 1, "linear": 11}[network] + radius * stride
