"""The ownership report: `ownership.csv`, and figures like the supplement's S1–S7.

Everything is drawn from the scores and examples in a `source/` directory, without a model.
"""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from predseg.io.files import read_json
from predseg.ownership.coding import encode_side
from predseg.ownership.datasets.catalogue import DATASETS
from predseg.ownership.examples import load_sample_images
from predseg.ownership.ground_truth import GroundTruth, unpack_crop
from predseg.ownership.overlay import CHANNEL_COLOURS, draw_overlay
from predseg.report.style import create_figure, save_figure

# The first columns of the table. Any others follow in alphabetical order.
_COLUMNS = ["dataset", "ods", "ois", "ap", "ownership_accuracy", "oriented_ods", "source"]
_COLUMNS += ["oriented_ois", "oriented_ap", "overlap_accuracy", "canny_ods", "convex_accuracy"]

_FIGURE_WIDTH, _SAMPLE_ROW_HEIGHT = 9, 2.2  # inches
_LEGEND = "Orange: the owner is below or to the left. Blue: above or to the right."


class Example(NamedTuple):
    """The contents of a file from `save_example`."""

    image: np.ndarray
    ground_truth: GroundTruth
    prediction: GroundTruth  # thresholded, and therefore in the same format

    @classmethod
    def read(cls, path: Path) -> Example:
        with np.load(path) as arrays:
            return cls(*unpack_crop(arrays["truth"]), unpack_crop(arrays["predicted"])[1])


# For each row label, the function that renders an example as an RGB array.
RowRenderers = dict[str, Callable[[Example], np.ndarray]]


def write_ownership_report(source_directory: Path, output_directory: Path) -> None:
    """Write the figures into `output_directory`, and the table to `<output_directory>.csv`."""
    table = pd.DataFrame(read_json(source_directory / "scores.json"))
    table = table.reindex(columns=[*_COLUMNS, *table.columns.difference(_COLUMNS)])
    table.to_csv(output_directory.with_suffix(".csv"), index=False, float_format="%.4f")
    shutil.copyfile(source_directory / "provenance.json", output_directory / "provenance.json")
    if prediction_paths := sorted(source_directory.glob("samples/*.npz")):
        figure = _draw_samples(load_sample_images(), prediction_paths)
        save_figure(figure, output_directory / "photographs")
    # Custom data may not be redistributed, so a prefix distinguishes its figures.
    for subdirectory, prefix in ("examples", ""), ("private", "private-"):
        for dataset, source in zip(table.dataset, table.source, strict=True):
            if (directory := source_directory / subdirectory / dataset).is_dir():
                output_stem = output_directory / f"{prefix}{dataset}"
                _write_dataset_figures(dataset, source, directory, output_stem)


def _write_dataset_figures(dataset: str, source: str, directory: Path, output_stem: Path) -> None:
    """Draw the examples in `directory`. `source` is the table's value for `dataset`."""
    examples = list(map(Example.read, sorted(directory.glob("scene*.npz"))))
    caption = f"Test scenes of {dataset} ({source})."
    save_figure(_draw_ground_truth(examples, caption), Path(f"{output_stem}-truth"))
    save_figure(_draw_results(examples, caption), Path(f"{output_stem}-results"))
    if categories := DATASETS[dataset].categories:
        figure = _draw_categories(examples, categories, caption)
        save_figure(figure, Path(f"{output_stem}-categories"))
    motorcycle = Example.read(directory / "motorcycle.npz")
    caption = f"Middlebury's motorcycle, with truth from its disparity. Trained on {dataset}."
    save_figure(_draw_side_by_side(motorcycle, caption), Path(f"{output_stem}-motorcycle"))


def _draw_ground_truth(examples: Sequence[Example], caption: str) -> Figure:
    """Draw each image, its contours and their coding, as in figures S1 and S4."""
    rows: RowRenderers = {
        "image": lambda example: example.image,
        "contours": lambda example: np.dstack([255 * ~example.ground_truth.contours] * 3),
        "two-channel coding": lambda example: _render_coding(example.ground_truth.side),
    }
    return _draw_grid(examples, rows, f"{caption} {_LEGEND}")


