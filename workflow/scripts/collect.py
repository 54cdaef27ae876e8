import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from predseg.data.splits import list_split_images
from predseg.detectors.examples import write_benchmark_examples
from predseg.detectors.paper.detector import Detector
from predseg.detectors.paper.report_data import (
    build_grid_row,
    build_loss_curves,
    compute_figure1_arrays,
    select_filters,
)
from predseg.io.files import write_json
from predseg.io.weight_header import read_header
from predseg.model.params import ModelParams
from predseg.model.weights import find_custom_code
from predseg.report.benchmark_files import write_benchmark_counts
from predseg.scoring.metrics import read_counts
from workflow.lib.script import ScriptContext, run_job

PROFILE_IMAGE_COUNT = 12
# The counts of these studies are kept, for curves and intervals.
TABLE_1_STUDIES = "baselines", "controls", "literal", "multiscale"


def copy_files(paths: Iterable[Path], directory: Path, stems: Iterable[str]) -> None:
    """Copy each of `paths` into `directory`, under the corresponding one of `stems`."""
    directory.mkdir(parents=True, exist_ok=True)
    for path, stem in zip(paths, stems, strict=True):
        shutil.copyfile(path, directory / f"{stem}{path.suffix}")


def write_grid(job: ScriptContext, directory: Path, prefix: str = "") -> None:
    """Write the scores, loss curves, filters and selected weights of a grid to `directory`.

    The names of its inputs and settings start with `prefix`.
    """
    labels, models, selection_rows = (
        getattr(job.settings, prefix + name) for name in ("labels", "models", "selection_rows")
    )
    weights, loss_paths, selection_counts, selected_weights = (
        getattr(job.input, prefix + name)
        for name in ("weights", "losses", "selection_counts", "selected_weights")
    )
    copy_files(selected_weights, directory / "weights", models)
    selected_labels = {
        model: ModelParams(**read_header(path)["model"]).label
        for model, path in zip(models, selected_weights, strict=True)
    }
    weight_paths = dict(zip(labels, weights, strict=True))
    losses = {
        label: pd.read_csv(path).to_numpy(float).sum(1)
        for label, path in zip(labels, loss_paths, strict=True)
    }
    grid = pd.DataFrame(
        {"model": model}
        | build_grid_row(weight_paths[label], losses[label], counts_path)
        | {"chosen": label == selected_labels[model]}
        for (model, label), counts_path in zip(selection_rows, selection_counts, strict=True)
    )
    grid.to_csv(directory / "grid.csv", index=False, float_format="%.5f")
    build_loss_curves(losses).to_csv(directory / "losses.csv", index=False, float_format="%.4g")
    filters = select_filters(grid, weight_paths, job.input.custom_code)
    np.savez_compressed(directory / "filters.npz", allow_pickle=False, **filters)


def collect_studies(job: ScriptContext) -> list[dict[str, Any]]:
    """Return the metrics of each study row, and copy the counts of the rows in Table 1."""
    directory, rows = job.output.source, []
    counts = zip(job.settings.study_rows, job.input.study_counts, strict=True)
    for (study, model, variant), path in counts:
        metrics = read_counts(path).get_summary_metrics()
        rows.append({"study": study, "model": model, "variant": variant} | metrics)
        if study in TABLE_1_STUDIES:
            shutil.copyfile(path, directory / f"counts/{study}-{model}.npz")
    stems = [f"baselines-{row['model']}" for row in rows if row["study"] == "baselines"]
    copy_files(job.input.baseline_proximity_counts, directory / "proximity", stems)
    return rows


with run_job(snakemake) as job:
    directory, models = job.output.source, job.settings.models
    write_grid(job, directory)
    if hasattr(job.settings, "literal_models"):
        write_grid(job, directory / "literal", prefix="literal_")
    if multiscale_models := job.settings.multiscale_models:
        copy_files(job.input.multiscale_weights, directory / "multiscale", multiscale_models)
    copy_files(job.input.test_counts, directory / "counts", models)
    copy_files(job.input.proximity_counts, directory / "proximity", models)
    copy_files(job.input.pretrained_counts, directory / "counts", job.settings.pretrained_models)
    write_benchmark_counts(directory, job.settings.benchmark_rows, job.input.benchmark_counts)

    detectors = {
        model: Detector.load(path, **find_custom_code(path, job.input.custom_code))
        for model, path in zip(models, job.input.selected_weights, strict=True)
    }
    image_paths = list_split_images(job.input.images, PROFILE_IMAGE_COUNT)
    profiles = write_benchmark_examples(directory, detectors, image_paths, job.input.ground_truth)
    figure1_arrays = compute_figure1_arrays(detectors[models[0]])
    np.savez_compressed(directory / "figure1.npz", allow_pickle=False, **figure1_arrays)

    model_metadata = [read_header(path)["notes"] for path in job.input.weights]
    summary = {
        "models": models,
        "compared": job.settings.pretrained_models,
        "photographs": model_metadata[0]["photographs"],
        "devices": sorted({metadata["device"] for metadata in model_metadata}),
        "selection_images": len(read_counts(job.input.selection_counts[0]).counts),
        "profiles": profiles,
        "studies": collect_studies(job),
    }
    write_json(directory / "summary.json", summary)
    write_json(directory / "provenance.json", job.build_provenance())
