"""The paper's Table 1 with the measured rows, and the tables of the studies."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from predseg.model.catalogue import DEFAULT_FACTOR
from predseg.report.comparison import format_comparison_table
from predseg.report.filter_statistics import (
    compute_flatness,
    compute_luminance_fraction,
    compute_rms_radius,
    count_filter_types,
    count_orientations,
    find_gabor_filters,
)
from predseg.report.results import (
    BASELINE_NAMES,
    QUOTED_SCORES,
    STUDY_SUFFIXES,
    PaperResults,
    format_baseline_label,
    format_commits,
    format_study_label,
)
from predseg.scoring.comparison import Comparison
from predseg.scoring.metrics import BoundaryScores
from predseg.scoring.published import GPB

_METRIC_TITLES = {
    "recall": "Recall",
    "precision": "Precision",
    "ods": "ODS",
    "ois": "OIS",
    "ap": "AP",
}
_FOOTNOTE_MARKS = {"supervised": "**", "classical": "*", "paper": ""}  # by `QUOTED_SCORES.group`
_EXTENSION_SUFFIX = " (extension)"
_STUDY_NOTES = {
    "literal": " Literal rows have the networks of the paper's text, without this project's "
    "departures.",
    "multiscale": " A multi-scale row combines one model's contours at several image scales with a "
    "texture feature and a region hierarchy.",
}
_PROFILE_DISTANCES = [0, 1, 2, 3, 4, 5, 6, 8, 12, 16, 24]  # pixels


def build_table1(results: PaperResults) -> pd.DataFrame:
    """Return Table 1 as strings, with the columns `model`, `source` and the metrics."""
    return _interleave_rows(results, results.test_scores, QUOTED_SCORES.index)


def build_proximity_table(results: PaperResults) -> pd.DataFrame:
    """Return Table 1 under proximity matching.

    The rows that the paper quotes from other authors used official matching, and are omitted.
    """
    paper_models = QUOTED_SCORES.index[QUOTED_SCORES.group == "paper"]
    return _interleave_rows(results, results.proximity_scores, paper_models)


def format_table1(results: PaperResults) -> pd.DataFrame:
    """Return Table 1 for display, with footnote marks and bootstrap intervals."""
    table = build_table1(results)
    for index, row in table.iterrows():
        if row.source == "quoted":
            table.loc[index, "source"] += _FOOTNOTE_MARKS[QUOTED_SCORES.group[row.model]]
            continue
        label = row.model.removesuffix(_EXTENSION_SUFFIX)
        metrics = results.test_scores[label].get_summary_metrics()
        for metric in _METRIC_TITLES:
            interval = results.intervals[label].get(metric)
            suffix = " [{:.3f}, {:.3f}]".format(*interval) if interval else ""
            table.loc[index, metric] = f"{metrics[metric]:.3f}{suffix}"
    column_titles = {"model": "Model", "source": "Source", **_METRIC_TITLES}
    return table.replace("", "–").rename(columns=column_titles)


def build_table1_caption(results: PaperResults) -> str:
    """Return the caption of Table 1, which states the origin of every row."""
    pretrained_note = (
        " Pretrained models were only scored by this run." if results.pretrained_models else ""
    )
    study_notes = "".join(
        note for study, note in _STUDY_NOTES.items() if results.list_study_labels(study)
    )
    extensions_note = (
        f" Extensions are not in the paper. {results.extensions.describe_training()}"
        if results.extensions
        else ""
    )
    return (
        f"Measured rows: {results.describe_test_split()}, with 95% bootstrap intervals over "
        f"images. {results.describe_training()}. Each model's grid configuration was selected on "
        f"{results.summary['selection_images']} images of the train split."
        f"{study_notes}{pretrained_note}{format_commits(results.provenance)} "
        "Quoted rows are Schütt and Ma's BSDS500 figures; they take * from Arbeláez et al. (2011) "
        "and ** (supervised) from He et al. (2019). Recall and precision are at ODS."
        f"{extensions_note}"
    )


def _interleave_rows(
    results: PaperResults, scores: Mapping[str, BoundaryScores], quoted_models: pd.Index
) -> pd.DataFrame:
    """Return the rows of `quoted_models`, each followed by its measured rows from `scores`."""
    baseline_labels = {
        name: format_baseline_label(method) for method, name in BASELINE_NAMES.items()
    }
    rows = []
    for model in dict.fromkeys([*QUOTED_SCORES.index, *results.models, *results.pretrained_models]):
        if model in quoted_models:
            quoted_values = QUOTED_SCORES.fillna("").loc[model, list(_METRIC_TITLES)]
            rows.append([model, "quoted", *quoted_values])
        labels = [baseline_labels.get(model, ""), model]
        labels += [format_study_label(study, model) for study in STUDY_SUFFIXES]
        rows += [_format_measured_row(label, scores[label]) for label in labels if label in scores]
    rows += [
        _format_measured_row(label + _EXTENSION_SUFFIX, scores[label])
        for label in results.extension_scores
        if label in scores
    ]
    return pd.DataFrame(rows, columns=["model", "source", *_METRIC_TITLES])


def _format_measured_row(label: str, scores: BoundaryScores) -> list[str]:
    metrics = scores.get_summary_metrics()
    return [label, "measured", *(f"{metrics[metric]:.4f}" for metric in _METRIC_TITLES)]


def build_study_tables(results: PaperResults) -> dict[str, pd.DataFrame]:
    """Return the formatted tables of the studies that `results` contains, by title."""
    test_split = results.describe_test_split()
    on_train = f"mean ODS on {results.summary['selection_images']} train images"
    on_val = f"on up to {results.params['studies']['val_images']} val images"
    tables = {"Selected grid configurations": results.selected_configs}
    if results.pretrained_models:
        tables[f"Paired against {results.models[0]}: {test_split}"] = _build_paired_table(
            results.test_scores, [*results.models, *results.pretrained_models]
        )
    if results.proximity_scores:
        title = f"By proximity, without one-to-one matching: {test_split}"
        tables[title] = build_proximity_table(results)
    gpb_label = format_baseline_label(GPB)
    for matching, scores in (
        ("official", results.test_scores),
        ("by proximity", results.proximity_scores),
    ):
        if gpb_label in scores:
            title = f"Paired against gPb: {matching}"
            labels = [gpb_label, *results.models, *results.list_study_labels("multiscale")]
            tables[title] = _build_paired_table(scores, [name for name in labels if name in scores])
    has_custom_factor = (results.grid.factor != DEFAULT_FACTOR).any()
    for parameter in "neighbours", "loss", "noise", *["factor"] * int(has_custom_factor):
        tables[f"By {parameter}: {on_train}"] = _build_marginal_table(results, parameter)
    profile_title = "Fraction of pixels that are contour, by distance from an annotated boundary"
    tables |= {
        "Filters of Figure 2": _build_filter_table(results),
        profile_title: _build_profile_table(results),
        f"Seeds: ODS {on_val}": _build_seed_table(results),
        f"Larger neighbourhoods: ODS / AP {on_val}": _build_variant_table(
            results, "neighbourhoods"
        ),
        f"Ablations: ODS / AP {on_val}": _build_ablation_table(results),
    }
    return {title: table for title, table in tables.items() if len(table)}


def _build_paired_table(scores: Mapping[str, BoundaryScores], labels: list[str]) -> pd.DataFrame:
    """Return ODS, OIS and AP of the rows `labels`, and their paired differences from the first."""
    comparison = Comparison({label: scores[label] for label in labels})
    return format_comparison_table(comparison).filter(regex="^(model|ods|ois|ap)")


def _build_marginal_table(results: PaperResults, parameter: str) -> pd.DataFrame:
    """Return each model's mean train ODS for each value of the grid `parameter`."""
    means = results.grid.pivot_table("train_ods", parameter, "model")[results.models]
    return means.map("{:.3f}".format).reset_index()


