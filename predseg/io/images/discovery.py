"""Image file suffixes and directory traversal."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from predseg.errors import InputError


def _parse_suffixes(extensions: str) -> tuple[str, ...]:
    return tuple(f".{extension}" for extension in extensions.split())


READABLE_SUFFIXES = _parse_suffixes(
    "apng avif avifs blp bmp btf bw cur dcx dds dib flc fli ftc ftu gbr gif icb icns ico im j2c "
    "j2k jfif jp2 jpc jpe jpeg jpf jpg jpx lsm mpo msp pbm pcd pcx pfm pgm png pnm ppm psd pxr qoi "
    "ras rgb rgba sgi tf8 tga tif tiff vda vst webp xbm xpm"
)
# Unsupported formats count as images, so that such a file causes an error and is not skipped.
UNREADABLE_SUFFIXES = _parse_suffixes(
    "arw cr2 cr3 czi dcm dng emf eps exr fit fits hdr heic heif hif jxl lif nd2 nef orf pef raf "
    "rw2 srw svg wmf xcf"
)
IMAGE_SUFFIXES = READABLE_SUFFIXES + UNREADABLE_SUFFIXES


def is_visible_with_suffix(name: str, suffixes: Collection[str] = IMAGE_SUFFIXES) -> bool:
    """Return whether the file `name` ends in one of `suffixes`, in any case, and is not hidden.

    `name` may be a path with forward slashes. macOS's `._a.jpg` is an example of a hidden file.
    """
    base_name = name.rpartition("/")[2]
    return base_name.lower().endswith(tuple(suffixes)) and not base_name.startswith(".")


def walk_directory(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yield `(directory, subdirectory_names, file_names)` below `root`, like `os.walk`.

    The names are sorted and exclude hidden entries. Symbolic links are followed, except in cycles.
    """

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}") from error

    for path, subdirectory_names, file_names in os.walk(
        root, onerror=raise_input_error, followlinks=True
    ):
        directory = Path(path)
        ancestors = directory.relative_to(root).parents
        if any(directory.samefile(root / ancestor) for ancestor in ancestors):  # a link cycle
            subdirectory_names.clear()
            continue
        subdirectory_names[:] = _sort_visible_names(subdirectory_names)
        yield directory, subdirectory_names, _sort_visible_names(file_names)


def _sort_visible_names(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def list_files_by_stem(
    directory: Path, suffixes: Collection[str] = READABLE_SUFFIXES
) -> dict[str, Path]:
    """Return `{stem: path}` for the files in `directory` with `suffixes`, sorted by file name."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    paths: dict[str, Path] = {}
    for path in sorted(directory.iterdir(), key=lambda path: path.name):
        if not is_visible_with_suffix(path.name, suffixes) or path.is_dir():
            continue
        if path.stem in paths:
            raise InputError(
                f"{paths[path.stem]} and {path} have equal stems, and so refer to the same image. "
                "Remove one of them."
            )
        paths[path.stem] = path
    return paths
