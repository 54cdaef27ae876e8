"""The jobs of border ownership.

For each scene data set, a TcNet is trained and scored. For natural images, the model `best` is
trained on Berkeley's figure-ground labels and then distilled into the default model.
"""

from pathlib import Path

from predseg.detectors.bundled import find_weights
from predseg.errors import InputError
from predseg.ownership.datasets.catalogue import DATASETS
from predseg.ownership.params import DatasetName, NaturalImageParams
from workflow.lib.plan.data import (
    create_data_input,
    create_directory_input,
    get_data_directory,
    plan_backbone,
)
from workflow.lib.plan.jobs import DataInput, Input, Job, JobOutput, JobResources, list_outputs
from workflow.lib.plan.paper import PaperPlan

_FIGURE_GROUND = "figure-ground"
MISSING_LABELS_WARNING = (
    f"The data set {_FIGURE_GROUND} is skipped. It needs BSDS500 and PREDSEG_DATA/{_FIGURE_GROUND}."
)


class OwnershipPlan:
    """The jobs of the target `ownership`, which end in `collect_job`."""

    def __init__(self, paper: PaperPlan) -> None:
        if not (params := paper.preset.ownership):
            raise InputError(f"The preset {paper.preset.name} has no section `ownership`.")
        self.jobs, self.params = paper.jobs, params
        self.resources = paper.get_training_resources(params.resources)
        self.directories = {name: self._hash_directories(name) for name in params.datasets}
        self.training_jobs = {name: self._plan_training(name) for name in params.datasets}

        self.figure_ground: _FigureGroundPlan | None = None
        self.is_missing_labels = False
        if params.photographs and _FIGURE_GROUND not in params.skip:
            if labels := _find_labels(paper):
                self.figure_ground = _FigureGroundPlan(paper, params.photographs, labels)
            else:
                self.is_missing_labels = True
        if not (self.training_jobs or self.figure_ground):
            raise InputError("Every data set of `ownership` is in ownership.skip or is missing.")
        self.collect_job = self._plan_collection()

    def _hash_directories(self, dataset: DatasetName) -> dict[str, DataInput]:
        """Return the custom directories of `dataset` by name, or {} if it is procedural."""
        if not (root := getattr(self.params.folders, dataset, None)):
            return {}
        paths = {name: Path(root, path) for name, path in DATASETS[dataset].subdirectories.items()}
        if dataset == "chairs" and self.params.folders.backgrounds:
            paths["backgrounds"] = Path(self.params.folders.backgrounds)
        return {name: create_directory_input(path) for name, path in paths.items()}

    def _plan_scenes(self, dataset: DatasetName, split: str) -> JobOutput:
        directories = self.directories.get(dataset, {})
        job = self.jobs.add(
            "ownership_scenes",
            f"{dataset}-{split}",
            inputs={"directories": list(directories.values())},
            settings={
                "dataset": dataset,
                "split": split,
                "scenes": self.params.scenes[dataset].model_dump(),
                "directory_names": list(directories),
            },
            resources=JobResources(threads=self.resources.threads, minutes=self.resources.minutes),
        )
        return job.get_output("crops.h5")

    def _plan_training(self, dataset: DatasetName) -> Job:
        return self.jobs.add(
            "ownership_train",
            dataset,
            inputs={split: self._plan_scenes(dataset, split) for split in ("train", "val")},
            settings={"dataset": dataset, "train": self.params.train[dataset].model_dump()},
            resources=self.resources,
        )

    def _plan_score(self, dataset: DatasetName) -> Job:
        weights = self.training_jobs[dataset].get_output("weights.safetensors")
        return self.jobs.add(
            "ownership_score",
            dataset,
            inputs={"weights": weights, "test": self._plan_scenes(dataset, "test")},
            settings={"threshold_count": self.params.thresholds},
            resources=self.resources,
        )

    def _plan_collection(self) -> Job:
        datasets: set[str] = set(self.directories)
        recorded_params = self.params.model_dump(
            include={"thresholds": True, "scenes": datasets, "train": datasets}
        )
        data_hashes = {
            f"{dataset}/{name}": directory.key
            for dataset, directories in self.directories.items()
            for name, directory in directories.items()
        }
        score_jobs = list(map(self._plan_score, self.training_jobs))

        models: dict[str, Job] = {}  # those that are scored on the figure-ground labels
        test_jobs, baseline_scores = [], None
        if plan := self.figure_ground:
            models |= plan.training_jobs
            if "mixed" in self.training_jobs:
                models["mixed"] = self.training_jobs["mixed"]
            scenes, threshold_count = self._plan_scenes("mixed", "test"), self.params.thresholds
            test_jobs = [plan.plan_test(job, scenes, threshold_count) for job in models.values()]
            baseline_scores = plan.plan_baselines(threshold_count)
            recorded_params["photographs"] = plan.params.model_dump(exclude={"resources"})
            data_hashes |= plan.get_data_hashes()

        return self.jobs.add(
            "collect_ownership",
            "ownership",
            inputs={
                "weights": list_outputs(self.training_jobs.values(), "weights.safetensors"),
                "scores": list_outputs(score_jobs, "scores.json"),
                "examples": list_outputs(score_jobs, "examples"),
                "figure_ground_weights": list_outputs(models.values(), "weights.safetensors"),
                "figure_ground_scores": list_outputs(test_jobs, "scores.json"),
                "figure_ground_examples": list_outputs(test_jobs, "examples"),
                "baseline_scores": baseline_scores,
            },
            settings={
                "datasets": [
                    [dataset, "files" if directories else "procedural"]
                    for dataset, directories in self.directories.items()
                ],
                "figure_ground_models": list(models),
                "provenance": {"params": recorded_params, "data": data_hashes},
            },
        )


