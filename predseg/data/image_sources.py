"""Sources of training images: a directory tree, a zip file, or scikit-image's sample images."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from predseg.errors import InputError, wrap_read_errors
from predseg.io.images.discovery import is_visible_with_suffix, walk_directory

SAMPLE_NAMES = (  # in `get_sample_directory()`
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "motorcycle_left.png",
    "motorcycle_right.png",
    "rocket.jpg",
)


def list_image_names(source: Path) -> list[str]:
    """Return the relative paths of the images in the directory or zip file `source`.

    They have forward slashes and are sorted lexicographically. A missing `source` has no images.
    """
    if source.is_file():
        with open_zip(source) as archive:
            return sorted(filter(is_visible_with_suffix, archive.namelist()))
    names = []
    for directory, _, file_names in walk_directory(source) if source.exists() else []:
        prefix = "".join(f"{part}/" for part in directory.relative_to(source).parts)
        names += [prefix + name for name in file_names if is_visible_with_suffix(name)]
    return sorted(names)


@contextmanager
def open_image_source(source: Path) -> Iterator[Callable[[str], bytes]]:
    """Yield a thread-safe function that returns the content of a named file in `source`."""
    if not source.is_file():
        yield lambda name: (source / name).read_bytes()
        return

    def read_entry(name: str) -> bytes:
        with wrap_read_errors(name, f"an entry of {source}"):
            return archive.read(name)

    with open_zip(source) as archive:
        yield read_entry


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open `path` for reading, and raise `InputError` if it is not a valid zip file."""
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is not a complete zip file: {error}") from error


def get_sample_directory() -> Path:
    """Return the directory of the sample images that are installed with scikit-image."""
    spec = find_spec("skimage")  # an import would slow down workflow planning
    assert spec and spec.origin
    return Path(spec.origin).parent / "data"
