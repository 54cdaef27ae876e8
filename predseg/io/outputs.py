"""Output directories, which results share with the user's files, and their overwrite policy.

A file is replaced only if predseg wrote it from the same inputs and it has not been edited since.
A hidden manifest in each directory records the files that predseg has written there.
"""

import hashlib
import json
import shutil
import subprocess
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from predseg.errors import InputError, format_names, warn
from predseg.io.files import create_temporary_directory, ensure_writable_directory, sync_file


class ManifestEntry(NamedTuple):
    """One written version of a file."""

    name: str  # relative to the directory, with forward slashes
    sha256: str
    result: str  # shared by the files that are replaced together
    input_digest: str


class Manifest:
    """An append-only JSON Lines file of entries, shared by threads and processes.

    Old entries are kept, so a file is recognised whether or not a killed command replaced it.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / ".predseg.jsonl"
        self._thread_lock = threading.RLock()
        self._read_offset = 0
        self._entries_by_name: dict[str, set[ManifestEntry]] = defaultdict(set)
        self._names_by_result: dict[str, set[str]] = defaultdict(set)

    def find_entries(self, name: str, sha256: str | None) -> list[ManifestEntry]:
        """Return the entries for this content of `name`. An edited or unknown file has none."""
        with self._thread_lock:
            self._read_new_entries()
            return [entry for entry in self._entries_by_name[name] if entry.sha256 == sha256]

    def list_names(self, result: str) -> list[str]:
        """Return the name of every file that has ever been written as part of `result`."""
        with self._thread_lock:
            self._read_new_entries()
            return sorted(self._names_by_result[result])

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude all other writers to the directory."""
        with self._thread_lock, FileLock(self.directory / ".predseg.lock"):
            yield

    def append(self, entries: Iterable[ManifestEntry]) -> None:
        """Record those of `entries` that are new. The caller must hold the lock."""
        self._read_new_entries()
        new_entries = [entry for entry in entries if entry not in self._entries_by_name[entry.name]]
        if new_entries:
            with self._path.open("a", encoding="ascii") as file:
                if file.tell() > self._read_offset:  # an interrupted write left a partial line
                    file.write("\n")
                file.writelines(f"{json.dumps(entry._asdict())}\n" for entry in new_entries)

    def _read_new_entries(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), self._path.open("rb") as file:
            file.seek(self._read_offset)
            while (line := file.readline()).endswith(b"\n"):
                self._read_offset += len(line)
                with suppress(ValueError, TypeError):  # a partial line
                    entry = ManifestEntry(**json.loads(line))
                    if not Path(entry.name).anchor and ".." not in Path(entry.name).parts:
                        self._entries_by_name[entry.name].add(entry)
                        self._names_by_result[entry.result].add(entry.name)


class OverwriteError(InputError):
    """Writing a result would replace files that need `--overwrite`."""

    def __init__(self, paths: Collection[Path]) -> None:
        super().__init__(
            "These files were edited, or were not written by this command from the same inputs "
            f"and options: {format_names(paths)}. Move them, or add --overwrite to replace them."
        )


class OutputSet:
    """The files of one result in the directory of `manifest`, which are replaced together.

    `inputs` is a JSON value with everything that determines the result. A `Path` in it counts by
    its file's content, and is never replaced. Output sets that share one set of resolved
    `input_paths` do not replace each other's inputs either.
    """

    def __init__(
        self,
        manifest: Manifest,
        result: str,
        inputs: object,
        overwrite: bool,
        input_paths: set[Path] | None = None,
    ) -> None:
        self.manifest = manifest
        self.directory = manifest.directory
        self.result = result
        self.overwrite = overwrite
        self._input_paths = input_paths or set()
        self.input_digest = hash_inputs(inputs, self._input_paths)

    def find_conflicts(self, names: Collection[str]) -> list[Path]:
        """Return the files that writing `names` would replace or delete without permission."""
        for path in (self.directory / name for name in names):
            if path.exists() and not path.is_file():
                raise InputError(f"Cannot write to {path}: it is not a regular file.")
            if path.is_file() and path.resolve() in self._input_paths:
                raise InputError(f"{path} is an input and would be replaced. Choose another --out.")
        if self.overwrite:
            return []
        paths = [self.directory / name for name in names if not self._is_replaceable(name)]
        return paths + [self.directory / name for name in self._list_stale_names(names)]

    def validate(self, names: Collection[str]) -> None:
        """Raise an `InputError` unless `names` can be written. Call this before the computation."""
        if conflicts := self.find_conflicts(names):
            raise OverwriteError(conflicts)
        for directory in {(self.directory / name).parent for name in names}:
            ensure_writable_directory(directory)

    @contextmanager
    def stage(self) -> Iterator[Path]:
        """Yield an empty directory, whose files are committed if the block succeeds."""
        with create_temporary_directory(self.directory) as staging_directory:
            yield staging_directory
            self._commit(staging_directory)

    def _commit(self, staging_directory: Path) -> None:
        digests = {}
        for name, path in list_files(staging_directory).items():
            sync_file(path)
            digests[name] = hash_file(path) or ""
        with self.manifest.lock():
            changed_names = [
                name for name in digests if hash_file(self.directory / name) != digests[name]
            ]
            stale_names = self._list_stale_names(digests)
            # Check again, as the directory may have changed during the computation.
            unchanged_paths = {self.directory / name for name in digests.keys() - changed_names}
            conflicts = [
                path for path in self.find_conflicts(digests) if path not in unchanged_paths
            ]
            if conflicts:
                raise OverwriteError(conflicts)
            self.manifest.append(
                ManifestEntry(name, digest, self.result, self.input_digest)
                for name, digest in digests.items()
            )
            self.delete(stale_names)
            for name in changed_names:
                (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / name).replace(self.directory / name)

    def delete(self, names: Iterable[str]) -> None:
        """Delete the files `names`, and the subdirectories that this leaves empty."""
        for name in names:
            (self.directory / name).unlink(missing_ok=True)
            with suppress(OSError):
                for subdirectory in Path(name).parents[:-1]:
                    (self.directory / subdirectory).rmdir()

    def find_entries(self, name: str) -> list[ManifestEntry]:
        """Return the manifest's entries for the current content of the file `name`."""
        return self.manifest.find_entries(name, hash_file(self.directory / name))

    def _is_replaceable(self, name: str) -> bool:
        if not (self.directory / name).exists(follow_symlinks=False):
            return True
        return any(entry.input_digest == self.input_digest for entry in self.find_entries(name))

    def _list_stale_names(self, new_names: Collection[str]) -> list[str]:
        """Return the result's unedited files from other inputs, except for `new_names`."""
        return [
            name
            for name in self.manifest.list_names(self.result)
            if name not in new_names
            and any(entry.result == self.result for entry in self.find_entries(name))
            and not self._is_replaceable(name)
            and (self.directory / name).resolve() not in self._input_paths
        ]


