"""A synthetic contour benchmark: overlapping textured blobs with exact boundaries."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.io import savemat
from skimage.morphology import thin

from predseg.data.archives import BSDS500_SPLIT_SIZES
from predseg.data.params import ScenesParams
from predseg.data.synthetic.textures import draw_texture
from predseg.ops.labels import find_label_boundaries


def draw_scene(rng: np.random.Generator, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return an [H, W, 3] uint8 image and its [H, W] uint16 labels.

    The background has label 1, and a higher label occludes a lower one.
    """
    image, labels = draw_texture(rng, shape), np.ones(shape, np.uint16)
    for label in range(2, rng.integers(6, 11)):
        mask = _draw_blob(rng, shape)
        image[mask], labels[mask] = draw_texture(rng, shape)[mask], label
    image = ndimage.gaussian_filter(image, (0.6, 0.6, 0)) + rng.normal(0, 0.01, image.shape)
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8), labels


def write_scenes(output_directory: Path, params: ScenesParams) -> None:
    """Write scenes to `output_directory` in the BSDS500 layout, with one annotation per image."""
    for split_index, split in enumerate(BSDS500_SPLIT_SIZES):
        image_directory = output_directory / "images" / split
        annotation_directory = output_directory / "groundTruth" / split
        image_directory.mkdir(parents=True)
        annotation_directory.mkdir(parents=True)
        for index in range(getattr(params, split)):
            rng = np.random.default_rng([params.seed, split_index, index])
            image, labels = draw_scene(rng, (params.height, params.width))
            Image.fromarray(image).save(image_directory / f"{index:04}.jpg", quality=95)
            boundaries = thin(find_label_boundaries(labels)).astype(np.uint8)
            cell_array = np.array([[{"Segmentation": labels, "Boundaries": boundaries}]])
            annotation_path = annotation_directory / f"{index:04}.mat"
            savemat(annotation_path, {"groundTruth": cell_array}, do_compression=True)


def _draw_blob(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return the mask of a disc whose radius is modulated by four random harmonics."""
    y, x = np.indices(shape) - (rng.uniform(0.1, 0.9, 2) * shape)[:, None, None]
    angle = np.arctan2(y, x)
    modulation = sum(
        rng.uniform(0, 0.5 / harmonic) * np.cos(harmonic * angle + rng.uniform(0, 2 * np.pi))
        for harmonic in range(2, 6)
    )
    return np.hypot(y, x) < rng.uniform(0.12, 0.3) * min(shape) * (1 + modulation)
