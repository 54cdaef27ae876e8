"""The report's source data that is computed from trained models: the grid, and Figures 1 and 2.

It is not in `predseg.report`, which only reads these results and does not import torch.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from predseg.data.image_sources import get_sample_directory
from predseg.detectors.paper.detector import Detector
from predseg.detectors.paper.inspection import MAX_FILTER_COUNT, compute_effective_filters
from predseg.io.images.decode import read_rgb
from predseg.io.weight_header import read_header
from predseg.model.catalogue import BUILT_IN_NAMES, DEFAULT_FACTOR, parse_model_name
from predseg.model.model import Model
from predseg.model.networks.layers import WindowedConv2d
from predseg.model.params import ModelParams
from predseg.model.weights import find_custom_code, load_weights
from predseg.scoring.metrics import read_counts

_GRID_AXES = "network", "neighbours", "noise", "loss", "factor"
_LOSS_CURVE_POINT_COUNT = 50

# Figure 1
_SAMPLE_NAME = "coffee.png"
_CROP_CENTRE = 0.43, 0.635  # as fractions of the height and the width
_CROP_SIDE_LENGTH = 16  # in cells
_PLOTTED_PRECISION = 4.0  # far below a trained value, so that the factor's shape is visible

# Figure 2
_PANEL_D_MODEL_COUNT = 3


def build_grid_row(weights_path: Path, losses: np.ndarray, counts_path: Path) -> dict[str, Any]:
    """Return the row of `grid.csv` for one grid configuration.

    `losses` has one value for each training step. `counts_path` has the boundary counts of the
    train split.
    """
    header, scores = read_header(weights_path), read_counts(counts_path).get_summary_metrics()
    model_params = ModelParams(**header["model"])
    return (
        {"member": model_params.label}
        | {name: getattr(model_params, name) for name in _GRID_AXES}
        | {
            "steps": len(losses),
            "crops": len(losses) * header["notes"]["train"]["batch"],
            "first_loss": pd.Series(losses[:5]).mean(),
            "last_loss": pd.Series(losses[len(losses) * 9 // 10 :]).mean(),
        }
        | {f"train_{name}": scores[name] for name in ("ods", "ois", "ap")}
    )


def build_loss_curves(losses_by_label: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return `losses.csv`: each grid configuration's loss, averaged over bins of steps."""
    rows = []
    for label, losses in losses_by_label.items():
        bins = np.array_split(np.arange(len(losses)), _LOSS_CURVE_POINT_COUNT)
        rows += [(label, steps[-1] + 1, losses[steps].mean()) for steps in bins if len(steps)]
    return pd.DataFrame(rows, columns=["member", "step", "loss"])


def compute_figure1_arrays(detector: Detector) -> dict[str, np.ndarray]:
    """Return the arrays of `figure1.npz`: the switches of `detector`, and the pairwise factor."""
    return _compute_switch_arrays(detector) | _compute_factor_arrays(detector.model)


