"""Batch processing of image files: finding inputs, naming outputs, and processing every page.

An output prefix is the path to which a command appends its suffixes: `maps/a` for `maps/a.png` and
`maps/a.overlay.jpg`.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np

from predseg.errors import InputError, PredsegError, format_names, warn
from predseg.io.files import ensure_writable_directory
from predseg.io.images.decode import convert_to_rgb, open_pages
from predseg.io.images.discovery import UNREADABLE_SUFFIXES, is_visible_with_suffix, walk_directory
from predseg.io.images.encode import has_output_signature
from predseg.io.outputs import Manifest, OutputSet, OverwriteError, hash_inputs
from predseg.runtime import thread_map, track_progress

# Writes the outputs for an [H, W, 3] uint8 image and an output prefix.
PageProcessor = Callable[[np.ndarray, Path], None]

_PAGE_SUFFIX = re.compile(r"\.page\d+$")
_SYSTEM_FILE_NAMES = "thumbs.db", "desktop.ini"

# Processing takes up to 75 bytes per pixel, so larger images are processed one at a time.
_MAX_CONCURRENT_IMAGE_PIXELS = 30_000_000
_large_image_lock = threading.Lock()


def find_images(inputs: Iterable[Path], recursive: bool = False) -> dict[Path, Path]:
    """Return `{image path: subdirectory}` for the files and directories in `inputs`.

    The subdirectory is relative to the searched directory. An image given twice is listed once.
    """
    images_by_absolute_path: dict[Path, tuple[Path, Path]] = {}
    for path in inputs:
        images = _search_directory(path, recursive) if path.is_dir() else {path: Path()}
        if not images:
            raise InputError(f"The directory {path} contains no images.")
        for image, subdirectory in images.items():
            images_by_absolute_path[image.parent.resolve() / image.name] = image, subdirectory
    return dict(images_by_absolute_path.values())


def _search_directory(root: Path, recursive: bool) -> dict[Path, Path]:
    """Return `{image path: subdirectory}` for `root`, and warn about everything that is skipped."""
    images, output_names, other_paths = {}, [], []
    for directory, subdirectory_names, file_names in walk_directory(root):
        for name in file_names:
            if name.lower() in _SYSTEM_FILE_NAMES:
                continue
            path = directory / name
            if _is_predseg_output(path):
                output_names.append(name)
            elif is_visible_with_suffix(name):
                images[path] = directory.relative_to(root)
            else:
                other_paths.append(path.relative_to(root))
        if subdirectory_names and not recursive:
            skipped = format_names(subdirectory_names)
            warn(f"Skipped subdirectories of {root}, which need --recursive: {skipped}")
            subdirectory_names.clear()
    if output_names:
        warn(f"Skipped files in {root} that predseg wrote: {format_names(output_names)}")
    if other_paths:
        warn(f"Skipped files in {root} without an image suffix: {format_names(other_paths)}")
    return images


def _is_predseg_output(path: Path) -> bool:
    with suppress(OSError):  # `run_batch` reports an unreadable image
        return path.is_file() and has_output_signature(path)
    return False


def assign_output_prefixes(
    images: dict[Path, Path], output_directory: Path, suffixes: Iterable[str]
) -> dict[Path, Path]:
    """Return `{image path: output prefix}` for the result `images` of `find_images`.

    The prefix is `output_directory/<subdirectory>/<stem>`, with the whole file name instead of an
    ambiguous stem. Raise `InputError` if two outputs with `suffixes` would still have one path.
    """
    readable_images = [
        image for image in images if not is_visible_with_suffix(image.name, UNREADABLE_SUFFIXES)
    ]
    stem_counts = Counter(
        _fold_case(output_directory / images[image] / image.stem) for image in readable_images
    )
    prefixes = {}
    for image, subdirectory in images.items():
        stem = _fold_case(output_directory / subdirectory / image.stem)
        collides_with_page = _PAGE_SUFFIX.search(stem) and _PAGE_SUFFIX.sub("", stem) in stem_counts
        name = image.name if stem_counts[stem] > 1 or collides_with_page else image.stem
        prefixes[image] = output_directory / subdirectory / name

    images_by_output: dict[str, Path] = {}
    for suffix in suffixes:
        for image in readable_images:
            output_path = Path(f"{prefixes[image]}{suffix}")
            if (key := _fold_case(output_path)) in images_by_output:
                raise InputError(
                    f"{images_by_output[key]} and {image} would both write {output_path}. Use a "
                    "separate --out for each, or pass their parent directory with --recursive."
                )
            images_by_output[key] = image
    return prefixes


def _fold_case(path: Path) -> str:
    """Return a key that compares as paths do on the file systems of macOS and Windows."""
    return str(path).casefold()


def _list_page_prefixes(prefix: Path, page_count: int) -> list[Path]:
    """Return each page's output prefix, numbered from 1 and zero-padded so that the names sort."""
    if page_count == 1:
        return [prefix]
    digit_count = len(str(page_count))
    return [Path(f"{prefix}.page{index + 1:0{digit_count}}") for index in range(page_count)]


