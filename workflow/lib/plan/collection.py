"""The job that collects the results of the paper's models and studies for their report."""

from collections.abc import Collection, Mapping
from typing import Any

from workflow.lib.plan.benchmarks import (
    Benchmark,
    hash_custom_models,
    list_pretrained_detectors,
    list_selected_detectors,
    plan_benchmark_scores,
    plan_test_scores,
)
from workflow.lib.plan.jobs import Job, JobOutput, list_outputs
from workflow.lib.plan.paper import PaperPlan, get_inference_code
from workflow.lib.plan.studies import plan_literal_grid, plan_multiscale_detectors, plan_study

_UNRECORDED_PARAMETERS = {
    # These do not affect a result.
    *("device", "contour_device", "compile", "loader_workers"),
    *("checkpoint_seconds", "max_minutes", "resources"),
    # These belong to other reports, or contain paths and are recorded as hashes.
    *("extensions", "ownership", "networks", "factors", "losses", "compare", "benchmarks"),
}


def plan_paper_collection(
    paper: PaperPlan, studies: Collection[str], benchmarks: Mapping[str, Benchmark]
) -> Job:
    """Return the job that writes the `source/` directory of the paper's report with `studies`."""
    rows = [(study, row) for study in studies for row in plan_study(paper, study)]
    baseline_jobs = [row.score_job for study, row in rows if study == "baselines"]
    inputs, settings = _describe_grid(paper)
    if literal := plan_literal_grid(paper) if "literal" in studies else None:
        literal_inputs, literal_settings = _describe_grid(literal, prefix="literal_")
        inputs, settings = inputs | literal_inputs, settings | literal_settings
    multiscale_jobs = plan_multiscale_detectors(paper) if "multiscale" in studies else {}
    pretrained = list_pretrained_detectors(paper)
    pretrained_jobs = plan_test_scores(paper, pretrained)
    detectors = list_selected_detectors(paper) | pretrained
    benchmark_rows, benchmark_jobs = plan_benchmark_scores(paper, benchmarks, detectors)
    return paper.jobs.add(
        "collect",
        "paper",
        inputs={
            **inputs,
            "test_counts": list_outputs(paper.test_score_jobs.values(), "counts.npz"),
            "proximity_counts": list_outputs(paper.proximity_score_jobs.values(), "counts.npz"),
            "study_counts": list_outputs((row.score_job for _, row in rows), "counts.npz"),
            "baseline_proximity_counts": list_outputs(baseline_jobs, "proximity.npz"),
            "multiscale_weights": list_outputs(multiscale_jobs.values(), "weights.safetensors"),
            "pretrained_counts": list_outputs(pretrained_jobs, "counts.npz"),
            "benchmark_counts": list_outputs(benchmark_jobs, "counts.npz"),
            "images": paper.data["images/val"],
            "ground_truth": paper.data["truth/val"],
            "custom_code": get_inference_code(paper.selection_jobs.values()),
        },
        # All but `provenance` label the elements of the list inputs.
        settings={
            **settings,
            "multiscale_models": list(multiscale_jobs),
            "pretrained_models": list(pretrained),
            "study_rows": [[study, row.model, row.variant] for study, row in rows],
            "benchmark_rows": benchmark_rows,
            "provenance": {
                "params": paper.preset.model_dump(exclude=_UNRECORDED_PARAMETERS),
                "data": paper.get_data_hashes(),
                "own": hash_custom_models(paper),
            },
        },
    )


def _describe_grid(
    plan: PaperPlan, prefix: str = ""
) -> tuple[dict[str, list[JobOutput]], dict[str, Any]]:
    """Return the inputs and the settings that describe the grid of `plan`, named with `prefix`."""
    inputs = {
        "weights": list_outputs(plan.training_jobs.values(), "weights.safetensors"),
        "losses": list_outputs(plan.training_jobs.values(), "losses.csv"),
        "selection_counts": list_outputs(plan.list_selection_score_jobs(), "counts.npz"),
        "selected_weights": list_outputs(plan.selection_jobs.values(), "weights.safetensors"),
    }
    settings = {
        "labels": list(plan.training_jobs),
        "models": list(plan.models),
        "selection_rows": [
            [model, label]
            for model, score_jobs in plan.selection_score_jobs.items()
            for label in score_jobs
        ],
    }
    return (
        {prefix + name: value for name, value in inputs.items()},
        {prefix + name: value for name, value in settings.items()},
    )
