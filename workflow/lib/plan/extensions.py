"""The jobs of the detectors `best` and `fast`.

The spectral contours are distilled into a decoder. The fusion of those two is the teacher, which
is distilled into an assistant, and together with that into `fast`. The fusion of the spectral
contours, the decoder and `fast` is `best`. A `split` is one of the benchmark's, or `photographs`
for the rescaled training images.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from predseg.config_model import ConfigOverride
from predseg.detectors.bundled import DEFAULT_GRANULARITY
from predseg.detectors.params import CalibrateParams, FusionParams, PseudoLabelParams
from predseg.errors import InputError
from predseg.training.params import UNetParams
from workflow.lib.plan.benchmarks import Benchmark, DetectorInputs, plan_benchmark_scores
from workflow.lib.plan.data import plan_backbone
from workflow.lib.plan.jobs import DataInput, Input, Job, JobOutput, JobResources, list_outputs
from workflow.lib.plan.paper import ImageSubset, PaperPlan

_NO_OVERRIDE = ConfigOverride()
_NO_BACKBONE = ConfigOverride.model_validate({"best": {"backbone": False}})
_CPU_RESOURCES = JobResources(threads=4, minutes=240)
_CALIBRATION_IMAGE_COUNT = 200  # of the training images, for the calibration of `best`
_SPECTRAL_ROW = "spectral contours"


class _Prediction(NamedTuple):
    """The job that writes a detector's maps of one split, and the job with their calibration."""

    contours_job: Job
    calibration_job: Job


