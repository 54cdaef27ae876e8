"""Scenes with known depth order, composited from cut-outs from back to front."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage


class Scene(NamedTuple):
    """An image with per-pixel instance, depth and category maps."""

    image: np.ndarray  # [H, W, 3] uint8
    surfaces: np.ndarray  # [H, W]: instance labels, with 0 for the background
    depth: np.ndarray  # [H, W], in any unit; smaller is nearer
    categories: np.ndarray  # [H, W]: numbered from 1, with 0 for none
    ignore_mask: np.ndarray | None = None  # [H, W]: where an outline is not an occluding contour

    def crop(self, top: int, left: int, shape: tuple[int, int]) -> Scene:
        """Return the window of `shape` (height, width) whose first pixel is (`top`, `left`)."""
        window = np.s_[top : top + shape[0], left : left + shape[1]]
        arrays = self._asdict().items()
        return Scene(**{name: array[window] for name, array in arrays if array is not None})


class CutOut(NamedTuple):
    """A foreground object with a binary mask."""

    colours: np.ndarray  # [h, w, 3] in [0, 1]
    mask: np.ndarray  # [h, w] bool
    category: int = 0

    @classmethod
    def from_rgba(cls, image: Image.Image, size: int, degrees: float = 0) -> CutOut:
        """Rotate `image` anticlockwise, and resize its opaque part to a longer side of `size`."""
        rotated = image.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
        cropped = rotated.crop(rotated.getbbox())
        width, height = (
            max(round(length * size / max(cropped.size)), 1) for length in cropped.size
        )
        rgba = np.asarray(cropped.resize((width, height), Image.Resampling.LANCZOS)) / 255
        return cls(rgba[..., :3], rgba[..., 3] > 0.5)


def composite_scene(
    rng: np.random.Generator,
    background: np.ndarray,
    layout: Iterable[tuple[CutOut, np.ndarray]],
    noise_std: float = 0.01,
) -> Scene:
    """Paste cut-outs on `background` ([H, W, 3] in [0, 1]), then blur and add Gaussian noise.

    `layout` yields each cut-out with the (y, x) of its centre, from back to front.
    """
    image = background.astype(np.float32)
    height, width = image.shape[:2]
    surfaces, categories = np.zeros((2, height, width), np.int32)
    for label, (cutout, centre) in enumerate(layout, start=1):
        y, x = np.nonzero(cutout.mask)
        top, left = np.rint(centre - np.array(cutout.mask.shape) / 2).astype(int)
        is_inside = (y >= -top) & (y < height - top) & (x >= -left) & (x < width - left)
        y, x = y[is_inside], x[is_inside]
        destination = y + top, x + left
        image[destination] = cutout.colours[y, x]
        surfaces[destination] = label
        categories[destination] = cutout.category
    # Blurring after compositing treats both sides of a contour equally, so it leaks no depth order.
    image = ndimage.gaussian_filter(image, (0.5, 0.5, 0))
    image += noise_std * rng.standard_normal(image.shape, np.float32)
    return Scene(np.rint(255 * image.clip(0, 1)).astype(np.uint8), surfaces, -surfaces, categories)
