"""The rows of `ownership.csv` for the models for natural images, and for their comparisons."""

from pathlib import Path
from typing import Any

import pandas as pd

_PUBLISHED_SCORES_PATH = Path(__file__).with_name("published.csv")
# The value of the column `source` for each test set.
_TEST_SET_SOURCES = {"motorcycle": "real", "drawn": "procedural", "figure-ground": "real"}

Metrics = dict[str, float]


def build_natural_image_rows(
    model_metrics: dict[str, dict[str, Metrics]], baseline_metrics: dict[str, Metrics]
) -> list[dict[str, Any]]:
    """Return the rows of the models, the heuristic baselines and the published methods.

    `model_metrics` is indexed by model and then by test set. `baseline_metrics` is indexed by
    baseline, and was measured on the figure/ground benchmark.
    """
    rows = [
        _build_row(f"{test_set}/{model}", source, metrics[test_set])
        for test_set, source in _TEST_SET_SOURCES.items()
        for model, metrics in model_metrics.items()
        if (test_set, model) != ("motorcycle", "mixed")  # the data set `mixed` adds that row
    ]
    for baseline, metrics in baseline_metrics.items():
        rows.append(_build_row(f"figure-ground/{baseline}", "real", metrics))
    for method, published in pd.read_csv(_PUBLISHED_SCORES_PATH, index_col="name").iterrows():
        rows.append(_build_row(f"figure-ground/{method}", "quoted", published.dropna().to_dict()))
    return rows


def _build_row(dataset: str, source: str, metrics: Metrics) -> dict[str, Any]:
    return {"dataset": dataset, "source": source} | metrics
