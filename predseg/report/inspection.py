"""The figures of `predseg inspect`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from predseg.io.images.encode import write_png
from predseg.report.style import create_figure

SUFFIXES = ".filters.png", ".field.png", ".switches.png", ".eigenvectors.png"
_FIGURE_WIDTH = 12  # inches
_MAX_CHANNEL_TICK_COUNT = 64


class ModelParameters(NamedTuple):
    """What one layer of a model has learned, for K offsets and C channels."""

    label: str
    channels: np.ndarray  # [C] indices, by decreasing mean precision
    filters: np.ndarray | None  # [N, 3, k, k], of the first N `channels`
    offsets: Sequence[tuple[int, int]]  # (dy, dx)
    precision: np.ndarray  # [K, C], in the order of `channels`
    prior: np.ndarray  # [K] probabilities that a switch is on


class ImageInference(NamedTuple):
    """What a model infers for one image with h×w cells."""

    image: np.ndarray  # [H, W, 3] uint8
    switch_probabilities: np.ndarray  # [K, h, w]; NaN if the neighbour is outside the map
    eigenvalues: np.ndarray  # [n]
    eigenvectors: np.ndarray  # [n, h, w]


def write_figures(parameters: ModelParameters, inference: ImageInference, prefix: Path) -> None:
    """Write one figure to `prefix` with each of `SUFFIXES`."""
    figures = (
        draw_filters(parameters),
        draw_field(parameters),
        draw_switches(parameters, inference),
        draw_eigenvectors(parameters, inference),
    )
    prefix.parent.mkdir(parents=True, exist_ok=True)
    for suffix, figure in zip(SUFFIXES, figures, strict=True):
        figure.set_dpi(120)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        write_png(Path(f"{prefix}{suffix}"), np.asarray(canvas.buffer_rgba())[..., :3])


def draw_filters(parameters: ModelParameters) -> Figure:
    """Draw each filter in RGB, with a weight of 0 as mid grey."""
    if (filters := parameters.filters) is None:
        caption = f"{parameters.label}: no filters, as the network passes no gradient to its input."
        return create_figure(_FIGURE_WIDTH, 1, caption)
    caption = (
        f"{parameters.label}: the filters of {len(filters)} of {len(parameters.channels)} "
        f"channels, by decreasing precision. Each is the mean gradient of one cell with respect to "
        f"{filters.shape[2]}×{filters.shape[3]} pixels. Grey is 0."
    )
    figure, panels = _create_panels(len(filters), filters.shape[2:], caption)
    for axes, channel, weights in zip(panels, parameters.channels, filters, strict=False):
        colours = 0.5 + 0.5 * weights.transpose(1, 2, 0) / max(np.abs(weights).max(), 1e-30)
        axes.imshow(colours, interpolation="nearest")
        axes.set_title(f"channel {channel}", fontsize=8)
    return figure


def draw_field(parameters: ModelParameters) -> Figure:
    """Draw the precision of each offset and channel, and each offset's prior."""
    offset_count, channels = len(parameters.offsets), parameters.channels
    caption = f"{parameters.label}: the parameters of each offset's factor."
    figure = create_figure(_FIGURE_WIDTH, 2 + 0.2 * offset_count, caption)
    precision_axes, prior_axes = figure.subplots(1, 2, sharey=True, width_ratios=[4, 1])
    heat_map = precision_axes.imshow(
        parameters.precision, norm=LogNorm(), aspect="auto", interpolation="nearest"
    )
    figure.colorbar(heat_map, ax=precision_axes, pad=0.01, fraction=0.03)
    ticks = range(0, len(channels), math.ceil(len(channels) / _MAX_CHANNEL_TICK_COUNT))
    precision_axes.set_xticks(ticks, channels[ticks], fontsize=6)
    precision_axes.set_yticks(range(offset_count), list(map(str, parameters.offsets)), fontsize=8)
    precision_axes.set(title="Precision c", xlabel="Channel", ylabel="Offset (dy, dx)")
    prior_axes.barh(range(offset_count), parameters.prior)
    prior_axes.xaxis.set_major_locator(MaxNLocator(4))
    prior_axes.set(title="Prior p of the switch")
    return figure


def draw_switches(parameters: ModelParameters, inference: ImageInference) -> Figure:
    """Draw the image, and for each offset the probability that each cell's switch is on."""
    probabilities = inference.switch_probabilities
    caption = (
        f"{parameters.label}: the probability that each cell is connected to its neighbour at an "
        "offset (dy, dx)."
    )
    figure, panels = _create_image_panels(inference.image, len(probabilities), caption)
    for axes, offset, values in zip(panels, parameters.offsets, probabilities, strict=True):
        heat_map = _draw_cells(axes, values, inference.image, cmap="viridis", vmin=0, vmax=1)
        axes.set_title(str(offset), fontsize=9)
    figure.colorbar(heat_map, ax=figure.axes, shrink=0.5, pad=0.01)
    return figure


def draw_eigenvectors(parameters: ModelParameters, inference: ImageInference) -> Figure:
    """Draw the image, and each eigenvector on its own symmetric colour scale."""
    caption = (
        f"{parameters.label}: the non-trivial eigenvectors of the graph Laplacian with the "
        "smallest eigenvalues λ. Their gradients are the contours. White is 0; signs are arbitrary."
    )
    figure, panels = _create_image_panels(inference.image, len(inference.eigenvalues), caption)
    for axes, eigenvalue, values in zip(
        panels, inference.eigenvalues, inference.eigenvectors, strict=True
    ):
        limit = np.abs(values).max()
        _draw_cells(axes, values, inference.image, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_title(f"λ = {eigenvalue:.2g}", fontsize=9)
    return figure


def _draw_cells(axes: Axes, values: np.ndarray, image: np.ndarray, **style: Any) -> AxesImage:
    """Draw [h, w] `values` in the proportions of `image`, as strides may differ between axes."""
    return axes.imshow(values, extent=(0, image.shape[1], image.shape[0], 0), **style)


def _create_image_panels(image: np.ndarray, count: int, caption: str) -> tuple[Figure, list[Axes]]:
    """Return a figure whose first panel shows `image`, and its `count` other panels."""
    figure, (image_axes, *panels) = _create_panels(count + 1, image.shape[:2], caption)
    image_axes.imshow(image)
    return figure, panels


def _create_panels(count: int, shape: Sequence[int], caption: str) -> tuple[Figure, list[Axes]]:
    """Return a landscape figure with `count` panels for images of `shape` (height, width)."""
    aspect_ratio = float(np.clip(shape[0] / shape[1], 0.1, 4))
    column_count = min(math.ceil(math.sqrt(1.5 * count * aspect_ratio)), count)
    row_count = math.ceil(count / column_count)
    panel_height = min(_FIGURE_WIDTH / column_count * aspect_ratio, 4)
    figure = create_figure(_FIGURE_WIDTH, 0.5 + row_count * (panel_height + 0.2), caption)
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    for axes in panels:
        axes.set_axis_off()
    return figure, panels