def plan_outputs(
    prefixes: Mapping[Path, Path],
    suffixes: Sequence[str],
    settings: object,
    overwrite: bool,
    thread_count: int,
) -> dict[Path, OutputSet]:
    """Return the output set of each image in `prefixes`, or raise `InputError` for a conflict.

    `settings` identifies the model and the options. The first of `suffixes` identifies the command.
    """
    directories = {prefix.parent for prefix in prefixes.values()}
    manifests = {directory: Manifest(directory) for directory in directories}
    input_paths = {path.resolve() for path in prefixes}
    settings_digest = hash_inputs(settings, input_paths)

    def plan_image(path: Path) -> tuple[OutputSet, list[Path]]:
        prefix = prefixes[path]
        result, inputs = prefix.name + suffixes[0], [path, settings_digest]
        outputs = OutputSet(manifests[prefix.parent], result, inputs, overwrite, input_paths)
        page_prefixes = _list_page_prefixes(prefix, _count_pages(path))
        names = [page_prefix.name + suffix for page_prefix in page_prefixes for suffix in suffixes]
        return outputs, outputs.find_conflicts(names) if names else []

    results = thread_map(plan_image, prefixes, thread_count)
    plans = dict(zip(prefixes, track_progress(results, "Checking", len(prefixes)), strict=True))
    if conflicts := [path for _, paths in plans.values() for path in paths]:
        raise OverwriteError(conflicts)
    for directory in directories:
        ensure_writable_directory(directory)
    return {path: outputs for path, (outputs, _) in plans.items()}


def _count_pages(path: Path) -> int:
    """Return the page count of `path`, or 0 if it is unreadable, which `run_batch` reports."""
    try:
        with open_pages(path) as page_readers:
            return len(page_readers)
    except PredsegError:
        return 0


def run_batch(
    process_page: PageProcessor,
    prefixes: Mapping[Path, Path],
    outputs: Mapping[Path, OutputSet],
    thread_count: int,
) -> list[str]:
    """Call `process_page` for every page of each image, and return a message per failed file."""

    def try_file(path: Path) -> str | None:
        try:
            with outputs[path].stage() as staging_directory:
                prefix = staging_directory / prefixes[path].name
                _process_file(process_page, path, prefix, max(thread_count // len(prefixes), 1))
        except Exception as error:  # one file must not abort the batch
            message = str(error) if isinstance(error, PredsegError | OSError) else repr(error)
            return message if str(path) in message else f"{path}: {message}"
        return None

    messages = thread_map(try_file, prefixes, thread_count)
    return list(filter(None, track_progress(messages, "Images", len(prefixes))))


def _process_file(process_page: PageProcessor, path: Path, prefix: Path, thread_count: int) -> None:
    """Decode the pages of `path` sequentially, and process them in `thread_count` threads."""

    def run_task(task: tuple[np.ndarray, Path]) -> None:
        image, page_prefix = task
        is_large = image[..., 0].size > _MAX_CONCURRENT_IMAGE_PIXELS
        with _large_image_lock if is_large else nullcontext():
            process_page(image, page_prefix)

    with open_pages(path) as page_readers:
        page_prefixes = _list_page_prefixes(prefix, len(page_readers))
        tasks = (
            (convert_to_rgb(read_page(), str(path)), page_prefix)
            for read_page, page_prefix in zip(page_readers, page_prefixes, strict=True)
        )
        for _ in thread_map(run_task, tasks, thread_count):
            pass
