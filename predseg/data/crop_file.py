"""The HDF5 file of training crops: [N, H, W, C] uint8, with RGB in the first three channels."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from predseg.errors import InputError
from predseg.io.files import write_atomically

FORMAT_VERSION = 1


@contextmanager
def create_crop_file(path: Path, shape: tuple[int, ...]) -> Iterator[h5py.Dataset]:
    """Yield an empty dataset for crops of `shape` (H, W, C), to be filled by `append_crops`.

    The file is written atomically: `path` exists only after the `with` block has succeeded.
    """
    try:
        # Disable the chunk cache: HDF5 crashes if it cannot flush it while closing the file.
        with (
            write_atomically(path) as temporary_path,
            h5py.File(temporary_path, "w", locking=False, rdcc_nbytes=0) as file,
        ):
            file.attrs["version"] = FORMAT_VERSION
            yield file.create_dataset(
                "crops", (0, *shape), np.uint8, maxshape=(None, *shape), chunks=(1, *shape)
            )
    except (OSError, RuntimeError) as error:
        # Reduce HDF5's multi-line message to the operating system error that it contains.
        if match := re.search(r"errno = (\d+)", str(error)):
            raise OSError(int(match[1]), os.strerror(int(match[1])), str(path)) from error
        raise


def append_crops(dataset: h5py.Dataset, crops: np.ndarray) -> None:
    """Append [n, H, W, C] uint8 `crops` to `dataset`."""
    dataset.resize(len(dataset) + len(crops), axis=0)
    dataset[-len(crops) :] = crops


def open_crops(path: Path) -> h5py.Dataset:
    """Open the [N, H, W, C] uint8 dataset in `path`, without loading it into memory."""
    # No lock: a complete file is immutable, and many cluster file systems do not support locks.
    file = h5py.File(path, "r", locking=False, rdcc_nbytes=0)
    if file.attrs["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {file.attrs['version']}, but the latest supported version "
            f"is {FORMAT_VERSION}; upgrade predseg."
        )
    return file["crops"]


def read_image_counts(path: Path) -> dict[str, Any]:
    """Return the fields of `ImageCounts` that `write_crops` stored in `path`."""
    return json.loads(open_crops(path).file.attrs["census"])


class CropReader:
    """Reads rows of crops from several threads at once, which h5py's global lock would serialise.

    Each crop is one uncompressed HDF5 chunk, so its rows are consecutive bytes of the file.
    """

    def __init__(self, path: Path) -> None:
        self.crops, self._path, self._thread_state = open_crops(path), path, threading.local()
        self.shape, self.nbytes = self.crops.shape, self.crops.nbytes
        if self.crops.chunks != (1, *self.shape[1:]) or self.crops.filter_ids:
            raise InputError(f"{path} must store each crop as one uncompressed HDF5 chunk.")
        self._byte_offsets: dict[int, int] = {}
        self.crops.id.chunk_iter(
            lambda chunk: self._byte_offsets.update({chunk.chunk_offset[0]: chunk.byte_offset})
        )

    def read_rows(self, index: int, first_row: int, row_count: int) -> np.ndarray:
        """Return `crops[index, first_row : first_row + row_count]`."""
        if not hasattr(self._thread_state, "file"):
            self._thread_state.file = self._path.open("rb")
        file, rows = self._thread_state.file, np.empty((row_count, *self.shape[2:]), np.uint8)
        file.seek(self._byte_offsets[index] + first_row * rows.strides[0])
        if file.readinto(rows) != rows.nbytes:
            raise InputError(f"{self._path} is truncated: it ends within crop {index}.")
        return rows
