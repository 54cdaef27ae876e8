"""The tables and the precision–recall plot of a `Comparison` of detectors."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from predseg.report.style import (
    create_figure,
    draw_curve,
    draw_legend,
    draw_precision_recall_axes,
    draw_published_curve,
)
from predseg.scoring.comparison import Comparison


def build_comparison_table(comparison: Comparison) -> pd.DataFrame:
    """Return one row per model and one column per metric or interval bound, as strings."""
    table = pd.DataFrame(list(comparison.headlines.values()), list(comparison.headlines))
    return table.map("{:.4f}".format, na_action="ignore").rename_axis("model").reset_index()


def format_comparison_table(comparison: Comparison) -> pd.DataFrame:
    """Return one row per model for display, with each interval in the cell of its metric."""
    header, *rows = comparison.format_rows()
    return pd.DataFrame(rows, columns=header)


def build_per_image_table(comparison: Comparison, image_names: Sequence[str]) -> pd.DataFrame:
    """Return each model's best operating point on each image, and its F at the ODS threshold."""
    tables = [
        pd.DataFrame(scores.per_image, pd.Index(image_names, name="image")).assign(
            f_at_ods=scores.per_image_at_ods
        )
        for scores in comparison.scores.values()
    ]
    return pd.concat(tables, keys=list(comparison.scores), names=["model"]).round(5).reset_index()


def draw_comparison(comparison: Comparison, caption: str = "") -> Figure:
    """Plot every curve of `comparison`, with the measured ones in descending order of ODS."""
    max_name_length = max(map(len, comparison.headlines))  # sets the width of the legend
    figure = create_figure(9 + 0.09 * max_name_length, 6.8, caption)
    axes = figure.subplots()
    draw_precision_recall_axes(axes)
    for name, scores in sorted(comparison.scores.items(), key=lambda item: -item[1].ods.f):
        draw_curve(axes, scores.curve, f"{scores.ods.f:.3f}  {name}", linewidth=2)
        axes.plot(scores.ods.recall, scores.ods.precision, "o", color=axes.lines[-1].get_color())
    for name, curve in comparison.published.items():
        draw_published_curve(axes, curve, f"{curve.best_point.f:.3f}  {name}", linestyle="--")
    draw_legend(axes)
    return figure
