"""Rectangular windows of [..., H, W] tensors, and the evaluation of a function tile by tile."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor


class Span(NamedTuple):
    """The indices from `start` to `stop` on an axis of `length` pixels.

    `stop` is None for the whole axis. An exported graph has only such spans, so its symbolic
    lengths enter no comparison.
    """

    length: int
    start: int = 0
    stop: int | None = None

    @property
    def indices(self) -> slice:
        return slice(self.start, self.stop)

    def expand(self, margin: int, alignment: int = 1) -> Span:
        """Add `margin` at both ends, and round them outwards to multiples of `alignment`."""
        if self.stop is None:
            return self
        start = (self.start - margin) // alignment * alignment
        stop = -(-(self.stop + margin) // alignment) * alignment
        return Span(self.length, max(start, 0), min(stop, self.length))


type Window = Sequence[Span]  # the rows and the columns


def crop_window(maps: Tensor, window: Window) -> Tensor:
    """Return `window` of `maps`. A uint8 image is converted to 0–1 here, which saves memory."""
    crops = maps[..., window[0].indices, window[1].indices]
    return crops / 255 if crops.dtype == torch.uint8 else crops


def map_tiles(
    function: Callable[[Window], Tensor], shape: Sequence[int], tile_size: int, margin: int = 0
) -> Tensor:
    """Assemble the maps of `shape` (H, W) from `function`, which computes any window of them.

    A tile has at most `tile_size` pixels per side. `function` gets it expanded by `margin`, within
    which its result may be wrong. An exported graph has a single tile.
    """
    if torch.compiler.is_exporting() or max(shape) <= tile_size:
        return function([Span(length) for length in shape])
    output = None
    for tile in product(*(_split_axis(length, tile_size) for length in shape)):
        rows, columns = window = [span.expand(margin) for span in tile]
        values = function(window)[
            ..., tile[0].start - rows.start :, tile[1].start - columns.start :
        ]
        if output is None:
            output = values.new_empty(*values.shape[:-2], *shape)
        target = crop_window(output, tile)
        target.copy_(values[..., : target.shape[-2], : target.shape[-1]])
    assert output is not None
    return output


def _split_axis(length: int, max_size: int) -> list[Span]:
    count = -(-length // max_size)
    bounds = [index * length // count for index in range(count + 1)]
    return [Span(length, start, stop) for start, stop in pairwise(bounds)]
