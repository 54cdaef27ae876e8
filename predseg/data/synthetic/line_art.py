"""Synthetic line art, which resembles diagrams and screenshots, with exact contour targets.

A stroke has one contour, along its centreline. A filled shape has one along its outline.
"""

import io
import string
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from scipy import ndimage
from skimage.morphology import skeletonize

_SUPERSAMPLING = 3  # subpixels per pixel side; odd, so that one is at the pixel's centre
_STROKE_WIDTHS = 1, 1, 2, 3, 3, 4, 6, 7, 9, 11, 13, 15, 17  # subpixels
_ANTIALIASING_FILTERS = Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BOX
_FONTS = "DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif"
_MIN_CONTRAST, _FULL_CONTRAST = 3, 10  # grey levels between which the target rises from 0
_CONTOUR_PEAK = 0.9  # of the target's Gaussian profile; at 1, the odds would be infinite
_CONTOUR_SIGMA = 0.9  # pixels

_Colour = tuple[int, ...]


def draw_line_art(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a [size, size, 3] uint8 image and its [size, size] float32 contour target in 0–1."""
    canvas = _Canvas(rng, size * _SUPERSAMPLING)
    draw_methods = [canvas.draw_shape, canvas.draw_rectangle, canvas.draw_line, canvas.draw_text]
    probabilities = rng.dirichlet([1, 1, 1, 0.5])
    element_count = round(np.exp(rng.uniform(0, 3.2)))
    for index in rng.choice(len(draw_methods), element_count, p=probabilities):
        draw_methods[index]()
    # Nearest-neighbour downsampling would break up strokes that are thinner than a pixel.
    is_aliased = canvas.min_stroke_width >= _SUPERSAMPLING and rng.random() < 0.6
    method = Image.Resampling.NEAREST if is_aliased else _ANTIALIASING_FILTERS[rng.integers(3)]
    image = canvas.image.resize((size, size), method)
    profile = _compute_contour_profile(np.asarray(canvas.contour_mask))
    target = profile * _compute_visibility(np.asarray(image))
    return _degrade_image(image, rng), target.astype(np.float32)


class _Canvas:
    """A supersampled image and its contour mask. Each element occludes the earlier ones in both."""

    def __init__(self, rng: np.random.Generator, size: int) -> None:
        self._rng, self._size = rng, size
        self.min_stroke_width = _SUPERSAMPLING
        light_grey = (min(int(rng.integers(225, 300)), 255),) * 3
        self._background = self._sample_uniform_colour() if rng.random() < 0.5 else light_grey
        self.image = Image.new("RGB", (size, size), self._background)
        self.contour_mask = Image.new("1", (size, size))
        self._image_draw = ImageDraw.Draw(self.image)
        self._mask_draw = ImageDraw.Draw(self.contour_mask)

    def draw_shape(self) -> None:
        """Draw an ellipse (90 vertices), a convex polygon, or a star (10 vertices)."""
        vertex_count = self._rng.choice([90, 90, 90, 3, 4, 5, 6, 10])
        angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
        radii = self._sample_lengths(0.03, 0.5)[0] * np.array([1, self._rng.uniform(0.5, 1)])
        points = np.column_stack([np.cos(angles), np.sin(angles)]) * radii
        points[::2] *= 0.5 if vertex_count == 10 else 1
        rotation = self._rng.uniform(0, np.pi)
        sine, cosine = np.sin(rotation), np.cos(rotation)
        self._draw_polygon(points @ [[cosine, sine], [-sine, cosine]] + self._sample_position())

    def draw_rectangle(self) -> None:
        """Draw an axis-aligned rectangle, which may have rounded corners."""
        half_size = self._sample_lengths(0.02, 0.6)
        radius = half_size.min() * self._rng.random() * (self._rng.random() < 0.4)
        angles = (np.arange(4)[:, None] + np.linspace(0.001, 0.999, 8)).ravel() * np.pi / 2
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        points = np.sign(circle) * (half_size - radius) + radius * circle
        self._draw_polygon(points + self._sample_position())

    def draw_line(self) -> None:
        """Draw a vertical (kind 0), horizontal (1), oblique (2) or parabolic (3) line."""
        start, middle, end = (self._sample_position() for _ in range(3))
        kind = self._rng.integers(4)
        if kind < 2:
            end[kind] = start[kind]
        if kind == 3:
            t = np.linspace(0, 1, 60)[:, None]
            deflection = 4 * t * (1 - t) * (middle - (start + end) / 2)
            self._draw_stroke(start + t * (end - start) + deflection)
        else:
            self._draw_stroke(np.stack([start, end]))

    def draw_text(self) -> None:
        """Draw 2 to 15 random characters, whose contours are their skeletons."""
        font_path = Path(matplotlib.get_data_path(), "fonts/ttf", f"{self._rng.choice(_FONTS)}.ttf")
        font = ImageFont.truetype(font_path, self._rng.uniform(4, 26) * _SUPERSAMPLING)
        alphabet = list(string.ascii_letters + string.digits + " " * 10)
        text = "".join(self._rng.choice(alphabet, self._rng.integers(2, 16)))
        glyphs = Image.new("L", [int(length) + 1 for length in font.getbbox(text)[2:]])
        ImageDraw.Draw(glyphs).text((0, 0), text, 255, font)
        [top_left] = _round_points(self._sample_position() - np.array([glyphs.size]) / 2)
        self.image.paste(self._sample_foreground_colour(), top_left, glyphs)
        self.contour_mask.paste(1, top_left, Image.fromarray(skeletonize(np.asarray(glyphs) > 127)))

    def _draw_polygon(self, points: np.ndarray) -> None:
        style = self._rng.choice(["filled", "stroked", "both"])
        if style != "stroked":
            self._image_draw.polygon(_round_points(points), self._sample_foreground_colour())
            self._mask_draw.polygon(_round_points(points), fill=0, outline=1)
        if style != "filled":
            self._draw_stroke(np.vstack([points, points[:2]]))

    def _draw_stroke(self, points: np.ndarray) -> None:
        width, polyline = int(self._rng.choice(_STROKE_WIDTHS)), _round_points(points)
        self.min_stroke_width = min(self.min_stroke_width, width)
        self._image_draw.line(polyline, self._sample_foreground_colour(), width, "curve")
        self._mask_draw.line(polyline, 0, width + _SUPERSAMPLING, "curve")
        self._mask_draw.line(polyline, 1)

    def _sample_foreground_colour(self) -> _Colour:
        """Return a random colour, or one with a low or a high contrast to the background."""
        selector = self._rng.random()
        if selector < 0.4:
            return self._sample_uniform_colour()
        sign = 1 if np.mean(self._background) < 128 else -1
        contrast = self._rng.uniform(8, 60) if selector < 0.7 else self._rng.uniform(150, 300)
        contrast *= -1 if contrast < 25 and self._rng.random() < 0.4 else 1
        channels = np.add(self._background, sign * contrast).clip(0, 255)
        return tuple(int(channel) for channel in channels)

    def _sample_uniform_colour(self) -> _Colour:
        """Return a uniformly random RGB colour or, with probability 0.3, a grey."""
        channels = self._rng.integers(0, 256, 3 if self._rng.random() < 0.7 else 1)
        return tuple(np.broadcast_to(channels, 3).tolist())

    def _sample_position(self) -> np.ndarray:
        return self._rng.uniform(-0.05, 1.05, 2) * self._size

    def _sample_lengths(self, min_fraction: float, max_fraction: float) -> np.ndarray:
        """Return two lengths that are log-uniform between these fractions of the canvas size."""
        return self._size * np.exp(self._rng.uniform(np.log(min_fraction), np.log(max_fraction), 2))


def _round_points(points: np.ndarray) -> list[tuple[int, int]]:
    return [(x, y) for x, y in np.rint(points).astype(int).tolist()]


def _compute_contour_profile(contour_mask: np.ndarray) -> np.ndarray:
    """Return a Gaussian of each pixel centre's distance to the supersampled `contour_mask`."""
    centres = slice(_SUPERSAMPLING // 2, None, _SUPERSAMPLING)
    distance = ndimage.distance_transform_edt(~contour_mask)[centres, centres] / _SUPERSAMPLING
    return _CONTOUR_PEAK * np.exp(-0.5 * (distance / _CONTOUR_SIGMA) ** 2) * contour_mask.any()


def _compute_visibility(image: np.ndarray) -> np.ndarray:
    """Return [H, W] weights in 0–1, which remove the contours between regions of equal colour."""
    contrast = ndimage.morphological_gradient(image, (7, 7, 1)).max(2).astype(float)
    return ((contrast - _MIN_CONTRAST) / (_FULL_CONTRAST - _MIN_CONTRAST)).clip(0, 1)


def _degrade_image(image: Image.Image, rng: np.random.Generator) -> np.ndarray:
    """Randomly apply a scanner's blur and noise, and JPEG compression."""
    if rng.random() < 0.15:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1)))
    if rng.random() < 0.15:
        noise = rng.normal(0, rng.uniform(0.5, 4), (*image.size, 1))
        image = Image.fromarray((np.asarray(image) + noise).round().clip(0, 255).astype(np.uint8))
    if rng.random() < 0.25:
        image.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 96)))
        image = Image.open(buffer)
    return np.asarray(image)
