"""The parts that all data sets use: the division into splits, and the reader of label images."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from predseg.data.synthetic.compositing import Scene
from predseg.errors import InputError, wrap_read_errors
from predseg.io.images.decode import get_exif_orientation, open_pillow_image
from predseg.io.images.pixels import apply_orientation
from predseg.ownership.params import DatasetParams

SPLITS = "train", "val", "test"

SceneGenerator = Callable[[np.random.Generator, tuple[int, int]], Scene]


class SceneSource(NamedTuple):
    """The scenes of one split, which are read or generated on demand by index."""

    scene_count: int
    get_scene: Callable[[int], Scene]


class SplitRequest(NamedTuple):
    """The specification of one split of a data set."""

    params: DatasetParams
    split: str
    directories: Mapping[str, Path]  # by input name; empty for procedural scenes

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) of this split's scenes."""
        return self.params.get_shape(self.split)

    def create_seeded_source(self, generate_scene: SceneGenerator) -> SceneSource:
        """Return a source that seeds each scene by split and index, so that splits are disjoint."""
        seed = [self.params.seed, SPLITS.index(self.split)]
        return SceneSource(
            getattr(self.params, self.split),
            lambda index: generate_scene(np.random.default_rng([*seed, index]), self.shape),
        )

    def select_items[Item](self, items: Sequence[Item], description: str) -> list[Item]:
        """Return this split's random subset of `items`: 10% (at least one) each for val and test.

        `description` names the items in the error message.
        """
        if len(items) < len(SPLITS):
            raise InputError(
                f"The {len(SPLITS)} splits require at least {len(SPLITS)} {description}, "
                f"but there are {len(items)}."
            )
        permutation = np.random.default_rng(self.params.seed).permutation(len(items))
        held_out_count = max(len(items) // 10, 1)
        test, val, train = np.split(permutation, [held_out_count, 2 * held_out_count])
        return [items[index] for index in {"train": train, "val": val, "test": test}[self.split]]

    def select_image_ids(self, directory: Path, suffix: str) -> list[int]:
        """Return this split's ids among the files `<id><suffix>` in `directory`.

        The splits take consecutive ranges of the sorted ids, in the order of `SPLITS`.
        """
        stems = (path.stem for path in directory.glob(f"*{suffix}"))
        image_ids = sorted(int(stem) for stem in stems if stem.isdecimal())
        split_ends = np.cumsum([getattr(self.params, split) for split in SPLITS])
        if len(image_ids) < split_ends[-1]:
            raise InputError(
                f"{directory} contains {len(image_ids)} numbered {suffix} files, but train, val "
                f"and test in ownership.scenes add up to {split_ends[-1]}."
            )
        return np.split(image_ids, split_ends)[SPLITS.index(self.split)].tolist()


def read_labels(path: Path, image_shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Read [H, W] integer labels: palette indices, grey values, or R + 256 G + 65536 B.

    If `image_shape` is given, the labels must have its height and width.
    """
    with (
        wrap_read_errors(path, "an image"),
        path.open("rb") as file,
        open_pillow_image(file) as image,
    ):
        is_single_channel = len(image.getbands()) == 1
        pixels = np.asarray(image if is_single_channel else image.convert("RGB")).astype(np.int32)
        pixels = apply_orientation(pixels, get_exif_orientation(image))
    labels = pixels if is_single_channel else pixels @ np.array([1, 256, 65536], np.int32)
    if image_shape:
        validate_map_shape(labels, image_shape, path)
    return labels


def validate_map_shape(values: np.ndarray, image_shape: tuple[int, ...], path: Path) -> None:
    """Raise InputError unless `values`, read from `path`, has the image's height and width."""
    if values.shape != image_shape[:2]:
        raise InputError(
            f"{path} has shape {values.shape}, but its image has shape {image_shape[:2]}."
        )
