"""The paper's Figures 1 and 3, and the plots of the grid's scores and loss curves."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase, SubFigure
from matplotlib.patches import Rectangle
from PIL import Image

from predseg.detectors.bundled import PRETRAINED_SUFFIX
from predseg.model.catalogue import DEFAULT_FACTOR
from predseg.model.neighbourhood import get_offsets, get_radius
from predseg.report.results import QUOTED_SCORES, PaperResults
from predseg.report.style import (
    assign_colours,
    create_figure,
    draw_curve,
    draw_legend,
    draw_precision_recall_axes,
    draw_published_curve,
    set_panel_title,
)
from predseg.scoring.metrics import BoundaryScores
from predseg.scoring.published import load_reference_curves

_NEIGHBOURHOOD_SIZES = [4, 8, 12, 20]
_ACCENT_COLOUR = "#0072b2"
_BASELINE_LINE_STYLES = {
    "Canny": ":",
    "Felzenszwalb": "--",
    "Mean Shift": "-.",
    "Normalized Cuts": (0, (6, 1.5, 1, 1.5, 1, 1.5)),
}
_LOSS_COLOURS = {"factor": "#d55e00", "position": "#0072b2"}
_FACTOR_LINE_STYLES = "-", "--", ":", "-."
_NOISE_MARKERS = "os^vD<>"


def draw_figure1(results: PaperResults) -> Figure:
    """Draw the random field: an image, its switches, the factor and the neighbourhoods."""
    with np.load(results.source_directory / "figure1.npz") as file:
        arrays = dict(file)
    caption = (
        f"B: {arrays['member']}; a link's width is the probability that its switch is on. "
        "C: a single feature, with a prior of ½."
    )
    figure = create_figure(13, 7.6, caption)
    left_panel, factor_panel, neighbourhood_panel = figure.subfigures(
        1, 3, squeeze=False, width_ratios=[2, 3.3, 0.8]
    )[0]
    image_panel, switch_panel = left_panel.subfigures(
        2, 1, squeeze=False, height_ratios=[1, 1.4]
    ).ravel()
    set_panel_title(image_panel, "A  An image")
    _draw_image_with_box(image_panel.subplots(), arrays["picture"], arrays["box"])
    set_panel_title(switch_panel, "B  Features and switches in the frame")
    _draw_switches(switch_panel.subplots(), arrays["colours"], arrays["switches"])
    set_panel_title(factor_panel, "C  The factor between two neighbours")
    _draw_factor(factor_panel, arrays["values"], arrays["on"], arrays["off"])
    set_panel_title(neighbourhood_panel, "D  Neighbours")
    _draw_neighbourhoods(neighbourhood_panel, _NEIGHBOURHOOD_SIZES)
    return figure


def _draw_image_with_box(axes: Axes, image: np.ndarray, box: np.ndarray) -> None:
    (top, left), (bottom, right) = box
    axes.imshow(image)
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, ec="cyan", lw=2))
    axes.set_axis_off()


def _draw_switches(axes: Axes, colours: np.ndarray, switches: np.ndarray) -> None:
    """Draw cells with [3, h, w] `colours`, joined by lines whose widths show `switches`.

    `switches` is [2, h, w]: the probability that a cell is connected to its right neighbour, and
    to its lower one.
    """
    colours = colours.transpose(1, 2, 0)
    y, x = np.indices(colours.shape[:2])
    centres, (horizontal, vertical) = np.dstack([x, y]), switches
    for starts, ends, probabilities in (
        (centres[:, :-1], centres[:, 1:], horizontal[:, :-1]),
        (centres[:-1], centres[1:], vertical[:-1]),
    ):
        segments = list(np.stack([starts, ends], 2).reshape(-1, 2, 2))
        widths = 2.5 * probabilities.ravel()
        axes.add_collection(LineCollection(segments, linewidths=widths, colors="black"))
    axes.scatter(x, y, 90, colours.reshape(-1, 3), edgecolors="0.4", linewidths=0.4, zorder=3)
    axes.set(aspect="equal", yinverted=True)
    axes.set_axis_off()


def _draw_factor(
    panel: SubFigure, feature_values: np.ndarray, on_term: np.ndarray, off_value: np.ndarray
) -> None:
    """Draw the factor's two terms and their sum, over all pairs of the [n] `feature_values`.

    `on_term` ([n, n]) is the term with the switch on, and the scalar `off_value` with it off.
    """
    off_term, gaussian = np.full_like(on_term, off_value), np.exp(-(feature_values**2) / 2)
    factor, prior = on_term + off_term, np.outer(gaussian, gaussian)
    terms = {"Switch on": on_term, "Switch off": off_term, "Their sum, the factor ψ": factor}
    y_max = factor.max()
    columns = panel.subplots(3, 3, squeeze=False).T
    for (line_axes, *heatmap_axes), (title, term) in zip(columns, terms.items(), strict=True):
        line_axes.plot(feature_values, term[:, len(feature_values) // 2], color=_ACCENT_COLOUR)
        line_axes.set(title=title, xlabel="$f_i - f_j$", ylim=(0, 1.05 * y_max), box_aspect=0.8)
        line_axes.spines[["top", "right"]].set_visible(False)
        for axes, heatmap in zip(heatmap_axes, (term, term * prior), strict=True):
            style = {"vmin": 0, "vmax": y_max, "cmap": "Blues", "rasterized": True}
            axes.pcolormesh(feature_values, feature_values, heatmap, **style)
            axes.set(xlabel="$f_i$", aspect="equal", xticks=[-2, 0, 2], yticks=[-2, 0, 2])
    labels = "By the difference", "By both values\n$f_j$", "Times both Gaussians\n$f_j$"
    for axes, label in zip(columns[0], labels, strict=True):
        axes.set_ylabel(label)


def _draw_neighbourhoods(panel: SubFigure, sizes: list[int]) -> None:
    radius = get_radius(max(sizes))
    marker_size = 20 / (radius + 1)
    for axes, size in zip(panel.subplots(len(sizes), squeeze=False)[:, 0], sizes, strict=True):
        offsets = np.array(get_offsets(size))  # one of each opposite pair
        axes.plot(*np.indices([2 * radius + 1] * 2).reshape(2, -1) - radius, ".", color="0.8")
        axes.plot(*np.vstack([offsets, -offsets]).T, "o", color=_ACCENT_COLOUR, ms=marker_size)
        axes.plot(0, 0, "ks", ms=marker_size)
        axes.set(title=str(size), aspect="equal", xticks=[], yticks=[], xmargin=0.15, ymargin=0.15)


def draw_figure3(results: PaperResults, examples_directory: Path | None = None) -> Figure:
    """Draw example contours and the precision–recall curves.

    `examples_directory` replaces the example images in the source directory.
    """
    figure = create_figure(16, 7, f"{results.describe_training()}.")
    example_panel, curve_panel = figure.subfigures(1, 2, width_ratios=[1, 1.5], squeeze=False)[0]
    title = "Example contours" if examples_directory else "Contours of scikit-image's sample images"
    set_panel_title(example_panel, f"A  {title}")
    draw_examples(
        example_panel, examples_directory or results.source_directory / "examples", results.models
    )
    set_panel_title(curve_panel, f"B  {results.describe_test_split()}")
    _draw_test_curves(curve_panel.subplots(), results)
    return figure


def draw_benchmark_examples(results: PaperResults) -> Figure:
    """Draw the annotations and each model's contours on images of the val split."""
    warning = "" if results.is_bsds else "; NOT BSDS500"
    figure = create_figure(9, 12, f"Images of the val split{warning}")
    draw_examples(figure, results.source_directory / "private", ["annotators", *results.models])
    return figure