class _FigureGroundPlan:
    """The jobs that train and score the models for natural images on `labels`, by split."""

    def __init__(
        self, paper: PaperPlan, params: NaturalImageParams, labels: dict[str, DataInput]
    ) -> None:
        extensions, ownership = paper.preset.extensions, paper.preset.ownership
        if not (extensions and ownership and "mixed" in ownership.scenes):
            raise InputError(
                f"The data set {_FIGURE_GROUND} needs extensions.backbone and "
                "ownership.scenes.mixed. Add them, or add it to ownership.skip."
            )
        self.paper, self.jobs, self.params, self.labels = paper, paper.jobs, params, labels
        self.resources = paper.get_training_resources(params.resources)
        self.backbone_params = extensions.backbone
        self.backbone = plan_backbone(extensions.backbone, paper.jobs)
        self.fast = create_data_input("file", find_weights("fast"))
        best_job = self._plan_best()
        self.training_jobs = {"best": best_job, "default": self._plan_default(best_job)}

    def get_data_hashes(self) -> dict[str, str]:
        hashes = {f"{_FIGURE_GROUND}/{split}": data.key for split, data in self.labels.items()}
        hashes["fast"] = self.fast.key
        return hashes | {
            name: self.paper.data[name].key for name in ("photographs", "images/train")
        }

    def plan_test(self, training_job: Job, scenes: JobOutput, threshold_count: int) -> Job:
        """Plan a model's scores on the test labels, the motorcycle and the synthetic `scenes`."""
        return self.jobs.add(
            "ownership_test",
            training_job.name,
            inputs={
                "weights": training_job.get_output("weights.safetensors"),
                "scenes": scenes,
                "backbone": self.backbone if training_job is self.training_jobs["best"] else None,
                **self._get_split_inputs("test"),
            },
            settings={"threshold_count": threshold_count},
            resources=self.resources,
        )

    def plan_baselines(self, threshold_count: int) -> JobOutput:
        """Return the scores of the heuristic baselines on the test labels."""
        job = self.jobs.add(
            "ownership_baselines",
            _FIGURE_GROUND,
            inputs={"fast": self.fast, **self._get_split_inputs("test")},
            settings={"threshold_count": threshold_count},
            resources=JobResources(threads=self.resources.threads),
        )
        return job.get_output("scores.json")

    def _get_split_inputs(self, split: str) -> dict[str, Input]:
        # Both splits of the labels annotate images of BSDS500's train split.
        return {"images": self.paper.data["images/train"], "labels": self.labels[split]}

    def _plan_best(self) -> Job:
        params, val_count = self.params.best, self.params.val
        inputs = {"backbone": self.backbone, "fast": self.fast, **self._get_split_inputs("train")}
        samples_job = self.jobs.add(
            "ownership_describe",
            "best",
            inputs=inputs,
            settings={
                "scales": params.scales,
                "window_size": params.size,
                "synthetic_count": params.drawn,
                "val_count": val_count,
            },
            resources=self.resources,
        )
        return self.jobs.add(
            "ownership_best",
            "best",
            inputs={"samples": samples_job.get_output("crops.h5"), **inputs},
            settings={
                "best": params.model_dump(),
                "backbone": self.backbone_params.model_dump(include={"name", "revision"}),
                "val_count": val_count,
            },
            resources=self.resources,
        )

    def _plan_default(self, teacher_job: Job) -> Job:
        params, val_count = self.params.default, self.params.val
        samples_job = self.jobs.add(
            "ownership_teach",
            "default",
            inputs={
                "teacher": teacher_job.get_output("weights.safetensors"),
                "backbone": self.backbone,
                "unlabelled_images": self.paper.plan_rescaled_images(params.rescale),
                **self._get_split_inputs("train"),
            },
            settings={
                "crop_size": params.size,
                "crops_per_unlabelled_image": params.per_photograph,
                "crops_per_labelled_image": params.per_labelled,
                "synthetic_count": params.drawn,
                "val_count": val_count,
            },
            resources=self.resources,
        )
        return self.jobs.add(
            "ownership_default",
            "default",
            inputs={
                "samples": samples_job.get_output("crops.h5"),
                "encoder": plan_backbone(params.encoder, self.jobs),
                "fast": self.fast,
                **self._get_split_inputs("train"),
            },
            settings={
                "default": params.model_dump(include={"train", "looks"}),
                "val_count": val_count,
            },
            resources=self.resources,
        )


def _find_labels(paper: PaperPlan) -> dict[str, DataInput]:
    """Return the figure-ground labels by split, or {} if they or their images are missing."""
    root = get_data_directory()
    if not (root and (root / _FIGURE_GROUND).exists() and paper.preset.data.benchmark == "BSDS500"):
        return {}
    return {
        split: create_data_input("truth", root / _FIGURE_GROUND / split)
        for split in ("train", "test")
    }