class ExtensionsPlan:
    """The jobs of the target `extensions`, which end in `collect_job`."""

    def __init__(self, paper: PaperPlan, benchmarks: Mapping[str, Benchmark]) -> None:
        if not (params := paper.preset.extensions):
            raise InputError(f"The preset {paper.preset.name} has no section `extensions`.")
        self.paper, self.jobs, self.params = paper, paper.jobs, params
        self.device_resources = _CPU_RESOURCES._replace(device=paper.preset.device)
        self.training_images = paper.plan_rescaled_images(params.rescale)
        self.distillation_splits = sorted(set(params.lessons.sources))

        self.spectral_calibration_job = paper.plan_calibration(
            self._plan_spectral("photographs"), params.calibrate
        )
        self.decoder_job = None
        if params.decoder and params.best.backbone:
            self.decoder_job = self._plan_decoder_training(params.decoder)
        self.fast_job = self._plan_fast_training()
        self.best_calibration_job = paper.plan_calibration(
            self._plan_best("photographs"), params.calibrate
        )
        self.collect_job = self._plan_collection(benchmarks)

    def _get_images(self, split: str) -> DataInput:
        if split == "photographs":
            return self.training_images
        return self.paper.data[f"images/{split}"]

    # Spectral contours

    def _plan_colour_field(self, stride: int) -> JobOutput:
        job = self.jobs.add(
            "field",
            "colour",
            inputs={"images": self.training_images},
            settings={"field": self.params.field.model_dump() | {"stride": stride}},
        )
        return job.get_output("weights.safetensors")

    def _plan_spectral(self, split: str, override: ConfigOverride = _NO_OVERRIDE) -> Job:
        config, images = override.apply(self.params.best_config), self._get_images(split)
        embeddings = None
        if config.best.backbone:
            embeddings = self.jobs.add(
                "embed",
                split,
                inputs={"backbone": plan_backbone(config.backbone, self.jobs), "images": images},
                settings={"backbone": config.backbone.model_dump(exclude={"name", "revision"})},
                resources=self.device_resources,
            ).get_output("embeddings.h5")
        field = self._plan_colour_field(config.best.stride)
        return self.jobs.add(
            "combine",
            f"spectral-{split}",
            inputs={"images": images, "field": field, "embeddings": embeddings},
            settings={"best": config.best.model_dump()},
            resources=_CPU_RESOURCES,
        )

    def _plan_feature_gradients(self, split: str) -> JobOutput:
        return self._plan_spectral(split).get_input_job("embeddings").get_output("gradients.h5")

    # Distillation

    def _plan_decoder_training(self, train_params: UNetParams) -> Job:
        """Plan the decoder, whose input is an image and the backbone's feature gradients."""
        params = self.params.lessons.decoder
        if line_art := self._plan_line_art("decoder", params.drawings):
            backbone = plan_backbone(self.params.backbone, self.jobs)
            line_art = self.jobs.add(
                "embed_drawings",
                "decoder",
                inputs={"line_art": line_art, "backbone": backbone},
                settings={"upsampling_factor": self.params.backbone.enlarge},
                resources=self.device_resources,
            ).get_output("crops.h5")
        gradients = list(map(self._plan_feature_gradients, self.distillation_splits))
        samples = self._plan_samples(
            "decoder",
            params,
            self._plan_spectral,
            self.spectral_calibration_job,
            line_art,
            gradients=gradients,
        )
        return self._plan_student("decoder", "decoder", samples, train_params, params.least_share)

    def _plan_fast_training(self) -> Job:
        """Plan `fast`, after its assistant if there is one."""
        params = self.params.lessons.fast
        # The teacher's strength at this quantile becomes a pseudo-label of 0.5.
        calibration_job = self.paper.plan_calibration(
            self._plan_teacher("photographs"), CalibrateParams(quantile=params.quantile)
        )
        plan_samples = partial(
            self._plan_samples,
            params=params,
            plan_teacher=self._plan_teacher,
            calibration_job=calibration_job,
            line_art=self._plan_line_art("fast", params.drawings),
        )
        plan_student = partial(
            self._plan_student,
            kind="fast",
            min_side_fraction=params.least_share,
            copy_paste_count=params.collages,
        )
        train_params, assistant = self.params.fast, self.params.assistant
        if not assistant:
            return plan_student("fast", samples=plan_samples("fast"), params=train_params)
        # Another seed gives the assistant other batches than `fast`.
        overrides = {"steps": assistant.steps, "seed": train_params.seed + 1}
        assistant_job = plan_student(
            "assistant",
            samples=plan_samples("assistant"),
            params=train_params.model_copy(update=overrides),
        )
        detection_jobs = [
            self._plan_detection(assistant_job, split, assistant.granularity)
            for split in self.distillation_splits
        ]
        samples = plan_samples(
            "fast",
            assistant_strength=list_outputs(detection_jobs, "strength.h5"),
            assistant_weight=assistant.weight,
        )
        return plan_student("fast", samples=samples, params=train_params, initial_job=assistant_job)

    def _plan_line_art(self, student: str, count: int) -> JobOutput | None:
        if not count:
            return None
        settings = {"size": self.params.lessons.size, "count": count}
        job = self.jobs.add("line_art", student, settings=settings, resources=_CPU_RESOURCES)
        return job.get_output("crops.h5")

    def _plan_samples(
        self,
        name: str,
        params: PseudoLabelParams,
        plan_teacher: Callable[[str], Job],
        calibration_job: Job,
        line_art: JobOutput | None,
        gradients: list[JobOutput] | None = None,
        assistant_strength: list[JobOutput] | None = None,
        assistant_weight: float = 0,
    ) -> JobOutput:
        """Return a student's samples. `plan_teacher` plans the teacher's maps of a split."""
        splits = self.distillation_splits
        job = self.jobs.add(
            "teach",
            name,
            inputs={
                "images": list(map(self._get_images, splits)),
                "teacher_strength": list_outputs(map(plan_teacher, splits), "strength.h5"),
                "assistant_strength": assistant_strength,
                "gradients": gradients,
                "calibration": calibration_job.get_output("calibration.json"),
                "line_art": line_art,
            },
            settings={
                "tile_size": self.params.lessons.size,
                "tiles_per_image": self.params.lessons.per_image,
                "assistant_weight": assistant_weight,
                "power": params.power,
            },
            resources=_CPU_RESOURCES,
        )
        return job.get_output("crops.h5")

    def _plan_student(
        self,
        name: str,
        kind: str,
        samples: JobOutput,
        params: UNetParams,
        min_side_fraction: float,
        copy_paste_count: int = 0,
        initial_job: Job | None = None,
    ) -> Job:
        """Plan a U-Net with a weight file of `kind`, which starts from that of `initial_job`."""
        initial_weights = initial_job.get_output("weights.safetensors") if initial_job else None
        return self.jobs.add(
            "distil",
            name,
            inputs={"samples": samples, "initial_weights": initial_weights},
            settings={
                "student": kind,
                "train": params.model_dump(),
                "min_side_fraction": min_side_fraction,
                "copy_paste_count": copy_paste_count,
            },
            resources=self.paper.get_training_resources(self.params.resources),
        )

    # The detectors' maps

    def _plan_teacher(self, split: str) -> Job:
        """Plan the maps from which `fast` is distilled."""
        if not self.decoder_job:
            return self._plan_spectral(split)
        return self._plan_fusion("teacher", split, self.params.teacher)

    def _plan_best(self, split: str, override: ConfigOverride = _NO_OVERRIDE) -> Job:
        if not self.decoder_job or _is_spectral_ablation(override):
            return self._plan_spectral(split, override)
        fusion_params = override.apply(self.params.best_config).mix
        return self._plan_fusion("best", split, fusion_params, override)

    def _plan_fast(self, split: str, granularity: float = DEFAULT_GRANULARITY) -> Job:
        max_image_count = _CALIBRATION_IMAGE_COUNT if split == "photographs" else None
        return self._plan_detection(self.fast_job, split, granularity, max_image_count)

    def _plan_detection(
        self, student_job: Job, split: str, granularity: float, max_image_count: int | None = None
    ) -> Job:
        weights = student_job.get_output("weights.safetensors")
        return self.jobs.add(
            "detect",
            f"{student_job.name}-{split}",
            inputs={"weights": weights, "images": self._get_images(split)},
            settings={"granularity": granularity, "max_image_count": max_image_count},
            resources=_CPU_RESOURCES,
        )

    def _plan_decoder(self, split: str) -> Job:
        assert self.decoder_job
        return self.jobs.add(
            "decode",
            split,
            inputs={
                "weights": self.decoder_job.get_output("weights.safetensors"),
                "gradients": self._plan_feature_gradients(split),
                "images": self._get_images(split),
            },
            resources=_CPU_RESOURCES,
        )

    def _plan_fusion(
        self, name: str, split: str, params: FusionParams, override: ConfigOverride = _NO_OVERRIDE
    ) -> Job:
        fast = None
        if params.fast_power:
            fast = self._plan_fast(split, params.fast_granularity).get_output("strength.h5")
        return self.jobs.add(
            "fuse",
            f"{name}-{split}",
            inputs={
                "spectral": self._plan_spectral(split, override).get_output("strength.h5"),
                "calibration": self.spectral_calibration_job.get_output("calibration.json"),
                "decoder": self._plan_decoder(split).get_output("strength.h5"),
                "fast": fast,
            },
            settings={"fusion": params.model_dump()},
            resources=_CPU_RESOURCES,
        )

    def _plan_best_weights(self) -> JobOutput:
        inputs: dict[str, Input] = {
            "field": self._plan_colour_field(self.params.best.stride),
            "calibration": self.best_calibration_job.get_output("calibration.json"),
            **dict.fromkeys(["decoder", "fast", "spectral_calibration"]),
        }
        if self.decoder_job:
            inputs |= {
                "decoder": self.decoder_job.get_output("weights.safetensors"),
                "fast": self.fast_job.get_output("weights.safetensors"),
                "spectral_calibration": self.spectral_calibration_job.get_output(
                    "calibration.json"
                ),
            }
        settings = {"config": self.params.best_config.model_dump()}
        job = self.jobs.add("assemble", "best", inputs=inputs, settings=settings)
        return job.get_output("weights.safetensors")

    # Evaluation

    def _plan_predictions(self, split: str) -> dict[str, _Prediction]:
        return {
            "best": _Prediction(self._plan_best(split), self.best_calibration_job),
            "fast": _Prediction(self._plan_fast(split), self.fast_job),
            "best-no-backbone": self._plan_variant(_NO_BACKBONE, split),
        }

    def _plan_variant(self, override: ConfigOverride, split: str) -> _Prediction:
        """Plan `best` with `override`, calibrated on the val images without their annotations."""
        val_job = self._plan_best("val", override)
        calibration_job = self.paper.plan_calibration(val_job, self.params.calibrate)
        return _Prediction(self._plan_best(split, override), calibration_job)

    def _plan_ablations(self) -> tuple[dict[str, _Prediction], dict[str, str]]:
        """Return each ablation's prediction on val, and the row that each row is compared with."""
        spectral = _Prediction(self._plan_spectral("val"), self.spectral_calibration_job)
        predictions = {_SPECTRAL_ROW: spectral}
        baselines = {_SPECTRAL_ROW: "best", "fast": "best", "best-no-backbone": _SPECTRAL_ROW}
        for name, override in self.params.ablations.items():
            baseline = _SPECTRAL_ROW if _is_spectral_ablation(override) else "best"
            predictions[f"{baseline}, {name}"] = self._plan_variant(override, "val")
            baselines[f"{baseline}, {name}"] = baseline
        return predictions, baselines

    def _plan_boundary_score(self, prediction: _Prediction, split: str) -> JobOutput:
        contours_job, calibration_job = prediction
        job = self.paper.plan_score(
            contours_job,
            # The contours of `fast` are probabilities. Only its strength needs the calibration.
            None if calibration_job is self.fast_job else calibration_job,
            ImageSubset(split),
            thresholds=self.paper.preset.score.thresholds,
        )
        return job.get_output("counts.npz")

    def _plan_region_score(self, prediction: _Prediction, split: str) -> JobOutput:
        job = self.jobs.add(
            "regions",
            prediction.contours_job.name,
            inputs={
                "strength": prediction.contours_job.get_output("strength.h5"),
                "calibration": prediction.calibration_job.get_output("calibration.json"),
                "ground_truth": self.paper.data[f"truth/{split}"],
            },
            settings={"threshold_count": self.paper.preset.score.thresholds},
            resources=_CPU_RESOURCES,
        )
        return job.get_output("regions.json")

    def _plan_collection(self, benchmarks: Mapping[str, Benchmark]) -> Job:
        paper, params = self.paper, self.params
        ablations, baselines = self._plan_ablations()
        test, val = self._plan_predictions("test"), self._plan_predictions("val") | ablations
        scores = {
            "test_counts": [self._plan_boundary_score(p, "test") for p in test.values()],
            "val_counts": [self._plan_boundary_score(p, "val") for p in val.values()],
            "test_regions": [self._plan_region_score(p, "test") for p in test.values()],
            "val_regions": [self._plan_region_score(p, "val") for p in val.values()],
        }
        backbone = plan_backbone(params.backbone, self.jobs) if params.best.backbone else None
        best = DetectorInputs(
            self._plan_best_weights(), backbone, has_granularity=bool(self.decoder_job)
        )
        fast = DetectorInputs(self.fast_job.get_output("weights.safetensors"), has_granularity=True)
        detectors = {"best": best, "fast": fast}
        benchmark_rows, benchmark_jobs = plan_benchmark_scores(paper, benchmarks, detectors)
        recorded_params = params.model_dump(exclude={"resources"})
        recorded_params["benchmark"] = paper.preset.data.benchmark
        return self.jobs.add(
            "collect_extensions",
            "extensions",
            inputs={
                **scores,
                "benchmark_counts": list_outputs(benchmark_jobs, "counts.npz"),
                "best": best.weights,
                "fast": fast.weights,
                "backbone": backbone,
                "training_images": self.training_images,
            },
            settings={
                "test_models": list(test),
                "val_models": list(val),
                "baselines": baselines,
                "benchmark_rows": benchmark_rows,
                "provenance": {"params": recorded_params, "data": paper.get_data_hashes()},
            },
        )


def _is_spectral_ablation(override: ConfigOverride) -> bool:
    """Return whether `override` is evaluated on the spectral contours alone, without fusion.

    The students were distilled from the unmodified contours, so an ablation includes them only if
    it has a section `mix`.
    """
    sections = override.model_dump()
    return bool(sections) and "mix" not in sections
