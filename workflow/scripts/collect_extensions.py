import shutil
from pathlib import Path
from typing import Any

from predseg.detectors.best.detector import BestDetector
from predseg.detectors.examples import write_sample_examples
from predseg.detectors.fast.detector import FastDetector
from predseg.io.files import read_json, write_json
from predseg.report.benchmark_files import write_benchmark_counts
from predseg.scoring.metrics import BoundaryScores, read_counts
from predseg.scoring.statistics import compute_percentile_interval, resample_metrics
from workflow.lib.script import run_job

EXAMPLE_SIZE = 481, 321


def read_scores(models: list[str], counts_paths: list[Path]) -> dict[str, BoundaryScores]:
    return dict(zip(models, map(read_counts, counts_paths), strict=True))


def build_rows(scores: dict[str, BoundaryScores], region_paths: list[Path]) -> list[dict[str, Any]]:
    """Return a row with the boundary and region metrics of each model in `scores`."""
    return [
        {"model": model, "images": len(scores[model].counts)}
        | scores[model].get_summary_metrics()
        | read_json(path)
        for model, path in zip(scores, region_paths, strict=True)
    ]


def compute_gain(scores: BoundaryScores, baseline: BoundaryScores) -> dict[str, float]:
    """Return the gain in ODS of `scores` over `baseline`, with its paired bootstrap interval."""
    gains = resample_metrics(scores)["ods"] - resample_metrics(baseline)["ods"]
    low, high = compute_percentile_interval(gains)
    return {"gain": scores.ods.f - baseline.ods.f, "gain_low": low, "gain_high": high}


with run_job(snakemake) as job:
    directory = job.output.source
    for name in "counts", "weights":
        (directory / name).mkdir(parents=True)
    shutil.copyfile(job.input.best, directory / "weights/best.safetensors")
    shutil.copyfile(job.input.fast, directory / "weights/fast.safetensors")
    for model, path in zip(job.settings.test_models, job.input.test_counts, strict=True):
        shutil.copyfile(path, directory / f"counts/{model}.npz")
    write_benchmark_counts(directory, job.settings.benchmark_rows, job.input.benchmark_counts)

    best = BestDetector.load(job.input.best, backbone_directory=job.input.backbone)
    detectors = {"best": best, "fast": FastDetector.load(job.input.fast)}
    write_sample_examples(directory / "examples", detectors, EXAMPLE_SIZE, regions_model="best")

    test_scores = read_scores(job.settings.test_models, job.input.test_counts)
    val_scores = read_scores(job.settings.val_models, job.input.val_counts)
    val_rows = build_rows(val_scores, job.input.val_regions)
    for row in val_rows:
        if baseline := job.settings.baselines.get(row["model"]):
            row["against"] = baseline
            row |= compute_gain(val_scores[row["model"]], val_scores[baseline])
    summary = {
        "photographs": len(list(job.input.training_images.glob("*.png"))),
        "test": build_rows(test_scores, job.input.test_regions),
        "val": val_rows,
    }
    write_json(directory / "summary.json", summary)
    write_json(directory / "provenance.json", job.build_provenance())
