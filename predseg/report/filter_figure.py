"""Figure 2: the learned filters, of the literal models and of those with the departures."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle

from predseg.model.catalogue import MODEL_CLASSES
from predseg.report.filter_statistics import find_gabor_filters
from predseg.report.results import PaperResults
from predseg.report.style import create_figure, set_panel_title

_FILTER_PANEL_TITLES = {
    "A": "Linear, position loss",
    "B": "Linear, factor loss",
    "C": "Linear, best contours",
    "D": "Predseg1 layer 0, and its mean weights",
    "E": "Predseg1 layer 1, position loss",
    "F": "Predseg1 layer 1, factor loss",
}
_PANELS_PER_ROW = 3
_WIDTH = 13  # inches, like the heights below
_WIDE_ROW_HEIGHT, _SQUARE_ROW_HEIGHT, _HEADING_HEIGHT = 2.7, 4.4, 0.35
_LINEAR_FILTER_COUNT, _LINEAR_COLUMN_COUNT = 50, 10

type Panels = dict[str, dict[str, np.ndarray]]  # [N, 3, h, w] filters by panel and configuration


def draw_figure2(results: PaperResults) -> Figure:
    """Draw a block of panels for each set of `results.filters`. An empty panel is omitted."""
    blocks = {
        name: _group_by_panel(filters) for name, filters in results.filters.items() if filters
    }
    caption = f"{results.describe_training()}.{'' if results.is_bsds else ' NOT BSDS500 results.'}"
    titles = {title.partition(",")[0] for panels in blocks.values() for title in panels}
    if missing := [model for model in results.models if model not in {*MODEL_CLASSES, *titles}]:
        caption += f" No filters are stored for {', '.join(missing)}."
    if not blocks:
        return create_figure(_WIDTH, 1, f"This grid has no filters to show. {caption}")
    caption += " Each filter is scaled to the range 0–1. Oriented and compact filters are framed."
    row_heights = {name: _list_row_heights(panels) for name, panels in blocks.items()}
    block_heights = [sum(heights) + _HEADING_HEIGHT for heights in row_heights.values()]
    figure = create_figure(_WIDTH, sum(block_heights) + 0.5, caption)
    subfigures = figure.subfigures(len(blocks), height_ratios=block_heights, squeeze=False)[:, 0]
    for index, (subfigure, name) in enumerate(zip(subfigures, blocks, strict=True)):
        if len(blocks) > 1 or results.is_literal:
            subfigure.suptitle(name, fontsize=14, fontweight="bold")
        _draw_block(subfigure, blocks[name], row_heights[name], letter_suffix="′" * index)
    return figure


def _group_by_panel(filters: Mapping[str, np.ndarray]) -> Panels:
    panels: Panels = defaultdict(dict)
    for key, values in filters.items():
        panel, _, label = key.partition("/")
        panels[panel][label] = values
    return panels


def _list_row_heights(panels: Panels) -> list[float]:
    """Return the height of each row of panels. A row of linear models needs less."""
    is_linear = [
        all(len(filters) == _LINEAR_FILTER_COUNT for filters in panel.values())
        for panel in panels.values()
    ]
    rows = batched(is_linear, _PANELS_PER_ROW, strict=False)
    return [_WIDE_ROW_HEIGHT if all(row) else _SQUARE_ROW_HEIGHT for row in rows]


def _draw_block(
    block: SubFigure, panels: Panels, row_heights: list[float], letter_suffix: str
) -> None:
    shape = len(row_heights), min(len(panels), _PANELS_PER_ROW)
    subfigures = block.subfigures(*shape, height_ratios=row_heights, squeeze=False).ravel()
    for subfigure, (panel, filters_by_config) in zip(subfigures, panels.items(), strict=False):
        title = _FILTER_PANEL_TITLES.get(panel)
        set_panel_title(subfigure, f"{panel}{letter_suffix}  {title}" if title else panel)
        if panel == "D":
            _draw_first_layer_filters(subfigure, filters_by_config)
        else:
            [(config_label, filters)] = filters_by_config.items()
            column_count = math.ceil(math.sqrt(len(filters)))
            if len(filters) == _LINEAR_FILTER_COUNT:
                column_count = _LINEAR_COLUMN_COUNT
            _draw_filter_mosaic(subfigure.subplots(), filters, column_count, config_label)


def _draw_first_layer_filters(panel: SubFigure, filters_by_config: dict[str, np.ndarray]) -> None:
    """Draw each configuration's three filters, and a bar chart of their mean RGB weights."""
    rows = panel.subplots(len(filters_by_config), 2, squeeze=False)
    for (mosaic_axes, bar_axes), config_label in zip(rows, filters_by_config, strict=True):
        filters = filters_by_config[config_label]
        _draw_filter_mosaic(mosaic_axes, filters, 3, config_label)
        means = filters.mean((2, 3))
        means /= np.abs(means).max(1, keepdims=True)
        for channel, colour in enumerate(["tab:red", "tab:green", "tab:blue"]):
            bar_axes.bar(np.arange(3) + (channel - 1) / 4, means[:, channel], 1 / 4, color=colour)
        bar_axes.axhline(0, color="black", linewidth=0.6)
        bar_axes.set(
            xticks=range(3), xticklabels=["1st", "2nd", "3rd"], yticks=[-1, 0, 1], ylim=(-1.1, 1.1)
        )
        bar_axes.spines[["top", "right"]].set_visible(False)


def _draw_filter_mosaic(axes: Axes, filters: np.ndarray, column_count: int, title: str) -> None:
    """Tile the [N, 3, h, w] `filters` with white separators, each min–max normalised."""
    height, width = filters.shape[2:]
    tiles = filters.transpose(0, 2, 3, 1) - filters.min((1, 2, 3), keepdims=True)
    tiles /= tiles.max((1, 2, 3), keepdims=True).clip(1e-30)
    padding = (0, -len(tiles) % column_count), (0, 1), (0, 1), (0, 0)
    tiles = np.pad(tiles, padding, constant_values=1)
    rows = tiles.reshape(-1, column_count, *tiles.shape[1:])
    axes.imshow(np.vstack([np.hstack(list(row)) for row in rows]), interpolation="none")
    for index in np.flatnonzero(find_gabor_filters(filters)):
        row, column = divmod(index, column_count)
        corner = column * (width + 1) - 0.5, row * (height + 1) - 0.5
        axes.add_patch(Rectangle(corner, width, height, fill=False, linewidth=2, clip_on=False))
    axes.set_title(title, fontsize=9)
    axes.set_axis_off()
