"""Scenes composited from custom data: chairs from RGBA cut-outs, and leaves from CVPPP's plants."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from predseg.data.image_sources import list_image_names
from predseg.data.synthetic.compositing import CutOut, Scene, composite_scene
from predseg.data.synthetic.shapes import sample_rosette_layout, sample_scattered_layout
from predseg.data.synthetic.textures import draw_pattern
from predseg.errors import InputError
from predseg.io.images.decode import convert_to_rgb, read_page, read_rgb
from predseg.io.images.pixels import convert_to_uint8, split_alpha
from predseg.ownership.datasets.base import SceneSource, SplitRequest, read_labels

_PLANT_IMAGE_SUFFIX, _PLANT_LABELS_SUFFIX = "_rgb.png", "_label.png"


def create_chair_source(request: SplitRequest) -> SceneSource:
    """Return scenes of cut-outs that are scattered over a background crop, or over a texture.

    A subdirectory contains the views of one object, which all go to the same split.
    """
    directory = request.directories["chairs"]
    views_by_object: dict[str, list[Path]] = defaultdict(list)
    for name in list_image_names(directory):
        views_by_object[name.partition("/")[0]].append(directory / name)
    objects = request.select_items(
        list(views_by_object.values()), "cut-outs or subdirectories of cut-outs"
    )
    backgrounds = []
    if background_directory := request.directories.get("backgrounds"):
        paths = [background_directory / name for name in list_image_names(background_directory)]
        backgrounds = request.select_items(paths, "backgrounds")

    def sample_chair(rng: np.random.Generator, size: int, angle: float) -> CutOut:
        views = objects[rng.integers(len(objects))]
        return CutOut.from_rgba(_read_rgba(views[rng.integers(len(views))]), size)

    def generate_scene(rng: np.random.Generator, shape: tuple[int, int]) -> Scene:
        if backgrounds:
            background = _read_random_crop(rng, backgrounds[rng.integers(len(backgrounds))], shape)
        else:
            background = draw_pattern(rng, shape)
        return composite_scene(rng, background, sample_scattered_layout(rng, shape, sample_chair))

    return request.create_seeded_source(generate_scene)


def _read_rgba(path: Path) -> Image.Image:
    colours, alpha = split_alpha(read_page(path))
    if alpha is None or not alpha.min() <= alpha.max() / 2 > 0:
        raise InputError(
            f"{path} is not a cut-out: it requires an alpha channel with both transparent and "
            "opaque pixels."
        )
    return Image.fromarray(np.dstack([convert_to_rgb(colours, str(path)), convert_to_uint8(alpha)]))


def _read_random_crop(rng: np.random.Generator, path: Path, shape: tuple[int, int]) -> np.ndarray:
    """Return a random resized crop of the image at `path`, as [*shape, 3] in [0, 1]."""
    image, output_size = Image.fromarray(read_rgb(path)), np.array(shape[::-1])
    crop_size = output_size * (image.size / output_size).min() * rng.uniform(0.5, 0.999)
    top_left = rng.random(2) * (image.size - crop_size)
    box = (*top_left, *top_left + crop_size)
    return np.asarray(image.resize(shape[::-1], Image.Resampling.LANCZOS, box)) / 255


def create_leaf_source(request: SplitRequest) -> SceneSource:
    """Return scenes of leaves that form a rosette on a tiled background of soil.

    The leaves and the soil of one plant all go to the same split.
    """
    directory = request.directories["leaves"]
    names = [name for name in list_image_names(directory) if name.endswith(_PLANT_IMAGE_SUFFIX)]
    names = request.select_items(names, f"plant images (*{_PLANT_IMAGE_SUFFIX})")
    plants = [_read_plant(directory, name) for name in names]
    leaves = [leaf for image, labels in plants for leaf in _extract_leaves(image, labels)]
    soil_tiles = [_extract_soil_tile(image, labels) for image, labels in plants]

    def sample_leaf(rng: np.random.Generator, size: int, angle: float) -> CutOut:
        rgba, original_angle = leaves[rng.integers(len(leaves))]
        return CutOut.from_rgba(rgba, size, np.degrees(original_angle - angle))

    def generate_scene(rng: np.random.Generator, shape: tuple[int, int]) -> Scene:
        tile = soil_tiles[rng.integers(len(soil_tiles))]
        # Symmetric padding: periodic tiling would create seams, which are edges without an owner.
        soil = np.pad(tile, [(0, shape[0]), (0, shape[1]), (0, 0)], "symmetric")
        top, left = rng.integers(tile.shape[:2])
        background = soil[top : top + shape[0], left : left + shape[1]] / 255
        return composite_scene(rng, background, sample_rosette_layout(rng, shape, sample_leaf))

    return request.create_seeded_source(generate_scene)


def _read_plant(directory: Path, image_name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the [H, W, 3] image of a plant, and its [H, W] leaf labels."""
    image = read_rgb(directory / image_name)
    labels_path = directory / (image_name.removesuffix(_PLANT_IMAGE_SUFFIX) + _PLANT_LABELS_SUFFIX)
    labels = read_labels(labels_path, image.shape)
    if labels.all() or not labels.any():
        raise InputError(
            f"{labels_path} must contain both leaves (labels above 0) and background (label 0)."
        )
    return image, labels


def _extract_leaves(image: np.ndarray, labels: np.ndarray) -> list[tuple[Image.Image, float]]:
    """Return each leaf as RGBA, with its direction from the plant's centroid in radians."""
    plant_centroid = np.array(ndimage.center_of_mass(labels > 0))
    leaves = []
    for label in np.unique(labels[labels > 0]):
        mask = labels == label
        rgba = Image.fromarray(np.dstack([image, 255 * mask.astype(np.uint8)]))
        offset = ndimage.center_of_mass(mask) - plant_centroid
        leaves.append((rgba.crop(rgba.getbbox()), float(np.arctan2(*offset))))
    return leaves


def _extract_soil_tile(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the largest square of `image` that contains no leaf."""
    distances = ndimage.distance_transform_cdt(np.pad(labels == 0, 1))[1:-1, 1:-1]
    y, x = np.unravel_index(distances.argmax(), distances.shape)
    radius = distances[y, x] - 1
    return image[y - radius : y + radius + 1, x - radius : x + radius + 1]
