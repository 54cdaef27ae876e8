"""Table escaping, filter statistics, plot layout, and the data of Figure 1."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from predseg.api import load_detector
from predseg.detectors.paper.report_data import compute_figure1_arrays
from predseg.report.comparison import draw_comparison
from predseg.report.filter_statistics import (
    compute_luminance_fraction,
    compute_rms_radius,
    count_filter_types,
    count_orientations,
    find_gabor_filters,
)
from predseg.report.markup import to_latex, to_markdown
from predseg.scoring.comparison import Comparison
from predseg.scoring.metrics import read_counts
from tests.support import ROOT

COUNTS_PATH = ROOT / "tests/released/c22b3bc/results/source/counts/linear.npz"


def test_special_characters_are_escaped_in_tables():
    table = pd.DataFrame({"model": [r"a_b|<i>&50%\x"]})
    assert r"| a\_b\|\<i\>\&50%\\x |" in to_markdown(table)
    assert r"a\_b\textbar{}\textless{}i\textgreater{}\&50\%\textbackslash{}x" in to_latex(table, "")


@pytest.mark.parametrize("sigma", [1.2, 100])
def test_filters_are_classified_at_any_window_size(sigma):
    y, x = np.indices((11, 11)) - 5
    constant = np.ones((11, 11))
    gratings = np.sin(x + y / 2), np.cos(2 * y)
    plaid, rings = np.sin(2 * x) * np.sin(2 * y), np.cos(2 * np.hypot(x, y))
    window = np.exp(-(x**2 + y**2) / (2 * sigma**2))
    opponent_weights = np.array([1, -1, 0])[:, None, None]
    filters = np.stack([constant, *gratings, plaid, rings])[:, None] * window * opponent_weights
    assert count_filter_types(filters) == {"averages": 1, "stripes": 2, "other": 2}
    assert compute_rms_radius(filters)[0] == pytest.approx(min(sigma, 20**0.5), abs=0.01)
    assert compute_luminance_fraction(filters[:1]) == pytest.approx(0)
    assert compute_luminance_fraction(np.ones((1, 3, 3, 3))) == pytest.approx(1)


def test_only_oriented_compact_filters_count_as_gabor_filters():
    y, x = np.indices((11, 11)) - 5
    window = np.exp(-((x - 1) ** 2 + y**2) / (2 * 2.5**2))
    angles = np.radians([0, 50, 175])
    gabors = [window * np.sin(1.2 * (x * np.cos(a) + y * np.sin(a))) for a in angles]
    others = [window, np.sin(1.2 * x), x, window * np.sin(2 * x) * np.sin(2 * y), 0 * window]
    filters = np.stack([*gabors, *others])[:, None].repeat(3, 1)
    assert find_gabor_filters(filters).tolist() == [True] * 3 + [False] * 5
    assert count_orientations(filters[:3]) == 2


def test_legend_does_not_overlap_the_plot():
    figure = draw_comparison(Comparison({"a long name " * 4: read_counts(COUNTS_PATH)}))
    figure.draw_without_rendering()
    legend_box, plot_box = figure.legends[0].get_window_extent(), figure.axes[0].bbox
    assert plot_box.x1 < legend_box.x0 and legend_box.x1 <= figure.bbox.x1 and plot_box.width > 400


def test_figure1_has_a_normalised_factor_and_switches_that_are_off_at_edges():
    arrays = compute_figure1_arrays(load_detector("pixel"))
    prior = norm.pdf(arrays["values"]) * np.diff(arrays["values"]).mean()
    assert prior @ arrays["on"] @ prior == pytest.approx(1 - arrays["off"], abs=0.002)
    colour_differences = np.abs(np.diff(arrays["colours"])).sum(0)
    on_probabilities = arrays["switches"][0, :, :-1]
    assert on_probabilities[colour_differences > 0.5].max() < 0.5
    assert on_probabilities[colour_differences < 0.02].min() > 0.5
