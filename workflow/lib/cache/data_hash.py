"""Hashing the user's data by its file names and contents, but not its location or dates."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from predseg.data.image_sources import SAMPLE_NAMES, list_image_names, open_zip
from predseg.errors import InputError
from predseg.io.files import read_json, write_json
from predseg.io.images.discovery import is_visible_with_suffix, list_files_by_stem
from predseg.io.outputs import hash_file
from predseg.scoring.pairing import find_ground_truth_files
from workflow.lib.cache.code_hash import hash_json
from workflow.lib.paths import SCRATCH_DIRECTORY

_NON_IMAGE_SUFFIXES = ".exr", ".json", ".safetensors"  # depth maps and model files
# A newer file's hash is not cached: a second write in the same clock tick would keep its times.
_MIN_CACHED_AGE_NS = 2 * 10**9


class DataHash(NamedTuple):
    key: str
    names: list[str]  # of the hashed files, relative to their directory or zip archive


def hash_data(kind: str, path: Path) -> DataHash:
    """Hash the files that a script reads from `path`.

    If `kind` is `file`, `path` is a single file. Otherwise it is a zip archive of images, or a
    directory in which `kind` selects the files: `samples`, `photographs`, `files`, `truth` or
    `images`.
    """
    if kind == "file":
        return DataHash(hash_json(_hash_files(path, [""])), [])
    hashes = (
        _read_zip_checksums(path) if path.is_file() else _hash_files(path, _list_names(kind, path))
    )
    return DataHash(hash_json(hashes), list(hashes))


def _read_zip_checksums(path: Path) -> dict[str, tuple[int, int]]:
    with open_zip(path) as archive:
        return {
            entry.filename: (entry.CRC, entry.file_size)
            for entry in archive.infolist()
            if is_visible_with_suffix(entry.filename)
        }


def _list_names(kind: str, directory: Path) -> Iterable[str]:
    match kind:
        case "samples":
            return SAMPLE_NAMES
        case "photographs":
            return list_image_names(directory)
        case "files":  # images at any depth, and other data at the top level only
            top_level_names = sorted(path.name for path in directory.iterdir())
            other_names = [
                name
                for name in top_level_names
                if is_visible_with_suffix(name, _NON_IMAGE_SUFFIXES)
            ]
            return [*list_image_names(directory), *other_names]
        case "truth":
            return [path.name for path in find_ground_truth_files(directory).values()]
        case _:
            return [path.name for path in list_files_by_stem(directory).values()]


def _hash_files(directory: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the hash of each file. Only those whose size or times have changed are read again."""
    cache_path = SCRATCH_DIRECTORY / "hashes" / f"{hash_json(str(directory))}.json"
    old_cache = read_json(cache_path) if cache_path.exists() else {}
    hashes, new_cache = {}, {}
    for name in names:
        path = directory / name
        status = path.stat()
        signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        cached_signature, hashes[name] = old_cache.get(name, (None, None))
        if cached_signature != signature:
            if not (digest := hash_file(path)):
                raise InputError(f"{path} is not a readable file.")
            hashes[name] = digest[:32]
        if time.time_ns() - status.st_ctime_ns > _MIN_CACHED_AGE_NS:
            new_cache[name] = [signature, hashes[name]]
    if new_cache != old_cache:
        write_json(cache_path, new_cache)
    return hashes
