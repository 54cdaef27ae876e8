"""The tables and the figure of the extensions: the detectors `best` and `fast`."""

import shutil
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from predseg.report.custom_benchmarks import CustomBenchmarks
from predseg.report.figures import draw_examples, draw_model_curves, draw_reference_curves
from predseg.report.markup import escape_markdown, to_csv, to_markdown_sections
from predseg.report.results import ExtensionResults
from predseg.report.style import (
    create_figure,
    draw_legend,
    draw_precision_recall_axes,
    draw_published_curve,
    save_figure,
    set_panel_title,
)
from predseg.scoring.published import PIDINET, load_reference_curves
from predseg.scoring.statistics import bootstrap

_COLUMN_TITLES = {
    "model": "Model",
    "ods": "ODS",
    "ois": "OIS",
    "ap": "AP",
    "covering": "Covering",
    "pri": "PRI",
    "vi": "VI",
    "against": "Against",
    "paired": "Change in ODS, with its paired 95% interval",
}


def write_extensions_report(
    source_directory: Path, output_directory: Path, examples_directory: Path | None = None
) -> None:
    """Write the extensions' tables and figure from `source_directory` into `output_directory`.

    `examples_directory` replaces the example images in `source_directory`.
    """
    results = ExtensionResults(source_directory)
    test_table, val_table = (pd.DataFrame(results.summary[split]) for split in ("test", "val"))
    (output_directory / "scores.csv").write_text(to_csv(test_table.round(4)), "utf-8")
    (output_directory / "ablations.csv").write_text(to_csv(val_table.round(4)), "utf-8")
    shutil.copyfile(source_directory / "provenance.json", output_directory / "provenance.json")
    save_figure(
        _draw_figure(results, examples_directory), output_directory / "extensions", pdf=True
    )
    CustomBenchmarks(source_directory).write_report(output_directory)

    if "gain" in val_table:
        val_table["paired"] = [_format_gain(row) for row in results.summary["val"]]
    test_table, val_table = _format_table(test_table), _format_table(val_table)
    intervals = (bootstrap(scores)["ods"] for scores in results.test_scores.values())
    test_table.insert(2, "95% interval", [f"{low:.3f}–{high:.3f}" for low, high in intervals])
    tables = {results.describe_split("test"): test_table, results.describe_split("val"): val_table}
    document = f"{escape_markdown(results.describe_training())}\n\n{to_markdown_sections(tables)}"
    (output_directory / "extensions.md").write_text(document, "utf-8")


def _format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of `table` that are in `_COLUMN_TITLES`, formatted for display."""
    cells = table.filter(list(_COLUMN_TITLES)).astype(object).fillna("")
    cells = cells.map(lambda value: f"{value:.3f}" if isinstance(value, float) else value)
    return cells.rename(columns=_COLUMN_TITLES)


def _format_gain(row: dict[str, Any]) -> str:
    return "{gain:+.4f} [{gain_low:+.4f}, {gain_high:+.4f}]".format(**row) if "gain" in row else ""


def _draw_figure(results: ExtensionResults, examples_directory: Path | None) -> Figure:
    figure = create_figure(17, 6.8, results.describe_training())
    example_panel, curve_panel = figure.subfigures(1, 2, width_ratios=[1, 1.15], squeeze=False)[0]
    title = "Examples" if examples_directory else "scikit-image's photographs"
    set_panel_title(example_panel, f"A  {title}")
    draw_examples(
        example_panel,
        examples_directory or results.source_directory / "examples",
        ["best", "fast", "regions of best"],
    )
    set_panel_title(curve_panel, f"B  {results.describe_split('test')}")
    axes = curve_panel.subplots()
    draw_precision_recall_axes(axes)
    if results.is_bsds:
        draw_reference_curves(axes)
        curve = load_reference_curves([PIDINET])[PIDINET]
        label = f"{curve.best_point.f:.2f}  {PIDINET}, supervised"
        draw_published_curve(axes, curve, label, color="0.5")
    draw_model_curves(axes, results.test_scores)
    draw_legend(axes, fontsize=9)
    return figure