def _build_filter_table(results: PaperResults) -> pd.DataFrame:
    """Return statistics of the filters in each panel of Figure 2."""
    rows = []
    for index, filters_by_key in enumerate(results.filters.values()):
        for key, filters in filters_by_key.items():
            panel, _, label = key.partition("/")
            if panel == "D":  # the three filters of layer 0
                description = (
                    f"flatness {_format_values(compute_flatness(filters))}; "
                    f"luminance fraction {_format_values(compute_luminance_fraction(filters))}"
                )
            else:
                type_counts = count_filter_types(filters).items()
                gabor_filters = filters[find_gabor_filters(filters)]
                description = (
                    f"{', '.join(f'{count} {name}' for name, count in type_counts)}; median radius "
                    f"{np.median(compute_rms_radius(filters)):.1f}; {len(gabor_filters)} oriented "
                    f"and compact, in {count_orientations(gabor_filters)} of 4 orientations"
                )
            rows.append([panel + "′" * index * (len(panel) == 1), label, description])
    return pd.DataFrame(rows, columns=["panel", "member", "filters"])


def _format_values(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.2f}" for value in values)


def _build_profile_table(results: PaperResults) -> pd.DataFrame:
    profiles = pd.DataFrame(results.summary["profiles"]).T
    table = profiles[_PROFILE_DISTANCES].map("{:.3f}".format).add_suffix(" px")
    return table.rename_axis("model").reset_index()


def _build_seed_table(results: PaperResults) -> pd.DataFrame:
    """Return each model's ODS for each seed, with the mean and the standard deviation."""
    rows = results.get_study("seeds")
    if rows.empty:
        return rows
    table = rows.pivot_table("ods", "model", "variant", sort=False)
    table = table.assign(mean=table.mean(axis=1), deviation=table.std(axis=1))
    return table.map("{:.3f}".format).reset_index()


def _build_variant_table(results: PaperResults, study: str) -> pd.DataFrame:
    """Return "ODS / AP" for each variant (row) of `study` and each model (column)."""
    rows = results.get_study(study)
    if rows.empty:
        return rows
    rows["scores"] = [f"{row.ods:.3f} / {row.ap:.3f}" for row in rows.itertuples()]
    table = rows.pivot(index="variant", columns="model", values="scores")
    return table.loc[rows.variant.unique(), rows.model.unique()].fillna("").reset_index()


def _build_ablation_table(results: PaperResults) -> pd.DataFrame:
    """Return the variant table of the ablations, with the parameters that each one overrides."""
    table = _build_variant_table(results, "ablations")
    ablations = results.params["studies"]["ablations"]
    overrides = [_format_overrides(ablations.get(name, {})) for name in table.variant]
    return table.assign(changes=overrides)


def _format_overrides(ablation: dict[str, Any]) -> str:
    sections = (section for key, section in ablation.items() if key != "models")
    return ", ".join(f"{name} {value}" for section in sections for name, value in section.items())
