"""Procedural textures. Each is an [H, W, 3] float array, approximately in the range 0–1."""

import numpy as np
from scipy import ndimage


def draw_texture(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return a random colour with low-contrast noise, stripes and linear shading."""
    y, x = np.indices(shape, sparse=True)
    noise = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0.5, 2.5))
    stripes = np.sin(rng.uniform(-0.8, 0.8) * y + rng.uniform(-0.8, 0.8) * x)
    shading = (rng.normal() * (y - y.mean()) + rng.normal() * (x - x.mean())) / max(shape)
    pattern = rng.uniform(0.02, 0.08) * noise / noise.std() + rng.uniform(0, 0.08) * stripes
    return rng.uniform(0.2, 0.8, 3) + (pattern + 0.15 * shading)[..., None]


def draw_pattern(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return a texture with a two-colour pattern, whose edges can be as strong as an object's."""
    y, x = np.indices(shape, np.float32, sparse=True)
    orientation, period = rng.uniform(0, np.pi), rng.uniform(7, 20)
    frequency = np.float32(2 * np.pi / period)
    grating, orthogonal_grating = (
        np.sin(frequency * (y * np.sin(angle) + x * np.cos(angle)) + rng.uniform(0, 7))
        for angle in np.array([orientation, orientation + np.pi / 2], np.float32)
    )
    match rng.integers(4):
        case 0:  # stripes
            pattern = grating
        case 1:  # chequerboard
            pattern = grating * orthogonal_grating
        case 2:  # dots
            pattern = grating + orthogonal_grating - 0.8
        case _:  # irregular blobs
            pattern = ndimage.gaussian_filter(rng.normal(size=shape), period / 5) * period / 2
    contrast = rng.uniform(0, 1) * (rng.uniform(-0.2, 0.2) + rng.uniform(-0.1, 0.1, 3))
    return draw_texture(rng, shape) + (3 * pattern).clip(-1, 1)[..., None] * contrast
