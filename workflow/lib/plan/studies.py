"""The jobs of the studies, whose results extend the paper's report. `sweeps.py` has the sweeps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from predseg.config import derive_literal_preset
from predseg.config_model import ConfigOverride
from predseg.config_studies import Ablation, NetworkConfig
from predseg.model.catalogue import BUILT_IN_NAMES
from predseg.model.params import GridParams, ModelParams
from predseg.scoring.published import GPB
from workflow.lib.plan.benchmarks import get_detector_inputs, plan_test_scores
from workflow.lib.plan.jobs import CodeInputs, DataInput, Job, JobResources
from workflow.lib.plan.paper import ImageSubset, PaperPlan, get_inference_code

STUDIES = "baselines", "controls", "literal", "multiscale", "seeds", "neighbourhoods", "ablations"
_BASELINE_METHODS = "canny", "felzenszwalb", "mean-shift", "normalized-cuts"
_LITERAL_NETWORKS = "linear", "predseg1"  # those that have filters
_INFERENCE_SECTIONS = {"globalize", "calibrate"}  # overriding any other requires retraining
_REFERENCE_VARIANT = "as in Table 1"


class StudyRow(NamedTuple):
    model: str
    variant: str
    score_job: Job


def plan_study(paper: PaperPlan, study: str) -> Iterator[StudyRow]:
    """Plan and yield the rows of `study`, one of `STUDIES`, one at a time."""
    match study:
        case "baselines":
            yield from _plan_baselines(paper)
        case "literal":
            if literal := plan_literal_grid(paper):
                for model, score_job in literal.test_score_jobs.items():
                    yield StudyRow(model, "literal", score_job)
        case "multiscale":
            for model, job in plan_multiscale_detectors(paper).items():
                detectors = {f"{model} multiscale": get_detector_inputs(job)}
                yield StudyRow(model, "multi-scale", *plan_test_scores(paper, detectors))
        case _:
            yield from _plan_variants(paper, study)


def plan_literal_grid(paper: PaperPlan) -> PaperPlan | None:
    """Return the plan of the study `literal`, or None if the preset has no such models.

    Its grid has both built-in losses, at the default neighbourhood and noise level.
    """
    preset, defaults = paper.preset, paper.get_default_grid_values()
    networks = [network for network in _LITERAL_NETWORKS if network in preset.grid.networks]
    if preset.literal or not (preset.studies.literal and networks):
        return None
    axes = {"neighbours": [defaults.neighbours], "noise": [defaults.noise]}
    grid = GridParams.model_validate(
        axes | {"networks": networks, "losses": BUILT_IN_NAMES["loss"]}
    )
    return PaperPlan(derive_literal_preset(preset, grid), parent=paper)


def plan_multiscale_detectors(paper: PaperPlan) -> dict[str, Job]:
    """Return the job that builds the multi-scale detector of each model that has one."""
    if not (params := paper.preset.studies.multiscale):
        return {}
    return {
        model: paper.jobs.add(
            "assemble_multiscale",
            model,
            inputs={
                "weights": selection_job.get_output("weights.safetensors"),
                "images": paper.data["images/train"],
                "custom_code": get_inference_code([selection_job]),
            },
            settings={
                "multiscale": params.model_dump(exclude={"models"}),
                "calibrate": paper.preset.calibrate.model_dump(),
                "max_image_count": paper.preset.select.images,
            },
        )
        for model, selection_job in paper.selection_jobs.items()
        if model in params.models
    }


def _plan_baselines(paper: PaperPlan) -> Iterator[StudyRow]:
    def plan_baseline(method: str, images: DataInput | None, maps: DataInput | None) -> Job:
        ground_truth = paper.data["truth/test"]
        return paper.jobs.add(
            "baseline",
            method,
            inputs={"images": images, "published_maps": maps, "ground_truth": ground_truth},
            settings={"method": method},
            resources=JobResources(threads=4),
        )

    for method in _BASELINE_METHODS:
        score_job = plan_baseline(method, images=paper.data["images/test"], maps=None)
        yield StudyRow(method, "re-implementation", score_job)
    if maps := paper.data.get("gpb/test"):
        yield StudyRow(GPB, "published maps", plan_baseline(GPB, images=None, maps=maps))


def _plan_variants(paper: PaperPlan, study: str) -> Iterator[StudyRow]:
    """Plan the rows of a `study` that applies overrides to the selected configurations."""
    params = paper.preset.studies
    if study == "controls":
        images, thresholds = ImageSubset("test"), paper.preset.score.thresholds
    else:
        images, thresholds = ImageSubset("val", params.val_images), params.val_thresholds
    for variant, override in _list_variants(paper, study).items():
        for model in override.models if isinstance(override, Ablation) else paper.models:
            if model in paper.models:
                config = override.apply(paper.get_config(model))
                weights_job = _plan_variant_weights(paper, model, config)
                job = paper.plan_calibrated_score(
                    model, paper.models[model].layer, weights_job, config, images, thresholds
                )
                yield StudyRow(model, variant, job)


def _list_variants(paper: PaperPlan, study: str) -> dict[str, ConfigOverride]:
    """Return the override of each variant in `study`, by the variant's name."""

    def create_override(**sections: Any) -> ConfigOverride:
        return ConfigOverride.model_validate(sections)

    params, reference = paper.preset.studies, {_REFERENCE_VARIANT: ConfigOverride()}
    match study:
        case "controls":
            return {"untrained": create_override(train={"steps": 0, "whiten": False})}
        case "seeds":
            return reference | {
                f"seed {seed}": create_override(train={"seed": seed}) for seed in params.seeds
            }
        case "neighbourhoods":
            return reference | {
                f"{count} neighbours": create_override(member={"neighbours": count})
                for count in params.neighbours
            }
    ablations = {name: value for name, value in params.ablations.items() if not value.axes}
    # A model that no ablation names needs no reference row, and so no training.
    named_models = {model for ablation in ablations.values() for model in ablation.models}
    models = [model for model in paper.models if model in named_models]
    return {_REFERENCE_VARIANT: Ablation(models=models), **ablations}


def _plan_variant_weights(paper: PaperPlan, model: str, config: NetworkConfig) -> Job:
    """Return the job with the selected configuration of `model`, retrained if `config` differs."""
    selection_job, network = paper.selection_jobs[model], paper.models[model].network
    training_sections = config.model_dump(exclude=_INFERENCE_SECTIONS)
    if training_sections == paper.get_config(model).model_dump(exclude=_INFERENCE_SECTIONS):
        return selection_job
    model_fields = paper.preset.resolve_model_fields(network, config)
    # The selection has not run yet, so the job needs the code of every candidate.
    custom_code: CodeInputs = {}
    registry_entries = set()
    for label in paper.selection_score_jobs[model]:
        candidate = ModelParams(**paper.grid[label].model_dump() | model_fields)
        custom_code |= paper.custom_code.get_inputs(candidate, config.train)
        registry_entries |= {network, candidate.factor, candidate.loss}
    return paper.jobs.add(
        "train",
        model,
        inputs={
            "crops": paper.crops_job.get_output("crops.h5"),
            "base_weights": selection_job.get_output("weights.safetensors"),
            "custom_code": custom_code,
        },
        settings={"model": model_fields, "train": config.train.model_dump()},
        resources=paper.get_training_resources(paper.preset.resources[network]),
        registry_entries=sorted(registry_entries),
    )
