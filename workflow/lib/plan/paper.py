"""The paper's jobs: train the grid, select on the train split, and score the selection on test.

A `label` names one grid configuration, as in `linear-n20-a0.1-factor`. A `model` names a row of
Table 1, which is a network and one of its layers, as in `predseg1-layer0`.
"""

from collections.abc import Iterable
from functools import cached_property, partial
from itertools import product
from statistics import median_low
from typing import Any, NamedTuple, cast

from predseg.config import Preset
from predseg.config_model import ConfigOverride
from predseg.config_studies import GridOverride, NetworkConfig
from predseg.data.image_sources import SAMPLE_NAMES
from predseg.data.params import RescaleParams
from predseg.detectors.params import CalibrateParams
from predseg.errors import InputError
from predseg.model.catalogue import DEFAULT_FACTOR, MODEL_CLASSES, ModelClass, get_model_classes
from predseg.model.params import ModelParams
from predseg.training.params import Resources, TrainParams
from workflow.lib.plan.custom_code import CustomCodeCatalogue
from workflow.lib.plan.data import DataCatalogue, DataSource, find_sources
from workflow.lib.plan.jobs import (
    CodeInputs,
    DataInput,
    Job,
    JobRegistry,
    JobResources,
    list_outputs,
)

# Up to this image count, single-threaded jobs in parallel are faster than multithreaded jobs.
_MAX_SINGLE_THREAD_IMAGES = 50
_WITHOUT_NMS = ConfigOverride.model_validate({"globalize": {"suppress": False}})


class ImageSubset(NamedTuple):
    """At most `max_count` images of a split of the benchmark, or all of them."""

    split: str
    max_count: int | None = None


