"""Side lengths in a graph with dynamic shapes, where they are symbolic expressions."""

from collections.abc import Sequence

import torch
from torch import Tensor


def may_differ(shape: Sequence[int], other_shape: Sequence[int]) -> bool:
    """Return False only if the shapes are known to be equal, which symbolic ones never are."""
    return isinstance(shape[0], torch.SymInt) or tuple(shape) != tuple(other_shape)


def simplify_shape(shape: Sequence[int], is_needed: Tensor | bool = True) -> list[int]:
    """Replace each symbolic length of `shape` with a new symbol. Other shapes are returned as is.

    Nested expressions would take the exporter minutes. Where the scalar `is_needed` is false, the
    new lengths are 2, so that the graph spends no time on maps of this shape.
    """
    if not isinstance(shape[0], torch.SymInt):
        return list(shape)
    symbols = [(torch.full([], length - 2) * is_needed + 2).item() for length in shape]
    for symbol in symbols:
        torch._check(symbol >= 2)
    return symbols
