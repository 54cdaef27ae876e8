"""Procedural silhouettes with holes and thin parts, and random layouts of objects in a scene.

Each silhouette is a [size, size] boolean mask. A heading is an angle in radians, from the x axis
towards the y axis.
"""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from predseg.data.synthetic.compositing import CutOut

# Takes a generator, an approximate size in pixels, and a heading, which it may ignore.
ObjectFactory = Callable[[np.random.Generator, int, float], CutOut]
# Objects from back to front, each with the (y, x) position of its centre in pixels.
Layout = Iterator[tuple[CutOut, np.ndarray]]

_Interval = tuple[float, float]
_Box = tuple[_Interval, _Interval, _Interval]  # x (right), y (up) and z (back), in seat widths


def draw_chair(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return the orthographic silhouette of a chair, at any azimuth and an elevation of 10–50°."""
    angles = rng.uniform([-180, 10, -30], [180, 50, 30])
    projection = Rotation.from_euler("yxz", angles, degrees=True).as_matrix()[:2] * [[1], [-1]]
    corners = np.array([list(product(*box)) for box in _sample_chair_boxes(rng)]) @ projection.T
    corners -= (corners.min((0, 1)) + corners.max((0, 1))) / 2
    mask, draw = _create_mask(size)
    for box_corners in (corners / np.abs(corners).max() + 1) * (size - 1) / 2:
        draw.polygon(box_corners[ConvexHull(box_corners).vertices].ravel().tolist(), fill=1)
    return np.array(mask)


def _sample_chair_boxes(rng: np.random.Generator) -> list[_Box]:
    thickness, seat_y = rng.uniform(0.1, 0.17), rng.uniform(0.6, 0.95)
    top_y, full = seat_y + rng.uniform(0.7, 1.1), (0.0, 1.0)
    sides = front, back = (0.0, thickness), (1 - thickness, 1.0)
    boxes = [
        (full, (seat_y - thickness, seat_y), full),  # seat
        (full, (top_y - 1.5 * thickness, top_y), back),  # top rail
    ]
    boxes += [(side, (0, seat_y), front) for side in sides]  # front legs
    boxes += [(side, (0, top_y), back) for side in sides]  # back legs
    has_vertical_slats = rng.random() < 0.5
    for fraction in np.linspace(0, 1, rng.integers(3, 5))[1:-1]:
        if has_vertical_slats:
            x = fraction * (1 - thickness)
            boxes.append(((x, x + thickness), (seat_y, top_y), back))
        else:
            y = seat_y + fraction * (top_y - seat_y - thickness)
            boxes.append((full, (y - thickness, y), back))
    if rng.random() < 0.3:  # armrests
        armrest_y = seat_y + 0.45
        boxes += [(side, (armrest_y - thickness, armrest_y), full) for side in sides]
        boxes += [(side, (seat_y, armrest_y), front) for side in sides]
    if rng.random() < 0.3:  # horizontal bars between the legs
        boxes += [(side, (0.2, 0.2 + thickness), full) for side in sides]
    return boxes


def draw_leaf(rng: np.random.Generator, size: int, heading: float) -> tuple[np.ndarray, ...]:
    """Return the masks of a lobed leaf with holes, and of its veins. Its tip faces `heading`."""
    position = np.linspace(0, 1, 120)  # from the base of the stalk to the tip
    stalk_length, curvature = rng.uniform(0.15, 0.3), rng.uniform(-0.3, 0.3)
    blade_position = ((position - stalk_length) / (1 - stalk_length)).clip(min=0)
    lobe_phase = blade_position * rng.integers(3, 6) + rng.random((2, 1))
    # Concave arcs between pointed lobes prevent the outline from being mostly convex.
    lobes = 1 - rng.uniform(0.25, 0.55) * np.abs(np.sin(np.pi * lobe_phase))
    taper = np.abs(np.sin(np.pi * blade_position ** rng.uniform(0.7, 1.2))) ** 0.7
    half_widths = np.maximum(rng.uniform(0.26, 0.38) * taper * lobes, 0.025) * [[1], [-1]]
    # Points are complex numbers x + iy, in leaf lengths from the centre.
    midrib = position - 0.5 + 1j * curvature * ((position - 0.5) ** 2 - 0.1)
    margins = midrib + 1j * half_widths

    def convert_to_pixels(points: np.ndarray) -> list[float]:
        rotated = points * np.exp(1j * heading) * 0.95 * size + (0.5 + 0.5j) * size
        return np.column_stack([rotated.real, rotated.imag]).ravel().tolist()

    (leaf_mask, leaf_draw), (vein_mask, vein_draw) = _create_mask(size), _create_mask(size)
    leaf_draw.polygon(convert_to_pixels(np.concatenate([margins[0], margins[1, ::-1]])), fill=1)
    for index in rng.integers(50, 100, rng.integers(1, 4)):
        hole_offset = 1j * half_widths[rng.integers(2), index] * rng.uniform(0.2, 0.6)
        hole_centre = convert_to_pixels(midrib[index : index + 1] + hole_offset)
        leaf_draw.circle(hole_centre, size * rng.uniform(0.035, 0.06), fill=0)
    vein_draw.line(convert_to_pixels(midrib), fill=1, width=max(size // 40, 1))
    for index, margin in product(range(35, 105, 16), margins):
        vein_draw.line(convert_to_pixels(np.array([midrib[index], margin[index + 14]])), fill=1)
    return np.array(leaf_mask), np.array(vein_mask)


def draw_sign(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return the silhouette of a road sign: a regular polygon with a hole, on a pole."""
    mask, draw = _create_mask(size)
    centre, radius = (size / 2, 0.3 * size), rng.uniform(0.22, 0.3) * size
    draw.line([centre, (size / 2, size)], fill=1, width=max(round(size * 0.06), 3))
    draw.regular_polygon((centre, radius), int(rng.choice([3, 4, 8])), rng.uniform(0, 90), 1)
    draw.circle(centre, radius * rng.uniform(0.2, 0.35), fill=0)
    return np.array(mask.rotate(rng.uniform(-30, 30)))


def _create_mask(size: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    mask = Image.new("1", (size, size))
    return mask, ImageDraw.Draw(mask)


def sample_scattered_layout(
    rng: np.random.Generator, shape: tuple[int, int], create_object: ObjectFactory
) -> Layout:
    """Yield 1 to 8 objects with uniformly random positions and headings in an image of `shape`."""
    for _ in range(rng.integers(1, 9)):
        size = round(rng.uniform(0.55, 0.95) * min(shape))
        cut_out = create_object(rng, size, rng.uniform(0, 2 * np.pi))
        yield cut_out, rng.uniform(0.1, 0.9, 2) * shape


def sample_rosette_layout(
    rng: np.random.Generator, shape: tuple[int, int], create_object: ObjectFactory
) -> Layout:
    """Yield 4 to 15 objects around the centre of an image of `shape`, heading roughly outwards."""
    for _ in range(rng.integers(4, 16)):
        size, angle = rng.uniform(0.35, 0.55) * min(shape), rng.uniform(0, 2 * np.pi)
        offset = np.array([np.sin(angle), np.cos(angle)]) * rng.uniform(0.15, 0.36)
        cut_out = create_object(rng, round(size), angle + rng.uniform(-0.5, 0.5))
        yield cut_out, (0.5 + offset) * shape
