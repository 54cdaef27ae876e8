"""The images of a dataset split, and HDF5 files with one map for each of them.

In the BSDS500 layout, a split is `images/<split>/<id>.jpg` and `groundTruth/<split>/<id>.mat`.
A map file has one HDF5 dataset for each image id.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import h5py
import numpy as np

from predseg.errors import InputError
from predseg.io.images.decode import read_rgb
from predseg.io.images.discovery import list_files_by_stem
from predseg.runtime import thread_map

MapPair = tuple[np.ndarray, np.ndarray]


def list_split_images(directory: Path, limit: int | None = None) -> dict[str, Path]:
    """Return the image paths in `directory` by id: all, or `limit` evenly spaced in sort order."""
    items = list(list_files_by_stem(directory).items())
    if not items:
        raise InputError(f"{directory} contains no images.")
    count = min(limit or len(items), len(items))
    return dict(items[index * len(items) // count] for index in range(count))


def map_images[Result](
    function: Callable[[np.ndarray], Result], paths: Mapping[str, Path], threads: int
) -> Iterator[tuple[str, Result]]:
    """Yield `(id, function(image))` in the order of `paths`. Each image is [H, W, 3] uint8."""
    results = thread_map(lambda path: function(read_rgb(path)), paths.values(), threads)
    return zip(paths, results, strict=True)


def open_maps(path: Path, mode: str = "r") -> h5py.File:
    """Open a map file without locking it, as many cluster file systems do not support locks."""
    return h5py.File(path, mode, locking=False)


def write_maps(path: Path, maps: Iterable[tuple[str, np.ndarray]]) -> None:
    """Write each `(id, array)` of `maps` to a compressed map file."""
    with open_maps(path, "w") as file:
        for image_id, array in maps:
            file.create_dataset(image_id, data=array, compression="lzf")


def write_map_pairs(
    compressed_path: Path, uncompressed_path: Path, pairs: Iterable[tuple[str, MapPair]]
) -> None:
    """Write each `(id, (sparse_map, dense_map))` of `pairs` to two map files.

    Only the first map is compressed, because only it may consist mostly of zeros.
    """
    with (
        open_maps(compressed_path, "w") as compressed_file,
        open_maps(uncompressed_path, "w") as uncompressed_file,
    ):
        for image_id, (sparse_map, dense_map) in pairs:
            compressed_file.create_dataset(image_id, data=sparse_map, compression="lzf")
            uncompressed_file[image_id] = dense_map
