"""The plan of one preset. Each target's jobs are planned only when a rule requests them."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from predseg.config import Preset, load_preset
from predseg.errors import InputError, warn
from workflow.lib.cache.code_hash import ROOT
from workflow.lib.exports import read_exported_sources
from workflow.lib.paths import JOBS_DIRECTORY
from workflow.lib.plan.benchmarks import Benchmark, hash_custom_models, load_custom_benchmark
from workflow.lib.plan.collection import plan_paper_collection
from workflow.lib.plan.extensions import ExtensionsPlan
from workflow.lib.plan.jobs import Job, JobOutput, list_outputs
from workflow.lib.plan.ownership import MISSING_LABELS_WARNING, OwnershipPlan
from workflow.lib.plan.paper import PaperPlan
from workflow.lib.plan.studies import STUDIES, plan_literal_grid, plan_study
from workflow.lib.plan.sweeps import plan_sweep
from workflow.lib.plan.targets import TARGETS

_SNAPSHOT_VARIABLE = "PREDSEG_PLAN"
_WORKFLOW_OPTIONS = "member", "confirm"  # the keys of Snakemake's config that are not parameters
# The inputs of the rule `collect` that DVC's stage `score` tracks, besides the selection's.
_SCORE_STAGE_INPUTS = (
    "selected_weights",
    "test_counts",
    "proximity_counts",
    "pretrained_counts",
    "benchmark_counts",
)


class Plan:
    """The jobs of the preset that Snakemake's `config` and `params.yaml` select."""

    def __init__(self, config: Mapping[str, Any], is_main_process: bool = True) -> None:
        if not is_main_process and _SNAPSHOT_VARIABLE in os.environ:
            preset_fields, sources, code_state = json.loads(os.environ[_SNAPSHOT_VARIABLE])
            self.preset = Preset.model_validate(preset_fields)
        else:
            overrides = {name: config[name] for name in config if name not in _WORKFLOW_OPTIONS}
            on_cluster = "PREDSEG_ON_CLUSTER" in os.environ
            self.preset = load_preset(_find_params_file(), overrides, on_cluster)
            sources, code_state = read_exported_sources(self.preset.name), None
        self.paper = PaperPlan(self.preset, sources, code_state)
        self.jobs = self.paper.jobs
        self.plan_report = cache(self._plan_report)

    def __str__(self) -> str:
        preset, sources = self.preset, self.paper.sources
        lines = [
            f"Preset: {preset.name} ({len(self.paper.grid)}{' literal' * preset.literal} models)",
            f"Data:   {sources['photographs'].origin}; {sources['benchmark'].origin}",
            f"Device: {preset.device} for training, {preset.contour_device} for contours",
        ]
        for axis, names in preset.list_unused_classes().items():
            lines.append(f"Not in grid.{axis}, so only a study can train them: {', '.join(names)}")
        return "\n".join(lines)

    @property
    def report_targets(self) -> list[str]:
        """The arguments of `plan_report` that this preset supports."""
        optional = (name for name in ("extensions", "ownership") if getattr(self.preset, name))
        return ["paper", "studies", "literal", *self.preset.studies.sweeps, *optional]

    @cached_property
    def custom_benchmarks(self) -> dict[str, Benchmark]:
        benchmarks = self.preset.benchmarks
        return {name: load_custom_benchmark(name, params) for name, params in benchmarks.items()}

    def save_snapshot(self) -> None:
        """Store the parameters and data hashes in the environment, which cluster jobs inherit.

        A cluster job parses the Snakefile again, possibly after `params.yaml` has been edited.
        """
        sources = {
            name: source._asdict() if source.root else source.serialise_without_paths()
            for name, source in self.paper.sources.items()
            if source.counts
        }
        snapshot = [self.preset.model_dump(), sources, self.paper.custom_code.state]
        os.environ[_SNAPSHOT_VARIABLE] = json.dumps(snapshot)

    def find_job(self, key: str) -> Job:
        """Return the job with `key`, planning one target after another until it exists."""
        if key not in self.jobs:
            for target in [*self.report_targets, *TARGETS]:
                with suppress(InputError):  # another target's missing data does not affect this job
                    (self.plan_target if target in TARGETS else self.plan_report)(target)
                if key in self.jobs:
                    break
        return self.jobs[key]

    def plan_target(self, name: str) -> list[JobOutput]:
        """Plan the entry `name` of `TARGETS`, and return the outputs to build."""
        return TARGETS[name](self.paper)

    def plan_model(self, label: str | None) -> JobOutput:
        """Plan the grid, and return the weights of its configuration `label`."""
        training_jobs = self.paper.training_jobs
        if label not in training_jobs:
            raise InputError(f"Add --config member=NAME, one of: {', '.join(training_jobs)}")
        return training_jobs[label].get_output("weights.safetensors")

    def plan_train_stage(self) -> list[JobOutput]:
        """Return one output of each job that DVC's stage `train` tracks."""
        return list_outputs(self.paper.training_jobs.values(), "weights.safetensors")

    def plan_score_stage(self) -> list[JobOutput]:
        """Return one output of each job that DVC's stage `score` tracks.

        These are the jobs between training and the report whose outputs are small.
        """
        score_jobs = self.paper.list_selection_score_jobs()
        calibration_jobs = [job.get_input_job("calibration") for job in score_jobs]
        outputs = list_outputs(calibration_jobs, "calibration.json")
        outputs += list_outputs(score_jobs, "counts.npz")
        collect_job = self.plan_report("paper").get_input_job("source")
        for input_name in _SCORE_STAGE_INPUTS:
            outputs += collect_job.list_job_inputs(input_name)
        return outputs

    def hash_custom_inputs(self) -> dict[str, Any]:
        """Return what DVC's stages depend on besides their files and the parameters they list."""
        benchmarks = {name: value.serialise() for name, value in self.custom_benchmarks.items()}
        inputs = {"models": hash_custom_models(self.paper), "benchmarks": benchmarks}
        if self.preset.literal:
            inputs["literal"] = self.preset.model_dump(include={"architecture", "train"})
        return inputs

    def validate_literal_study(self) -> None:
        """Raise an `InputError` if the target `literal` would train no literal model."""
        if not (self.preset.literal or plan_literal_grid(self.paper)):
            raise InputError(
                "The target literal needs the section studies.literal in params.yaml, and linear "
                "or predseg1 in grid.networks."
            )

    def list_sweeps(self, is_required: bool = False) -> list[str]:
        """Return the sweeps' arguments of `plan_report`."""
        if is_required and not self.preset.studies.sweeps:
            raise InputError(
                "There is no sweep: no entry of studies.ablations has a list of values."
            )
        return list(self.preset.studies.sweeps)

    def hash_ownership_data(self) -> dict[str, str]:
        """Return the hashes of the custom data of `ownership`, or {} if that cannot be planned.

        The paper's DVC stages must work without that data.
        """
        with suppress(InputError):
            return OwnershipPlan(self.paper).collect_job.settings["provenance"]["data"]
        return {}

    def _plan_report(self, target: str) -> Job:
        """Plan all the jobs of `target`, and return its job of the rule `report`.

        The targets `paper`, `literal` and `studies` write the same report. The first two include
        another study only if it has finished, and all three the extensions if those have.
        """
        extensions = None
        if target == "extensions":
            collect_job = ExtensionsPlan(self.paper, self.custom_benchmarks).collect_job
        elif target == "ownership":
            ownership = OwnershipPlan(self.paper)
            if ownership.is_missing_labels:
                warn(MISSING_LABELS_WARNING)
            collect_job = ownership.collect_job
        elif target.startswith("sweep"):
            collect_job = plan_sweep(self.paper, target)
        else:
            studies = [
                name for name in STUDIES if target in ("studies", name) or self._has_finished(name)
            ]
            collect_job = plan_paper_collection(self.paper, studies, self.custom_benchmarks)
            extensions = self._find_finished_extensions()
        return self.jobs.add(
            "report",
            collect_job.name,
            inputs={"source": collect_job.get_output("source"), "extensions": extensions},
            settings={"part": collect_job.name},
        )

    def _has_finished(self, study: str) -> bool:
        # The rows are planned lazily, so a study that has not started costs only its first one.
        paths = (row.score_job.directory / "counts.npz" for row in plan_study(self.paper, study))
        with suppress(InputError):  # a study that cannot be planned must not stop other targets
            return JOBS_DIRECTORY.exists() and all(map(Path.exists, paths))
        return False

    def _find_finished_extensions(self) -> JobOutput | None:
        if not (self.preset.extensions and (JOBS_DIRECTORY / "collect_extensions").exists()):
            return None
        source = ExtensionsPlan(self.paper, self.custom_benchmarks).collect_job.get_output("source")
        return source if Path(source.path).exists() else None


def _find_params_file() -> Path:
    """Return the working directory's `params.yaml`, or the checkout's if `--directory` has none."""
    path = Path("params.yaml")
    return path if path.exists() else ROOT / path