def select_filters(
    grid: pd.DataFrame, weight_paths: Mapping[str, Path], references: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """Return the filters of Figure 2, from the configurations in `grid` with the best train ODS.

    `weight_paths` maps each configuration's label to its weight file, and `references` locates
    custom code by component id. The result maps `<panel>/<label>` to [filters, input channels,
    height, width]. A panel is one of the paper's letters, or else its title.
    """
    filters_by_key = {}
    for panel, rows in _select_panel_rows(grid):
        for model_name, label in zip(rows.model, rows.member, strict=True):
            path, layer = weight_paths[label], parse_model_name(model_name).layer
            model, _ = load_weights(path, **find_custom_code(path, references))
            if (filters := _extract_sorted_filters(model, layer)) is not None:
                filters_by_key[f"{panel}/{label}"] = filters
    return filters_by_key


def _select_panel_rows(grid: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each panel of Figure 2 with its rows of `grid`, which may be none."""
    ranked = grid.sort_values("train_ods", ascending=False, kind="stable")
    linear, layer0, layer1 = (
        ranked[ranked.model == model] for model in ("linear", "predseg1-layer0", "predseg1-layer1")
    )

    def select_best(rows: pd.DataFrame, loss: str) -> pd.DataFrame:
        rows = rows[(rows.loss == loss) & (rows.factor == DEFAULT_FACTOR)]
        # Panel C shows the selected linear model, so A and B show another if there is one.
        is_repeated = rows.chosen & (rows.model == "linear")
        return (rows if is_repeated.all() else rows[~is_repeated])[:1]

    yield "A", select_best(linear, "position")
    yield "B", select_best(linear, "factor")
    yield "C", linear[linear.chosen]
    yield "D", layer0[:_PANEL_D_MODEL_COUNT]
    yield "E", select_best(layer1, "position")
    yield "F", select_best(layer1, "factor")
    for title, rows in ("Linear", linear), ("Predseg1 layer 1", layer1):
        for component in "loss", "factor":
            for name in sorted(set(rows[component]) - set(BUILT_IN_NAMES[component])):
                yield f"{title}, {name} {component}", rows[rows[component] == name][:1]
    custom_rows = grid[grid.chosen & ~grid.network.isin(BUILT_IN_NAMES["network"])]
    for model in custom_rows.model:
        yield f"{model}, best contours", custom_rows[custom_rows.model == model]


def _compute_switch_arrays(detector: Detector) -> dict[str, np.ndarray]:
    """Return a crop of a feature map, and its switch probabilities to the right and downwards."""
    image = read_rgb(get_sample_directory() / _SAMPLE_NAME)
    features, connectivity = detector.features(image), detector.connectivity(image)
    centre = np.multiply(features.shape[1:], _CROP_CENTRE)
    top, left = top_left = (centre - _CROP_SIDE_LENGTH / 2).clip(0).astype(int)
    crop = np.s_[:, top : top + _CROP_SIDE_LENGTH, left : left + _CROP_SIDE_LENGTH]
    colours = features.take(range(3), 0, mode="wrap")
    colours -= colours.min((1, 2), keepdims=True)
    colours /= colours.max((1, 2), keepdims=True).clip(1e-6)
    offset_indices = [connectivity.offsets.index(offset) for offset in ((0, 1), (1, 0))]
    box_in_cells = np.array([top_left, top_left + colours[crop].shape[1:]]) - 0.5
    return {
        "member": np.array(detector.model.params.label),
        "picture": image[::2, ::2],
        "box": (box_in_cells * connectivity.stride + connectivity.origin) / 2,
        "colours": colours[crop],
        "switches": expit(connectivity.log_odds[offset_indices][crop]),
    }


@torch.no_grad()
def _compute_factor_arrays(model: Model) -> dict[str, np.ndarray]:
    """Return the factor with the switch on and off, for each pair of values of one feature."""
    field, values = model.create_field(1, 4).eval(), torch.linspace(-3, 3, 121)
    field.log_precision.fill_(np.log(_PLOTTED_PRECISION))
    pairs = torch.cartesian_prod(values, values)[None, None]  # a feature map with one pair per row
    odds = field(pairs)[0, field.offsets.index((0, 1)), :, 0].exp().view(len(values), -1)
    off_factor = 1 - field.prior_logit[0].sigmoid()
    return {"values": values.numpy(), "on": (off_factor * odds).numpy(), "off": off_factor.numpy()}


def _extract_sorted_filters(model: Model, layer: int) -> np.ndarray | None:
    """Return the filters of `layer`, sorted by decreasing mean precision in its field.

    Those of a custom network are input gradients, and None if it does not propagate any.
    """
    precision = model.get_parameter(f"fields.{layer}.log_precision").detach().exp()
    channels = precision.mean(0).argsort(descending=True)[:MAX_FILTER_COUNT].numpy()
    if "network" in model.custom_code:
        return compute_effective_filters(model.copy_first_layers(layer + 1), channels)
    module = model.network.get_submodule("deeper.0" if layer else "first")
    filters = (
        module.filters if isinstance(module, WindowedConv2d) else module.get_parameter("weight")
    )
    return filters.numpy(force=True)[channels]
