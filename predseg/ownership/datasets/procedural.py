"""Procedural scenes of chairs, leaves, signs and plain shapes, which depend only on a seed.

Objects and backgrounds have the same texture distribution, so texture does not reveal depth order.
"""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from predseg.data.synthetic.compositing import CutOut, Scene, composite_scene
from predseg.data.synthetic.shapes import (
    draw_chair,
    draw_leaf,
    draw_sign,
    sample_rosette_layout,
    sample_scattered_layout,
)
from predseg.data.synthetic.textures import draw_pattern

# The splits of a data set use 0 to 2 at this position of their seeds, so no scene is in both.
_TRAINING_SEED_STREAM = 3
_TRAINING_SCENE_SHAPE = 256, 256
# Both are sampled uniformly. A polygon with 60 vertices approximates an ellipse.
_VERTEX_COUNTS = 3, 4, 4, 4, 5, 6, 60, 60, 60
_OUTLINE_WIDTHS = 0, 0, 1, 2, 3  # pixels


def generate_chair_scene(rng: np.random.Generator, shape: tuple[int, int]) -> Scene:
    """Return a scene of scattered chairs, with `shape` (height, width)."""
    background = draw_pattern(rng, shape)
    return composite_scene(rng, background, sample_scattered_layout(rng, shape, _sample_chair))


def generate_leaf_scene(rng: np.random.Generator, shape: tuple[int, int]) -> Scene:
    """Return a scene with a rosette of leaves, with `shape` (height, width)."""
    background = draw_pattern(rng, shape)
    return composite_scene(rng, background, sample_rosette_layout(rng, shape, _sample_leaf))


def generate_mixed_scene(rng: np.random.Generator, shape: tuple[int, int]) -> Scene:
    """Return a scene of scattered chairs, leaves and signs, which are the categories 1 to 3."""
    background = draw_pattern(rng, shape)
    return composite_scene(rng, background, sample_scattered_layout(rng, shape, _sample_object))


def generate_training_scene(index: int) -> Scene:
    """Return the synthetic training scene `index` of the models for natural images.

    An even `index` gives the textured objects of `mixed`, and an odd one gives plain shapes.
    """
    rng, shape = np.random.default_rng([0, _TRAINING_SEED_STREAM, index]), _TRAINING_SCENE_SHAPE
    object_scale = rng.uniform(0.4, 0.9)
    outline_width = rng.choice(_OUTLINE_WIDTHS)
    is_plain = index % 2 == 1

    def sample_cutout(rng: np.random.Generator, size: int, angle: float) -> CutOut:
        size = round(object_scale * size)
        if is_plain:
            return _sample_plain_shape(rng, size, angle, outline_width)
        return _sample_object(rng, size, angle)

    layout = [
        *sample_scattered_layout(rng, shape, sample_cutout),
        *sample_scattered_layout(rng, shape, sample_cutout),
    ]
    if not is_plain:
        return composite_scene(rng, draw_pattern(rng, shape), layout)
    # Values above 1 are clipped, so many backgrounds are exactly white.
    background_colour = rng.uniform(0.85, 1.15) if rng.random() < 0.6 else rng.random(3)
    background = np.full((*shape, 3), background_colour)
    return composite_scene(rng, background, layout[: rng.integers(3, 10)], noise_std=0)


def _sample_chair(rng: np.random.Generator, size: int, angle: float) -> CutOut:
    return CutOut(draw_pattern(rng, (size, size)), draw_chair(rng, size))


def _sample_leaf(rng: np.random.Generator, size: int, angle: float) -> CutOut:
    colours = draw_pattern(rng, (size, size))
    mask, vein_mask = draw_leaf(rng, size, angle)
    colours[vein_mask] += rng.choice([-1, 1]) * rng.uniform(0.1, 0.25)
    return CutOut(colours, mask)


def _sample_sign(rng: np.random.Generator, size: int, angle: float) -> CutOut:
    return CutOut(draw_pattern(rng, (size, size)), draw_sign(rng, size))


def _sample_object(rng: np.random.Generator, size: int, angle: float) -> CutOut:
    """Return a chair, a leaf or a sign, labelled with its category."""
    samplers = _sample_chair, _sample_leaf, _sample_sign
    index = int(rng.integers(len(samplers)))
    return samplers[index](rng, size, angle)._replace(category=index + 1)


def _sample_plain_shape(
    rng: np.random.Generator, size: int, angle: float, outline_width: np.integer
) -> CutOut:
    """Return an ellipse or a polygon of one colour, with a black outline.

    Half of the shapes are rotated by `angle`, and the others by a multiple of 90°.
    """
    vertex_count = rng.choice(_VERTEX_COUNTS)
    circle = np.exp(2j * np.pi * (np.arange(vertex_count) + 0.5) / vertex_count)
    rotation = angle if rng.random() < 0.5 else np.pi / 2 * rng.integers(4)
    aspect_ratio = min(rng.uniform(0.3, 1.4), 1)
    vertices = (circle.real + 1j * circle.imag * aspect_ratio) * np.exp(1j * rotation)
    coordinates = (np.column_stack([vertices.real, vertices.imag]) + 1) * (size - 1) / 2
    canvas = Image.new("1", (size, size))
    ImageDraw.Draw(canvas).polygon(coordinates.ravel().tolist(), fill=1)
    mask = np.array(canvas)
    interior = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1] > outline_width
    return CutOut(interior[..., None] * rng.random(3), mask)
