"""Locating a run's training images and benchmark: in PREDSEG_DATA, in exports, or as downloads."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from predseg.config import Preset
from predseg.data.archives import ARCHIVES, BSDS500_SPLIT_SIZES
from predseg.data.image_sources import get_sample_directory, list_image_names
from predseg.detectors.params import PretrainedModelParams
from predseg.errors import InputError, PredsegError
from workflow.lib.cache.code_hash import hash_json
from workflow.lib.cache.data_hash import hash_data
from workflow.lib.paths import JOBS_DIRECTORY, resolve_in_workspace
from workflow.lib.plan.jobs import DataInput, Job, JobRegistry

_PAPER_IMAGE_COUNTS = range(123_000, 124_000)  # copies of unlabeled2017 differ by a few files
_BSDS500_DIRECTORIES = {"images": "images", "truth": "groundTruth"}


class DataSource(NamedTuple):
    """The training images or the benchmark. The fields are serialised by name in `exports/`.

    Attributes:
        parts: `photographs`; or `images/<split>`, `truth/<split>` and optionally `gpb/test`.
        origin: A description for messages.
        counts: The image counts of custom data, and None for other data.
        root: The directory of custom data, if it is available on this machine.
    """

    parts: dict[str, DataInput]
    origin: str
    counts: dict[str, int] | None = None
    root: str | None = None

    def serialise_without_paths(self) -> dict[str, Any]:
        """Return JSON fields that give the same keys on a machine without the data.

        Each path becomes an output of the rule `missing_data`.
        """
        parts = {
            name: DataInput(part.key, f"absent/{part.key}") for name, part in self.parts.items()
        }
        return DataSource(parts, "the data recorded in exports/", self.counts)._asdict()

    @classmethod
    def deserialise(cls, fields: dict[str, Any]) -> DataSource:
        """Rebuild a source from the JSON form of `_asdict` or `serialise_without_paths`."""
        parts = {name: DataInput(*part) for name, part in fields["parts"].items()}
        if not fields["root"]:
            parts = {
                name: part._replace(path=str(JOBS_DIRECTORY / part.path))
                for name, part in parts.items()
            }
        return cls(**fields)._replace(parts=parts)


class DataCatalogue(dict[str, DataInput]):
    """The parts of all data sources. An unknown name raises an error that lists the valid ones."""

    def __missing__(self, name: str) -> DataInput:
        raise PredsegError(f"Unknown data set {name}. Valid names: {', '.join(self)}.")


def find_sources(
    preset: Preset, jobs: JobRegistry, recorded_sources: dict[str, Any]
) -> dict[str, DataSource]:
    """Return the sources `photographs` and `benchmark`, and add the jobs that fetch them to `jobs`.

    Each comes from PREDSEG_DATA if that is set, else from the serialised `recorded_sources`, and
    otherwise from its official archive.
    """
    root = get_data_directory()
    # A recorded source with a root comes from the main process, and a cluster job must use it.
    known_sources = {
        name: DataSource.deserialise(fields)
        for name, fields in recorded_sources.items()
        if fields["root"] or not root
    }
    training_images = _find_training_images(preset, jobs, root, known_sources.get("photographs"))
    benchmark = _find_benchmark(preset, jobs, root, known_sources.get("benchmark"))
    if preset.data.require_paper_data:
        _validate_paper_data(preset, training_images, benchmark)
    return {"photographs": training_images, "benchmark": benchmark}


def get_data_directory() -> Path | None:
    """Return the absolute path in PREDSEG_DATA, or None if it is not set."""
    value = os.environ.get("PREDSEG_DATA")
    return resolve_in_workspace(value).absolute() if value else None


def create_data_input(kind: str, path: Path) -> DataInput:
    """Return the external data at `path` as an input. `kind` is as for `hash_data`."""
    return DataInput(hash_data(kind, path).key, str(path), kind)


def create_directory_input(directory: Path) -> DataInput:
    """Return a `directory` that the parameters name as an input, keyed by its files."""
    path = directory.expanduser().absolute()
    if not path.is_dir():
        raise InputError(f"{path} is not a directory.")
    return create_data_input("files", path)


def plan_backbone(params: PretrainedModelParams, jobs: JobRegistry) -> DataInput:
    """Return the files of a pretrained model: the directory `params.name`, or else a download."""
    if Path(params.name).is_dir():
        return create_directory_input(Path(params.name))
    settings = {"repository": params.name, "revision": params.revision}
    job = jobs.add("backbone", "backbone", settings=settings, key=params.revision[:12])
    return job.get_data_output("files")


def _find_training_images(
    preset: Preset, jobs: JobRegistry, root: Path | None, known_source: DataSource | None
) -> DataSource:
    name = preset.data.photographs
    if name == "samples":
        samples = create_data_input("samples", get_sample_directory())
        return DataSource({"photographs": samples}, "scikit-image's sample images")
    if known_source:
        return known_source
    if root and (path := _find_coco(_validate_data_directory(root), name)):
        key, image_names = hash_data("photographs", path)
        if not image_names:
            raise InputError(f"{path} contains no images.")
        parts = {"photographs": DataInput(key, str(path), "photographs")}
        origin = f"{len(image_names)} training images in {path}"
        return DataSource(parts, origin, {"photographs": len(image_names)}, str(path))
    return DataSource(
        {"photographs": _plan_download(name, jobs)}, f"COCO {name} (official archive)"
    )


def _find_coco(root: Path, name: str) -> Path | None:
    """Return the directory or zip file in `root` that stands for the COCO split `name`, if any."""
    directory = root / "coco"
    for path in directory / name, directory / f"{name}.zip", root / "coco.zip":
        if path.exists():
            return path
    zip_paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() == ".zip")
    if zip_paths and not list_image_names(directory):
        if len(zip_paths) > 1:
            raise InputError(
                f"{directory} contains {len(zip_paths)} zip files, and none is named {name}.zip."
            )
        return zip_paths[0]
    return directory if directory.exists() else None


def _find_benchmark(
    preset: Preset, jobs: JobRegistry, root: Path | None, known_source: DataSource | None
) -> DataSource:
    if preset.data.benchmark == "scenes" and preset.scenes:
        job = jobs.add("scenes", "scenes", settings={"scenes": preset.scenes.model_dump()})
        return _get_benchmark_outputs(job, "generated scenes, not BSDS500")
    if known_source:
        return known_source
    if root and (_validate_data_directory(root) / "BSDS500").exists():
        return _hash_local_benchmark(root / "BSDS500" / "data")
    archive = _plan_download("BSDS500", jobs)
    job = jobs.add("unpack", "BSDS500", inputs={"archive": archive}, key=archive.key)
    return _get_benchmark_outputs(job, "BSDS500 (official archive)")


def _hash_local_benchmark(directory: Path) -> DataSource:
    parts, image_counts = {}, {}
    for split in BSDS500_SPLIT_SIZES:
        paths, stems = [], []
        for kind, subdirectory in _BSDS500_DIRECTORIES.items():
            path = directory / subdirectory / split
            key, file_names = hash_data(kind, path)
            parts[f"{kind}/{split}"] = DataInput(key, str(path), kind)
            paths.append(path)
            stems.append({Path(name).stem for name in file_names})
        if unpaired_stems := stems[0] ^ stems[1]:
            raise InputError(
                f"{paths[0]} and {paths[1]} must contain the same image ids, "
                f"but only one has {min(unpaired_stems)}."
            )
        image_counts[split] = len(stems[0])
    gpb_directory = directory.with_name("ucm2") / "test"
    if any(gpb_directory.glob("*.mat")):
        parts["gpb/test"] = create_data_input("truth", gpb_directory)
    return DataSource(parts, f"BSDS500 in {directory.parent}", image_counts, str(directory))


def _get_benchmark_outputs(job: Job, origin: str) -> DataSource:
    parts = {
        f"{kind}/{split}": job.get_data_output(f"{subdirectory}/{split}")
        for kind, subdirectory in _BSDS500_DIRECTORIES.items()
        for split in BSDS500_SPLIT_SIZES
    }
    return DataSource(parts, origin)


def _plan_download(name: str, jobs: JobRegistry) -> DataInput:
    """Return the archive `name`. Its key depends on its checksum or size, and not on its URL."""
    archive = ARCHIVES[name]
    key = hash_json(archive.checksum or archive.size)
    job = jobs.add("download", name, settings={"archive": archive._asdict()}, key=key)
    return job.get_data_output("archive")


def _validate_data_directory(root: Path) -> Path:
    # A mistyped path must not start a 20 GB download.
    if not root.is_dir():
        raise InputError(f"PREDSEG_DATA is {root}, which is not a directory.")
    return root


def _validate_paper_data(
    preset: Preset, training_images: DataSource, benchmark: DataSource
) -> None:
    if training_images.counts:
        is_complete = training_images.counts["photographs"] in _PAPER_IMAGE_COUNTS
    else:
        is_complete = preset.data.photographs == "unlabeled2017"
    if not is_complete or preset.crops.max_photographs:
        raise InputError(
            f"The preset {preset.name} trains on all of COCO unlabeled2017, about 123,400 images, "
            f"not on {training_images.origin} or a subset. Try the preset cpu."
        )
    split_sizes = benchmark.counts or BSDS500_SPLIT_SIZES
    if preset.data.benchmark != "BSDS500" or split_sizes != BSDS500_SPLIT_SIZES:
        raise InputError(
            f"The preset {preset.name} needs BSDS500's 200/100/200 images, not {benchmark.origin} "
            f"with {benchmark.counts}."
        )
