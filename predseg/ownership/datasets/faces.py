"""The reader of CelebAMask-HQ, in which each facial part owns its outline."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from predseg.data.synthetic.compositing import Scene
from predseg.errors import InputError
from predseg.io.images.decode import read_rgb
from predseg.ops.resize import resize_image
from predseg.ownership.datasets.base import SceneSource, SplitRequest, read_labels

# In depth order: where two parts touch, the later one is in front.
_PART_CATEGORIES = {
    "nose": 4,
    "l_brow": 1,
    "r_brow": 1,
    "l_eye": 2,
    "r_eye": 2,
    "l_lip": 3,
    "u_lip": 3,
}
_NOSE_LABEL = 1  # the position in _PART_CATEGORIES, counted from 1
_FACES_PER_DIRECTORY = 2000


def create_face_source(request: SplitRequest) -> SceneSource:
    """Return one scene for each face in the split, resized to `request.shape`."""
    image_ids = request.select_image_ids(request.directories["images"], ".jpg")
    return SceneSource(
        len(image_ids),
        lambda index: _read_face(request.directories, image_ids[index], request.shape),
    )


def _read_face(directories: Mapping[str, Path], image_id: int, shape: tuple[int, int]) -> Scene:
    image = read_rgb(directories["images"] / f"{image_id}.jpg")
    image = resize_image(image, shape, Image.Resampling.LANCZOS)
    stem = directories["masks"] / str(image_id // _FACES_PER_DIRECTORY) / f"{image_id:05}"
    surfaces = np.zeros(shape, np.int32)
    for label, part in enumerate(_PART_CATEGORIES, start=1):
        if (path := Path(f"{stem}_{part}.png")).exists():  # an occluded part has no file
            surfaces[resize_image(read_labels(path) > 0, shape, Image.Resampling.NEAREST)] = label
    if not surfaces.any() and not any(stem.parent.glob(f"{stem.name}_*.png")):
        raise InputError(f"Face {image_id} has no masks: no file matches {stem}_<part>.png.")
    categories = np.array([0, *_PART_CATEGORIES.values()], np.int32)[surfaces]
    # The bridge of the nose merges smoothly into the brow, so it has no occluding contour.
    ignore_mask = _select_upper_half(surfaces == _NOSE_LABEL)
    return Scene(image, surfaces, -surfaces, categories, ignore_mask)


def _select_upper_half(mask: np.ndarray) -> np.ndarray:
    """Return the part of `mask` that is above the centre of its bounding box."""
    rows = np.flatnonzero(mask.any(1))
    centre_row = (rows[0] + rows[-1]) / 2 if len(rows) else 0
    return mask & (np.arange(len(mask)) < centre_row)[:, None]
