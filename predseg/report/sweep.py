"""The table and the plot of a sweep."""

import json
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from predseg.io.files import read_json
from predseg.report.markup import escape_markdown, to_csv, to_markdown
from predseg.report.results import format_commits
from predseg.report.style import assign_colours, create_figure, save_figure

_METRICS = ["ods", "ois", "ap"]
_MIN_LOG_SCALE_RATIO = 16  # of the largest value on the x axis to the smallest


def write_sweep_report(source_directory: Path, output_directory: Path) -> None:
    """Write `scores.{csv,md,png,pdf}` for the sweep in `source_directory`."""
    summary = read_json(source_directory / "summary.json")
    provenance = read_json(source_directory / "provenance.json")
    params = provenance["params"]
    dataset = "BSDS500 val images" if params["benchmark"] == "BSDS500" else "scenes, NOT BSDS500"
    caption = (
        f"Sweep {summary['name']}, preset {params['name']}: scores on {summary['images']} "
        f"{dataset}, with one training seed for each point.{format_commits(provenance)}"
    )
    table = pd.DataFrame(
        {"model": row["model"]}
        | {name: _format_value(value) for name, value in row["values"].items()}
        | {"member": row["member"]}
        | {metric: f"{row[metric]:.4f}" for metric in _METRICS}
        for row in summary["rows"]
    )
    (output_directory / "scores.csv").write_text(to_csv(table), "utf-8")
    markdown = f"{escape_markdown(caption)}\n\n{to_markdown(table)}"
    (output_directory / "scores.md").write_text(markdown, "utf-8")
    save_figure(draw_sweep(table, caption), output_directory / "scores", pdf=True)
    shutil.copyfile(source_directory / "provenance.json", output_directory / "provenance.json")


def draw_sweep(table: pd.DataFrame, caption: str) -> Figure:
    """Plot each metric in `table` against the parameter that has the most values.

    There is a line for each model and each combination of the other parameters.
    """
    parameters = list(table.columns[1 : table.columns.get_loc("member")])
    x_name = max(parameters, key=lambda name: table[name].nunique())
    other_names = [name for name in parameters if name != x_name]
    x_values = pd.to_numeric(table[x_name], errors="coerce")
    if not (is_numeric := x_values.notna().all()):
        x_values = pd.Series(pd.factorize(table[x_name])[0])
    labels = table.model
    for name in other_names:
        labels = labels + f", {name} " + table[name]
    lines = dict(list(table.assign(x=x_values).sort_values("x").groupby(labels, sort=False)))

    figure = create_figure(13, 4.2, caption)
    for axes, metric in zip(figure.subplots(1, len(_METRICS)), _METRICS, strict=True):
        for (label, rows), colour in zip(lines.items(), assign_colours(lines), strict=True):
            axes.plot(rows.x, rows[metric].astype(float), "o-", color=colour, label=label)
        if is_numeric and 0 < _MIN_LOG_SCALE_RATIO * x_values.min() <= x_values.max():
            axes.set_xscale("log")
        ticks = dict(zip(x_values, table[x_name], strict=True))
        axes.set_xticks(list(ticks), list(ticks.values()), parse_math=False)
        axes.minorticks_off()
        axes.set_xlabel(x_name, parse_math=False)
        axes.set_ylabel(metric.upper())
    legend = figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", fontsize=8)
    for text in legend.texts:
        text.set_parse_math(False)
    return figure


def _format_value(value: Any) -> str:
    """Return `value` as it is written in params.yaml."""
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)