def draw_examples(figure: FigureBase, examples_directory: Path, row_labels: list[str]) -> None:
    """Draw a column for each subdirectory of `examples_directory`.

    The column shows `image.jpg`, then the edge map `<label>.png` for each of `row_labels`.
    """
    directories = sorted(examples_directory.iterdir())
    grid = figure.subplots(1 + len(row_labels), len(directories), squeeze=False)
    for column, directory in zip(grid.T, directories, strict=True):
        column[0].imshow(Image.open(directory / "image.jpg"))
        for axes, label in zip(column[1:], row_labels, strict=True):
            strength = np.asarray(Image.open(directory / f"{label.replace(' ', '-')}.png")) / 255
            axes.imshow(strength, cmap="gray_r", vmin=0.15, vmax=0.7, interpolation="antialiased")
    for axes, label in zip(grid[1:, 0], row_labels, strict=True):
        axes.set_ylabel(label, fontsize=9)
    for axes in grid.ravel():
        axes.set(xticks=[], yticks=[])


def draw_reference_curves(axes: Axes) -> None:
    """Plot the annotators' agreement and the curve of gPb-owt-ucm on BSDS500 test."""
    for name, curve in load_reference_curves().items():
        draw_published_curve(axes, curve, f"{curve.best_point.f:.2f}  {name}", color="black")


