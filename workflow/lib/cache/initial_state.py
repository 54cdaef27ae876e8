"""The initial tensors of a custom class, which identify its checkpoint however it was loaded."""

import hashlib
import random
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from predseg.model.custom import load_custom_factory
from predseg.model.field import SwitchedField
from predseg.model.params import Arguments, Component

CHANNEL_COUNT = 3  # of the input of every module that `build_seeded_module` returns
_NEIGHBOUR_COUNT = 4


def build_seeded_module(component: Component, reference: str, arguments: Arguments) -> nn.Module:
    """Return a new instance of `file.py:Class`, with the global generators seeded."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    field_size = CHANNEL_COUNT, _NEIGHBOUR_COUNT
    positional = {"network": [], "factor": field_size, "loss": [SwitchedField(*field_size)]}
    return load_custom_factory(component, reference)(*positional[component], **arguments).cpu()


def list_tensors(root: nn.Module) -> dict[str, Tensor]:
    """Return every tensor attribute of `root` and its submodules, flattened."""
    return {
        f"{prefix}.{name}": value.detach().to_dense().flatten()
        for prefix, module in root.named_modules()
        for name, value in (vars(module) | module._parameters | module._buffers).items()
        if torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value)
    }


def hash_tensors(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Return the exact digest of each tensor."""
    return {
        name: hashlib.sha256(tensor.contiguous().view(torch.uint8).cpu().numpy().data).hexdigest()
        for name, tensor in tensors.items()
    }


def summarise_tensors(tensors: Mapping[str, Tensor]) -> dict[str, float]:
    """Return a checksum of each tensor that other hardware reproduces up to rounding errors."""
    return {
        name: tensor.to(torch.complex128).nan_to_num(0, 1, -1).cumsum(0).abs().sum().item()
        for name, tensor in tensors.items()
    }