def _draw_results(examples: Sequence[Example], caption: str) -> Figure:
    """Draw the true and the predicted ownership, as in figures S2, S5 and S7."""
    rows: RowRenderers = {
        "image": lambda example: example.image,
        "true ownership": lambda example: _render_overlay(example.image, example.ground_truth),
        "TcNet": lambda example: _render_overlay(example.image, example.prediction),
        "yellow true, red TcNet": _render_comparison,
    }
    return _draw_grid(examples, rows, f"{caption} The glow lies on the owner's side.\n{_LEGEND}")


def _draw_categories(examples: Sequence[Example], names: Sequence[str], caption: str) -> Figure:
    """Draw the predicted contours of each category in `names`, as in figures S3 and S6."""
    rows: RowRenderers = {
        "TcNet": lambda example: _render_overlay(example.image, example.prediction)
    }
    for category, name in enumerate(names, start=1):
        rows[f"TcNet: {name}"] = partial(_render_category, category)
    return _draw_grid(examples, rows, f"{caption} {_LEGEND}")


def _draw_side_by_side(example: Example, caption: str) -> Figure:
    height, width = example.image.shape[:2]
    figure = create_figure(_FIGURE_WIDTH, 0.7 + _FIGURE_WIDTH / 2 * height / width, caption)
    panels = {"true ownership": example.ground_truth, "TcNet": example.prediction}
    for axes, (title, annotation) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.imshow(_render_overlay(example.image, annotation))
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def _draw_samples(images: dict[str, np.ndarray], prediction_paths: Sequence[Path]) -> Figure:
    """Draw one row per model, whose npz file contains a packed prediction for each image name."""
    aspect_ratios = [image.shape[1] / image.shape[0] for image in images.values()]
    row_count = len(prediction_paths)
    figure = create_figure(
        _SAMPLE_ROW_HEIGHT * sum(aspect_ratios),
        0.6 + row_count * _SAMPLE_ROW_HEIGHT,
        f"The glow lies on the nearer side. {_LEGEND}",
    )
    grid = figure.subplots(row_count, len(images), squeeze=False, width_ratios=aspect_ratios)
    for row_axes, path in zip(grid, prediction_paths, strict=True):
        row_axes[0].set_ylabel(path.stem)
        with np.load(path) as predictions:
            for axes, (name, image) in zip(row_axes, images.items(), strict=True):
                axes.imshow(_render_overlay(image, unpack_crop(predictions[name])[1]))
                axes.set(xticks=[], yticks=[])
    return figure


def _draw_grid(examples: Sequence[Example], rows: RowRenderers, caption: str) -> Figure:
    """Draw one column per example, and one row per entry of `rows`."""
    height, width = examples[0].image.shape[:2]
    column_count = max(len(examples), 2)
    figure_height = 0.5 + len(rows) * _FIGURE_WIDTH / column_count * height / width
    figure = create_figure(_FIGURE_WIDTH, figure_height, caption)
    grid = figure.subplots(len(rows), len(examples), squeeze=False)
    for row_axes, (label, render) in zip(grid, rows.items(), strict=True):
        row_axes[0].set_ylabel(label, fontsize=8)
        for axes, example in zip(row_axes, examples, strict=True):
            axes.imshow(render(example))
            axes.set(xticks=[], yticks=[])
    return figure


def _render_overlay(image: np.ndarray, annotation: GroundTruth) -> np.ndarray:
    return np.asarray(draw_overlay(image, annotation.contours, annotation.side))


def _render_coding(side: np.ndarray) -> np.ndarray:
    return np.einsum("kyx,kc->yxc", encode_side(side), np.array(CHANNEL_COLOURS, np.uint8))


def _render_category(category: int, example: Example) -> np.ndarray:
    return _render_coding(example.prediction.side * (example.prediction.categories == category))


def _render_comparison(example: Example) -> np.ndarray:
    """Return the darkened image with the true contours in yellow and the predicted ones in red."""
    canvas = np.dstack([example.image.mean(2) * 0.6] * 3).astype(np.uint8)
    canvas[example.ground_truth.contours] = 255, 230, 0
    canvas[example.prediction.contours] = 255, 40, 40
    return canvas