class ReportOutputs(OutputSet):
    """The tables and figures of one part of a report. Any run may replace the unedited ones.

    A clone has no manifest, so a file that equals its version in Git's HEAD is replaceable too.
    """

    def __init__(self, results_directory: Path, part: str, overwrite: bool) -> None:
        super().__init__(Manifest(results_directory), f"report {part}", None, overwrite)

    def find_edited_files(self, files: Mapping[str, Path]) -> list[Path]:
        """Return the paths at which copying `files` to their relative names would lose an edit."""
        return self.find_conflicts(self._list_changed_names(files))

    def copy_files(self, files: Mapping[str, Path]) -> None:
        """Copy `files` to their relative names, except where the content is already equal."""
        unrecorded_names = [
            name
            for name in self._list_changed_names(files)
            if name in self.committed_names and not self.find_entries(name)
        ]
        with self.stage() as staging_directory:
            for name, path in files.items():
                (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, staging_directory / name)
        if unrecorded_names:
            warn(
                f"Replaced files in {self.directory} whose previous content is in Git's HEAD: "
                f"{format_names(unrecorded_names)}"
            )

    @cached_property
    def tracked_names(self) -> set[str]:
        """The relative names of the directory's files in Git's HEAD."""
        return self._list_git_paths("ls-tree", "-r", "--name-only", "-z", "HEAD") or set()

    @cached_property
    def committed_names(self) -> set[str]:
        """The subset of `tracked_names` whose content equals that in HEAD."""
        modified = self._list_git_paths(
            "diff", "--relative", "--no-renames", "--name-only", "-z", "HEAD"
        )
        return set() if modified is None else self.tracked_names - modified

    def _is_replaceable(self, name: str) -> bool:
        return super()._is_replaceable(name) or name in self.committed_names

    def _list_changed_names(self, files: Mapping[str, Path]) -> list[str]:
        return [
            name
            for name, path in files.items()
            if hash_file(path) != hash_file(self.directory / name)
        ]

    def _list_git_paths(self, *arguments: str) -> set[str] | None:
        """Return the paths that Git prints for `arguments`, or None without Git or a repository."""
        command = ["git", "--no-optional-locks", "-C", str(self.directory), *arguments]
        try:
            process = subprocess.run(command, capture_output=True, check=True)
        except OSError, subprocess.CalledProcessError:
            return None
        return set(process.stdout.decode(errors="surrogateescape").split("\0")[:-1])


def hash_file(path: Path) -> str | None:
    """Return the SHA-256 of `path`, or None if it is not a readable regular file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def hash_inputs(inputs: object, input_paths: set[Path]) -> str:
    """Return the SHA-256 of `inputs` (see `OutputSet`), and add its files to `input_paths`."""

    def hash_path(path: Path) -> str | None:
        input_paths.add(path.resolve())
        return hash_file(path)

    return hashlib.sha256(json.dumps(inputs, default=hash_path).encode()).hexdigest()


def list_files(directory: Path) -> dict[str, Path]:
    """Return the files below `directory` by their relative names."""
    paths = filter(Path.is_file, sorted(directory.rglob("*")))
    return {path.relative_to(directory).as_posix(): path for path in paths}
