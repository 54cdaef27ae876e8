"""The jobs that score complete detectors: on custom benchmarks, and pretrained ones on BSDS500."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from predseg.data.params import BenchmarkParams
from predseg.detectors.bundled import PRETRAINED_SUFFIX, find_weights
from predseg.detectors.fast.granularity import has_granularity
from predseg.detectors.params import BackboneParams
from predseg.errors import InputError
from predseg.io.images.discovery import READABLE_SUFFIXES
from predseg.io.weight_header import read_header
from predseg.model.params import CLASS_KEYS, ModelParams
from predseg.scoring.pairing import pair_files
from workflow.lib.cache.code_hash import hash_json
from workflow.lib.plan.data import create_data_input, plan_backbone
from workflow.lib.plan.jobs import CodeInputs, DataInput, Job, JobOutput, JobResources
from workflow.lib.plan.paper import PaperPlan, get_inference_code

_RESOURCES = JobResources(threads=4, mem_mb=8000)


class DetectorInputs(NamedTuple):
    """What the rule `contours` needs to load a detector."""

    weights: JobOutput | DataInput
    backbone: DataInput | None = None
    custom_code: CodeInputs | None = None
    registry_entries: tuple[str, ...] = ()  # built-in code that no training job has hashed
    has_granularity: bool = False


class Benchmark(NamedTuple):
    images: DataInput
    ground_truth: DataInput
    protocol: dict[str, Any]  # arguments of `Protocol`
    granularity: float | None = None  # for the detectors that have one; None: the default

    def serialise(self) -> dict[str, Any]:
        """Return the settings and the data's hashes, which together identify the benchmark."""
        fields = self.protocol | {"images": self.images.key, "truth": self.ground_truth.key}
        return fields if self.granularity is None else fields | {"granularity": self.granularity}


def load_custom_benchmark(name: str, params: BenchmarkParams) -> Benchmark:
    """Validate and hash the entry `name` of `benchmarks` in the parameters."""
    image_directory, truth_directory = (
        Path(os.path.expandvars(path)).expanduser().absolute()
        for path in (params.images, params.truth)
    )
    try:
        image_path, truth_path = pair_files(image_directory, truth_directory, READABLE_SUFFIXES)[0]
        if image_path.samefile(truth_path):
            raise InputError(f"images and truth must differ, but both are {image_directory}.")
    except InputError as error:
        raise InputError(f"The benchmark {name}: {error}") from error
    return Benchmark(
        create_data_input("images", image_directory),
        create_data_input("truth", truth_directory),
        params.model_dump(exclude={"images", "truth", "granularity"}),
        params.granularity,
    )


def list_selected_detectors(paper: PaperPlan) -> dict[str, DetectorInputs]:
    """Return the selected grid configuration of each model."""
    return {model: get_detector_inputs(job) for model, job in paper.selection_jobs.items()}


def get_detector_inputs(job: Job) -> DetectorInputs:
    """Return the calibrated detector that `job` writes."""
    return DetectorInputs(job.get_output("weights.safetensors"), None, get_inference_code([job]))


def list_pretrained_detectors(paper: PaperPlan) -> dict[str, DetectorInputs]:
    """Return the detectors in the parameter `compare`, by the name of their row in Table 1."""
    detectors = {}
    for path in map(find_weights, paper.preset.compare):
        name = path.stem + PRETRAINED_SUFFIX
        if name in detectors:
            raise InputError(f"compare has two models named {path.stem}. Rename one of the files.")
        detectors[name] = _inspect_pretrained_weights(paper, path)
    return detectors


def hash_custom_models(paper: PaperPlan) -> dict[str, str]:
    """Return a hash for each custom class of the grid, and for each pretrained detector."""
    hashes = {
        component_id: code.key
        for config in paper.grid.values()
        for component_id, code in paper.custom_code.get_inputs(
            config, paper.preset.train[config.network]
        ).items()
    }
    for name, detector in list_pretrained_detectors(paper).items():
        inputs = detector.weights, detector.backbone, *(detector.custom_code or {}).values()
        hashes[name] = hash_json([value.key for value in inputs if value])
    return hashes


def plan_test_scores(paper: PaperPlan, detectors: Mapping[str, DetectorInputs]) -> list[Job]:
    """Return the job that scores each of `detectors` on the test split of the main benchmark."""
    benchmark = Benchmark(paper.data["images/test"], paper.data["truth/test"], {})
    return [
        _plan_score(paper, f"{name} test", detector, benchmark)
        for name, detector in detectors.items()
    ]


def plan_benchmark_scores(
    paper: PaperPlan, benchmarks: Mapping[str, Benchmark], detectors: Mapping[str, DetectorInputs]
) -> tuple[list[dict[str, Any]], list[Job]]:
    """Return a row of `benchmarks.json` and a scoring job for each benchmark and detector."""
    rows, score_jobs = [], []
    for name, benchmark in benchmarks.items():
        for model, detector in detectors.items():
            rows.append({"benchmark": name, "setting": benchmark.serialise(), "model": model})
            score_jobs.append(_plan_score(paper, f"{model} {name}", detector, benchmark))
    return rows, score_jobs


def _plan_score(paper: PaperPlan, name: str, detector: DetectorInputs, benchmark: Benchmark) -> Job:
    """Plan the equivalent of `predseg contours` and `predseg score`."""
    name = "".join(character if character.isalnum() else "-" for character in name).strip("-")
    contours_job = paper.jobs.add(
        "contours",
        name,
        inputs={
            "weights": detector.weights,
            "backbone": detector.backbone,
            "custom_code": detector.custom_code or {},
            "images": benchmark.images,
        },
        settings={"granularity": benchmark.granularity if detector.has_granularity else None},
        resources=_RESOURCES._replace(device=paper.preset.contour_device),
        registry_entries=detector.registry_entries,
    )
    return paper.jobs.add(
        "score",
        name,
        inputs={
            "contours": contours_job.get_output("contours.h5"),
            "calibration": None,
            "ground_truth": benchmark.ground_truth,
        },
        settings={"protocol": {"thresholds": paper.preset.score.thresholds} | benchmark.protocol},
        resources=_RESOURCES,
    )


def _inspect_pretrained_weights(paper: PaperPlan, path: Path) -> DetectorInputs:
    """Return the weight file `path` with the backbone or code that its header requires."""
    header, weights = read_header(path), create_data_input("file", path)
    if header.get("kind") != "fast" and "calibration" not in header.get("notes", {}):
        raise InputError(f"compare names {path}, which is not a calibrated contour detector.")
    if header["kind"] == "best" and header["notes"]["best"]["backbone"]:
        backbone = plan_backbone(BackboneParams(**header["notes"]["backbone"]), paper.jobs)
        return DetectorInputs(weights, backbone, has_granularity=has_granularity(header))
    if header["kind"] != "weights":
        return DetectorInputs(weights, has_granularity=has_granularity(header))
    # Inference needs no loss, so a built-in one stands in for the file's during validation.
    params = ModelParams(**header["model"] | {"loss": "factor", "loss_args": {}})
    for component, key in CLASS_KEYS.items():
        name = params.get_name(component)
        if key in header and name not in paper.preset.get_custom_classes(component):
            raise InputError(f"compare names {path}, so `{component}s` needs an entry for {name}.")
    code = paper.custom_code.get_inputs(params, paper.preset.train[params.network])
    return DetectorInputs(weights, None, code, (params.network, params.factor))