class PaperPlan:
    """The paper's jobs, and the data and job registry that all other plans share.

    Attributes:
        jobs: Every job that has been planned so far.
        data: The data sets `photographs`, `images/<split>` and `truth/<split>`.
        grid: The grid configurations by label.
        models: The network and layer of each model.
        custom_code: The custom networks, factors and losses.

    With a `parent`, this is another grid that shares its jobs, data and custom code.
    """

    def __init__(
        self,
        preset: Preset,
        recorded_sources: dict[str, Any] | None = None,
        custom_code_state: dict[str, Any] | None = None,
        parent: PaperPlan | None = None,
    ) -> None:
        self.preset = preset
        self.jobs: JobRegistry = parent.jobs if parent else JobRegistry()
        self.sources: dict[str, DataSource] = (
            parent.sources if parent else find_sources(preset, self.jobs, recorded_sources or {})
        )
        self.custom_code: CustomCodeCatalogue = (
            parent.custom_code if parent else CustomCodeCatalogue(preset, custom_code_state)
        )
        self.data = DataCatalogue(
            self.sources["photographs"].parts | self.sources["benchmark"].parts
        )
        # None stands for all the images of the source.
        is_samples = self.data["photographs"].kind == "samples"
        self._image_names = list(SAMPLE_NAMES) if is_samples else None
        self.grid = self._expand_grid()
        self.models = self._list_models()

    @cached_property
    def crops_job(self) -> Job:
        return self.jobs.add(
            "crops",
            "crops",
            inputs={"images": self.data["photographs"]},
            settings={"crops": self.preset.crops.model_dump(), "image_names": self._image_names},
            resources=JobResources(threads=4, mem_mb=2000),
        )

    @cached_property
    def training_jobs(self) -> dict[str, Job]:
        """The job that trains each grid configuration, by label."""
        return {
            label: self.plan_training(config, self.preset.train[config.network])
            for label, config in self.grid.items()
        }

    @cached_property
    def selection_score_jobs(self) -> dict[str, dict[str, Job]]:
        """The jobs that score the grid on the train split, by model and label."""
        return {model: self._plan_selection_scores(model) for model in self.models}

    @cached_property
    def selection_jobs(self) -> dict[str, Job]:
        """The job that selects each model's best grid configuration."""
        return {model: self._plan_selection(model) for model in self.models}

    @cached_property
    def test_score_jobs(self) -> dict[str, Job]:
        """The job that scores each selected model on the test split."""
        return {model: self._plan_test(model, self.get_config(model)) for model in self.models}

    @cached_property
    def proximity_score_jobs(self) -> dict[str, Job]:
        """The test scores without NMS, under the proximity protocol. They select nothing."""
        configs = {model: _WITHOUT_NMS.apply(self.get_config(model)) for model in self.models}
        return {
            model: self._plan_test(model, config, matching="proximity")
            for model, config in configs.items()
        }

    def list_selection_score_jobs(self) -> list[Job]:
        return [job for jobs in self.selection_score_jobs.values() for job in jobs.values()]

    def get_config(self, model: str) -> NetworkConfig:
        return self.preset.get_network_config(self.models[model].network)

    def get_data_hashes(self) -> dict[str, str]:
        return {name: part.key for name, part in self.data.items()}

    def get_training_resources(self, resources: Resources) -> JobResources:
        return JobResources(self.preset.device, **resources.model_dump())

    def get_default_grid_values(self) -> GridOverride:
        """Return the grid configuration from which a study starts if it needs no selection."""
        grid = self.preset.grid
        return GridOverride(
            neighbours=max(grid.neighbours),
            noise=median_low(grid.noise),
            loss="factor" if "factor" in grid.losses else grid.losses[0],
            factor=DEFAULT_FACTOR if DEFAULT_FACTOR in grid.factors else grid.factors[0],
        )

    def plan_training(self, config: ModelParams, params: TrainParams) -> Job:
        train_params = params.model_dump()
        if config.loss != "position":
            # Only the position loss uses these, so changing them must not change this key.
            train_params |= {"negatives": 1, "repetitions": 1}
        return self.jobs.add(
            "train",
            config.label,
            inputs={
                "crops": self.crops_job.get_output("crops.h5"),
                "base_weights": None,
                "custom_code": self.custom_code.get_inputs(config, params),
            },
            settings={"model": config.model_dump(), "train": train_params},
            resources=self.get_training_resources(self.preset.resources[config.network]),
            registry_entries=[config.network, config.factor, config.loss],
        )

    def plan_rescaled_images(self, params: RescaleParams) -> DataInput:
        """Return a directory of the training images, rescaled according to `params`."""
        job = self.jobs.add(
            "rescale",
            "photographs",
            inputs={"images": self.data["photographs"]},
            settings={"rescale": params.model_dump(), "image_names": self._image_names},
            resources=JobResources(threads=4),
        )
        return job.get_data_output("images")

    def plan_contours(
        self, name: str, layer: int, weights_job: Job, images: ImageSubset, config: NetworkConfig
    ) -> Job:
        """Plan the connectivity of `layer` on `images`, and return the job that globalizes it."""
        # Many ablations share a selected model's connectivity. This prefix assigns it to the rule
        # `chosen_connectivity`, whose output is not temporary.
        prefix = "chosen-" if weights_job.rule == "select" else ""
        name = f"{prefix}{name}-{images.split}"
        resources = self._get_resources(images, self.preset.contour_device)
        connectivity_job = self.jobs.add(
            "connectivity",
            name,
            inputs={
                "weights": weights_job.get_output("weights.safetensors"),
                "images": self.data[f"images/{images.split}"],
                "custom_code": get_inference_code([weights_job]),
            },
            settings={"layer": layer, "max_image_count": images.max_count},
            resources=resources,
        )
        return self.jobs.add(
            "globalize",
            name,
            inputs={"connectivity": connectivity_job.get_output("connectivity.h5")},
            settings={"globalize": config.globalize.model_dump()},
            resources=resources,
        )

    def plan_calibrated_score(
        self,
        name: str,
        layer: int,
        weights_job: Job,
        config: NetworkConfig,
        images: ImageSubset,
        thresholds: int,
    ) -> Job:
        """Plan the scoring of a study's model on `images`, calibrated on a few train images."""
        plan_contours = partial(self.plan_contours, name, layer, weights_job)
        calibration_images = ImageSubset("train", self.preset.studies.calibration_images)
        calibration_job = self.plan_calibration(
            plan_contours(calibration_images, config), config.calibrate
        )
        contours_job = plan_contours(images, config)
        return self.plan_score(contours_job, calibration_job, images, thresholds=thresholds)

    def plan_calibration(self, contours_job: Job, params: CalibrateParams) -> Job:
        return self.jobs.add(
            "calibrate",
            contours_job.name,
            inputs={"contours": contours_job.get_output("contours.h5")},
            settings={"calibrate": params.model_dump()},
        )

    def plan_score(
        self, contours_job: Job, calibration_job: Job | None, images: ImageSubset, **protocol: Any
    ) -> Job:
        """Plan the scoring of contours. `calibration_job` is None if they are in [0, 1] already."""
        calibration = calibration_job.get_output("calibration.json") if calibration_job else None
        return self.jobs.add(
            "score",
            contours_job.name,
            inputs={
                "contours": contours_job.get_output("contours.h5"),
                "calibration": calibration,
                "ground_truth": self.data[f"truth/{images.split}"],
            },
            settings={"protocol": protocol},
            resources=self._get_resources(images, "cpu"),
        )

    def _list_models(self) -> dict[str, ModelClass]:
        """Validate the grid's custom code, and return the models of the grid's networks."""
        preset, networks = self.preset, self.preset.grid.networks
        largest = max(preset.grid.neighbours), max(preset.grid.noise)
        configs = [c for c in self.grid.values() if (c.neighbours, c.noise) == largest]
        layer_counts = self.custom_code.validate((c, preset.train[c.network]) for c in configs)
        models = {name: model for name, model in MODEL_CLASSES.items() if model.network in networks}
        for config, layer_count in zip(configs, layer_counts, strict=True):
            if layer_count and config.network in preset.networks:
                models |= get_model_classes(config.network, layer_count)
        studies = preset.studies
        named_models = {
            f"ablations.{name}": study.models for name, study in studies.ablations.items()
        }
        named_models["multiscale"] = studies.multiscale.models if studies.multiscale else []
        for name, study_models in named_models.items():
            for model in study_models:
                if model not in models and preset.get_model_class(model).network in networks:
                    raise InputError(
                        f"studies.{name} names the unknown model {model}. "
                        f"Valid names: {', '.join(models)}."
                    )
        return models

    def _expand_grid(self) -> dict[str, ModelParams]:
        preset, grid, configs = self.preset, self.preset.grid, {}
        for network, neighbours, noise, loss, factor in product(
            grid.networks, grid.neighbours, grid.noise, grid.losses, grid.factors
        ):
            member = GridOverride(neighbours=neighbours, noise=noise, loss=loss, factor=factor)
            sections = preset.get_network_config(network).model_copy(update={"member": member})
            config = ModelParams(**preset.resolve_model_fields(network, sections))
            if config.label in configs:
                raise InputError(
                    f"Two grid configurations have the name {config.label}. Rename the loss {loss} "
                    f"or the factor {factor}."
                )
            configs[config.label] = config
        return configs

    def _get_resources(self, images: ImageSubset, device: str) -> JobResources:
        is_large = images.max_count is None or images.max_count > _MAX_SINGLE_THREAD_IMAGES
        is_synthetic = self.preset.data.benchmark == "scenes"
        return JobResources(device, threads=4 if is_large and not is_synthetic else 1)

    def _plan_selection_scores(self, model: str) -> dict[str, Job]:
        network, layer = self.models[model]
        config, params = self.get_config(model), self.preset.select
        images, score_jobs = ImageSubset("train", params.images), {}
        for label, training_job in self.training_jobs.items():
            if self.grid[label].network == network:
                name = get_layer_name(label, layer)
                contours_job = self.plan_contours(name, layer, training_job, images, config)
                calibration_job = self.plan_calibration(contours_job, config.calibrate)
                score_jobs[label] = self.plan_score(
                    contours_job, calibration_job, images, thresholds=params.thresholds
                )
        return score_jobs

    def _plan_selection(self, model: str) -> Job:
        layer, score_jobs = self.models[model].layer, self.selection_score_jobs[model]
        training_jobs = [self.training_jobs[label] for label in score_jobs]
        calibration_jobs = [job.get_input_job("calibration") for job in score_jobs.values()]
        return self.jobs.add(
            "select",
            model,
            inputs={
                "weights": list_outputs(training_jobs, "weights.safetensors"),
                "calibrations": list_outputs(calibration_jobs, "calibration.json"),
                "counts": list_outputs(score_jobs.values(), "counts.npz"),
                "custom_code": get_inference_code(training_jobs),
            },
            settings={"layer": layer, "globalize": self.preset.globalize.model_dump()},
        )

    def _plan_test(self, model: str, config: NetworkConfig, **protocol: Any) -> Job:
        selection_job, images = self.selection_jobs[model], ImageSubset("test")
        layer = self.models[model].layer
        contours_job = self.plan_contours(model, layer, selection_job, images, config)
        protocol["thresholds"] = self.preset.score.thresholds
        return self.plan_score(contours_job, selection_job, images, **protocol)


def get_layer_name(label: str, layer: int) -> str:
    """Return the name of the jobs on one layer of the grid configuration `label`."""
    return f"{label}-layer{layer}"


def get_inference_code(weights_jobs: Iterable[Job]) -> CodeInputs:
    """Return the custom code that is needed to load the weights of any of `weights_jobs`."""
    inputs: CodeInputs = {}
    for job in weights_jobs:
        inputs |= cast(CodeInputs, job.inputs["custom_code"])
    return {name: value for name, value in inputs.items() if not name.startswith("loss/")}
