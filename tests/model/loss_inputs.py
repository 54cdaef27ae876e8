"""Seeded inputs that are small enough for a brute-force evaluation of a loss."""

import itertools

import torch

HEIGHT, WIDTH = 4, 5
POSITIONS = list(itertools.product(range(HEIGHT), range(WIDTH)))


def create_generator(seed=1):
    return torch.Generator().manual_seed(seed)


def create_features():
    return torch.randn(2, 3, HEIGHT, WIDTH, dtype=torch.float64, generator=create_generator())


def randomise_field(field):
    """Return `field` in float64, with seeded standard normal parameters."""
    torch.manual_seed(0)
    for parameter in field.double().parameters():
        parameter.data.normal_()
    return field
