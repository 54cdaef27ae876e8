"""Plotting code that the figures have in common: layout, colours and precision–recall plots."""

import textwrap
from collections.abc import Iterable, Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from predseg.scoring.metrics import Curve

_MODEL_COLOURS = {
    "pixel": "#0072b2",
    "linear": "#009e73",
    "predseg1-layer0": "#d55e00",
    "predseg1-layer1": "#cc79a7",
    "best": "#d55e00",
    "fast": "#0072b2",
    "best-no-backbone": "#009e73",
}
_FALLBACK_COLOURS = "#e69f00", "#6a3d9a", "#56b4e9", "#8c510a", "#999933", "#e7298a", "#117777"
_CAPTION_CHARACTERS_PER_INCH = 13


def assign_colours(
    names: Iterable[str], fixed_colours: Mapping[str, str] = _MODEL_COLOURS
) -> list[str]:
    """Return a colour for each of `names`. A built-in model has the same one in every figure."""
    fallback_colours = cycle(_FALLBACK_COLOURS)
    return [fixed_colours.get(name) or next(fallback_colours) for name in names]


def create_figure(width: float, height: float, caption: str) -> Figure:
    """Return an empty figure of `width` × `height` inches, with `caption` wrapped below it."""
    figure = Figure((width, height), layout="constrained")
    wrapped_caption = textwrap.fill(caption, round(_CAPTION_CHARACTERS_PER_INCH * width))
    figure.supxlabel(wrapped_caption, fontsize=9, color="0.3", parse_math=False)
    return figure


def set_panel_title(panel: SubFigure, title: str) -> None:
    panel.suptitle(title, x=0.02, ha="left", fontweight="bold", parse_math=False)


def save_figure(figure: Figure, path: Path, pdf: bool = False) -> None:
    """Save `figure` at `path` with the suffix `.png` and, if `pdf` is set, also `.pdf`.

    Dates and software versions are omitted, so that equal results give identical files.
    """
    figure.savefig(path.with_suffix(".png"), dpi=140, metadata={"Software": None})
    if pdf:
        figure.set_layout_engine(None)  # keeps the layout, which takes half of the time to save
        omitted_metadata = dict.fromkeys(["Creator", "Producer", "CreationDate"])
        figure.savefig(path.with_suffix(".pdf"), dpi=200, metadata=omitted_metadata)


def draw_precision_recall_axes(axes: Axes) -> None:
    """Label `axes` as a precision–recall plot, and draw its iso-F curves."""
    for f in np.arange(1, 10) / 10:
        recall = np.linspace(f / (2 - f), 1, 200)
        precision = f * recall / (2 * recall - f)
        axes.plot(recall, precision, color="0.85", linewidth=0.7, zorder=0)
        axes.text(1.01, precision[-1], f"F = {f:.1f}", fontsize=7, color="0.5", va="center")
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision", aspect="equal")


def draw_curve(axes: Axes, rows: np.ndarray, label: str, **style: object) -> None:
    """Plot [T, 4] `rows` of threshold, recall, precision and F.

    Rows with zero recall are omitted, because an empty prediction has no precision.
    """
    _, recall, precision = rows[rows[:, 1] > 0, :3].T
    axes.plot(recall, precision, label=label)[0].set(**style)


def draw_published_curve(axes: Axes, curve: Curve, label: str, **style: object) -> None:
    """Plot `curve` as a line, or as a star if it is a single point, such as the annotators'."""
    if len(curve.thresholds) == 1:
        axes.plot(curve.recall, curve.precision, "k*", ms=12, label=label)
    else:
        draw_curve(axes, curve.rows, label, **style)


def draw_legend(axes: Axes, **style: Any) -> None:
    """Draw the legend beside `axes`, where it hides no curve. They must be alone in their panel."""
    style |= {"title": "ODS", "alignment": "left", "frameon": False, "borderpad": 2}
    for label in axes.figure.legend(loc="outside right center", **style).texts:
        label.set_parse_math(False)