def draw_model_curves(axes: Axes, scores_by_model: Mapping[str, BoundaryScores]) -> None:
    """Plot each model's precision–recall curve and ODS point. Pretrained models are dashed."""
    colours = assign_colours(scores_by_model)
    for (model, scores), colour in zip(scores_by_model.items(), colours, strict=True):
        style = {"color": colour, "lw": 2, "ls": "--" if model.endswith(PRETRAINED_SUFFIX) else "-"}
        draw_curve(axes, scores.curve, f"{scores.ods.f:.2f}  {model}", **style)
        axes.plot(scores.ods.recall, scores.ods.precision, "o", color=colour)


def _draw_test_curves(axes: Axes, results: PaperResults) -> None:
    draw_precision_recall_axes(axes)
    if results.is_bsds:
        draw_reference_curves(axes)
    models = [*results.models, *results.list_study_labels("multiscale"), *results.pretrained_models]
    draw_model_curves(axes, {model: results.test_scores[model] for model in models})
    for name, line_style in _BASELINE_LINE_STYLES.items():
        if scores := results.test_scores.get(f"{name} (re-implementation)"):
            published_ods = QUOTED_SCORES.ods[name]
            label = f"{scores.ods.f:.2f}  {name}\n(re-implemented; published {published_ods})"
            draw_curve(axes, scores.curve, label, color="0.4", linestyle=line_style, linewidth=1.2)
    draw_legend(axes, fontsize=9, handlelength=3)


def draw_grid_scores(results: PaperResults) -> Figure:
    """Plot the selection score (train ODS) of every grid configuration, with a panel per model."""
    image_count = results.summary["selection_images"]
    dataset = "BSDS500 train images" if results.is_bsds else "generated scenes, NOT BSDS500"
    figure = create_figure(13, 4.2, f"ODS on {image_count} {dataset}. The selected one is circled.")
    panels = figure.subplots(1, len(results.models), sharey=True, squeeze=False)[0]
    noise_levels = sorted(results.grid.noise.unique())
    losses, factors = list(results.grid.loss.unique()), list(results.grid.factor.unique())
    colours = assign_colours(losses, _LOSS_COLOURS)
    for axes, (model, grid) in zip(panels, results.grid.groupby("model", sort=False), strict=True):
        for (loss, factor, noise), rows in grid.groupby(["loss", "factor", "noise"]):
            style = {
                "color": colours[losses.index(loss)],
                "linestyle": _FACTOR_LINE_STYLES[factors.index(factor) % len(_FACTOR_LINE_STYLES)],
                "marker": _NOISE_MARKERS[noise_levels.index(noise) % len(_NOISE_MARKERS)],
            }
            label = f"{_describe_objective(loss, factor)}, noise {noise:g}"
            axes.plot(rows.neighbours, rows.train_ods, label=label, ms=4, lw=1, **style)
        selected = grid[grid.chosen]
        axes.plot(selected.neighbours, selected.train_ods, "ko", markersize=12, fillstyle="none")
        axes.set(title=model, xlabel="Neighbours", xticks=grid.neighbours.unique())
    panels[0].set_ylabel("ODS")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", fontsize=8)
    return figure


def draw_loss_curves(results: PaperResults) -> Figure:
    """Plot the training loss of every grid configuration, with a panel per loss and network."""
    configs = results.grid.drop_duplicates("member")
    objectives = map(_describe_objective, configs.loss, configs.factor, strict=True)
    configs = configs.assign(objective=list(objectives))
    networks, losses = list(configs.network.unique()), list(configs.objective.unique())
    caption = "Training loss, summed over layers; one line per grid configuration."
    figure = create_figure(13, 3.2 * len(losses), caption)
    panels = figure.subplots(len(losses), len(networks), squeeze=False)
    curves = results.losses.merge(
        configs[["member", "network", "objective", "neighbours"]], on="member"
    )
    lines_by_size, sizes = {}, sorted(configs.neighbours.unique())
    for (_, network, loss, size), curve in curves.groupby(
        ["member", "network", "objective", "neighbours"]
    ):
        axes = panels[losses.index(loss), networks.index(network)]
        colour = colormaps["viridis"](0.85 * (1 - (1 + sizes.index(size)) / len(sizes)))
        [lines_by_size[size]] = axes.plot(curve.step, curve.loss, color=colour, linewidth=1)
        axes.set(title=f"{network}, {loss}", xlabel="Step")
    plotted_sizes = sorted(lines_by_size)
    handles = [lines_by_size[size] for size in plotted_sizes]
    figure.legend(handles, plotted_sizes, title="Neighbours", loc="outside right upper")
    return figure


def _describe_objective(loss: str, factor: str) -> str:
    return f"{loss} loss" if factor == DEFAULT_FACTOR else f"{loss} loss, {factor} factor"
