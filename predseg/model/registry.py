"""The built-in networks, factors and losses by name, and the lookup of built-in or custom ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from predseg.model.custom import load_custom_factory
from predseg.model.factor_loss import FactorLoss
from predseg.model.field import SwitchedField
from predseg.model.networks.linear import Linear
from predseg.model.networks.pixel import Pixel
from predseg.model.networks.predseg1 import Predseg1
from predseg.model.params import Component, CustomCode, ModelParams
from predseg.model.position_loss import PositionLoss

type Factory = Callable[..., nn.Module]

# A network is built from an `Architecture`, a factor from the channel and neighbour counts, and a
# loss from a field. `catalogue.py` lists the names for modules that must not import torch.
NETWORKS: dict[str, Factory] = {"pixel": Pixel, "linear": Linear, "predseg1": Predseg1}
FACTORS: dict[str, Factory] = {"gaussian": SwitchedField}
LOSSES: dict[str, Factory] = {"factor": FactorLoss, "position": PositionLoss}


def load_factory(component: Component, params: ModelParams, code: CustomCode) -> Callable[..., Any]:
    """Return the constructor of the `component` that `params` names, bound to its arguments.

    It is imported from the user's file if `code` has a reference for `component`.
    """
    name, arguments = params.get_name(component), params.get_arguments(component)
    if component in code:
        return partial(load_custom_factory(component, code[component]), **arguments)
    registry = {"network": NETWORKS, "factor": FACTORS, "loss": LOSSES}[component]
    if name not in registry:
        raise ValueError(f"{component} is {name!r}, but must be one of {', '.join(registry)}")
    return partial(registry[name], **arguments)
