"""The reader of Synscapes' street scenes, whose depth maps determine ownership."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import OpenEXR

from predseg.data.synthetic.compositing import Scene
from predseg.errors import InputError
from predseg.io.images.decode import read_rgb
from predseg.ownership.datasets.base import (
    SceneSource,
    SplitRequest,
    read_labels,
    validate_map_shape,
)

# The Cityscapes class ids of the categories person, vehicle and traffic sign.
_CLASS_IDS = (24, 25, 33), (26, 27, 28, 31, 32), (19, 20)
# Depths are equal where an object touches the ground. This factor makes the object the owner.
_BACKGROUND_DEPTH_FACTOR = 1.05


def create_synscapes_source(request: SplitRequest) -> SceneSource:
    """Return a left and a right crop of each training image, or the centre crop in other splits."""
    image_ids = request.select_image_ids(request.directories["rgb"], ".png")
    crop_positions = (0, 1) if request.split == "train" else (0.5,)  # 0 is left and 1 is right

    def read_crop(index: int) -> Scene:
        image_index, crop_index = divmod(index, len(crop_positions))
        scene = _read_scene(request.directories, image_ids[image_index])
        margin_y, margin_x = np.subtract(scene.depth.shape, request.shape)
        if min(margin_y, margin_x) < 0:
            raise InputError(
                f"Synscapes image {image_ids[image_index]} has shape {scene.depth.shape}, but "
                f"ownership.scenes.synscapes requires a height and width of {request.shape}."
            )
        return scene.crop(margin_y // 2, int(margin_x * crop_positions[crop_index]), request.shape)

    return SceneSource(len(image_ids) * len(crop_positions), read_crop)


def _read_scene(directories: Mapping[str, Path], image_id: int) -> Scene:
    image = read_rgb(directories["rgb"] / f"{image_id}.png")
    # Only the low byte, so that a class map that was saved as RGB equals a greyscale one.
    classes = read_labels(directories["class"] / f"{image_id}.png", image.shape) % 256
    instances = read_labels(directories["instance"] / f"{image_id}.png", image.shape)
    categories = np.asarray(
        sum(category * np.isin(classes, ids) for category, ids in enumerate(_CLASS_IDS, start=1))
    )
    is_object = categories > 0
    # One surface for each pair of instance and category.
    surfaces = (instances * (len(_CLASS_IDS) + 1) + categories) * is_object
    depth = _read_depth(directories["depth"] / f"{image_id}.exr", image.shape)
    depth = np.where(is_object, depth, depth * _BACKGROUND_DEPTH_FACTOR)
    return Scene(image, surfaces, depth, categories)


def _read_depth(path: Path, image_shape: tuple[int, ...]) -> np.ndarray:
    try:
        depth = OpenEXR.File(str(path), separate_channels=True).channels()["Z"].pixels
    except (RuntimeError, ValueError, KeyError) as error:
        raise InputError(
            f"{path} cannot be read as an EXR file with a channel Z: {error}"
        ) from error
    validate_map_shape(depth, image_shape, path)
    return depth.astype(np.float32)
