"""Flips and transpositions of square maps and of vector fields."""

from typing import NamedTuple

import numpy as np
from torch import Tensor


class Symmetry(NamedTuple):
    """One of the eight symmetries of a square: optional flips, then an optional transposition."""

    flip_y: bool
    flip_x: bool
    transpose: bool

    @classmethod
    def sample(cls, rng: np.random.Generator, keep_upright: bool = False) -> Symmetry:
        """Sample uniformly. With `keep_upright`, only a horizontal flip is possible."""
        flip_y, flip_x, transpose = (rng.random(3) < 0.5).tolist()
        return cls(flip_y and not keep_upright, flip_x, transpose and not keep_upright)

    def transform_maps(self, maps: Tensor) -> Tensor:
        """Apply the symmetry to the last two dimensions of `maps`."""
        flipped = maps.flip([-2] * self.flip_y + [-1] * self.flip_x)
        return flipped.mT if self.transpose else flipped

    def transform_vectors(self, dy: Tensor, dx: Tensor) -> tuple[Tensor, Tensor]:
        """Apply the symmetry to the vector components `dy` and `dx`, but not to their positions."""
        dy, dx = -dy if self.flip_y else dy, -dx if self.flip_x else dx
        return (dx, dy) if self.transpose else (dy, dx)
