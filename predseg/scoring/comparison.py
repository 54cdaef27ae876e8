"""Comparing several detectors on the same images, with paired bootstrap intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from predseg.scoring.metrics import BoundaryScores, Curve
from predseg.scoring.region_benchmark import RegionScores
from predseg.scoring.statistics import compute_percentile_interval, resample_metrics

_BOUND_SUFFIXES = "_low", "_high"
_RESAMPLED_METRICS = "ods", "ois", "ap"


@dataclass(frozen=True)
class Comparison:
    """The scores of several detectors on the same images. `str` formats them for a terminal.

    Parameters
    ----------
    scores : mapping of str to BoundaryScores
        The boundary scores by detector name. The first detector is the baseline, with which every
        other one is compared on the same bootstrap resamples.
    regions : mapping of str to RegionScores, optional
        The region scores of every detector in `scores`.
    published : mapping of str to Curve, optional
        Published curves by name. They have no per-image counts, so no OIS and no intervals.
    """

    scores: Mapping[str, BoundaryScores]
    regions: Mapping[str, RegionScores] = field(default_factory=dict)
    published: Mapping[str, Curve] = field(default_factory=dict)

    @cached_property
    def headlines(self) -> dict[str, dict[str, float]]:
        """The summary metrics as {name: {metric: value}}, which `predseg score --json` prints.

        `ods`, `ois` and `ap` have 95% intervals: `ods_low`, `ods_high` and so on. Every detector
        after the first also has `ods_difference` and so on, with intervals named in the same way.
        """
        rows = {name: scores.get_summary_metrics() for name, scores in self.scores.items()}
        samples = {name: resample_metrics(scores) for name, scores in self.scores.items()}
        baseline = next(iter(rows))
        for name, row in rows.items():
            if self.regions:
                row |= self.regions[name].get_summary_metrics()
            for metric, values in samples[name].items():
                row |= _compute_bounds(metric, values)
            if name != baseline:
                for metric, values in samples[name].items():
                    key = f"{metric}_difference"
                    row[key] = row[metric] - rows[baseline][metric]
                    row |= _compute_bounds(key, values - samples[baseline][metric])
        for name, curve in self.published.items():
            row = curve.get_summary_metrics()
            if len(curve.thresholds) == 1:  # a single point has no AP or R50
                row = {metric: row[metric] for metric in ("ods", "precision", "recall")}
            rows[name] = row
        return rows

    def format_rows(self) -> list[list[str]]:
        """Format `headlines` as a table, with each interval in the cell of its metric.

        Returns
        -------
        list of list of str
            The header, then one row for each detector and each published curve.
        """
        keys = dict.fromkeys(key for row in self.headlines.values() for key in row)
        metrics = [key for key in keys if not key.endswith(_BOUND_SUFFIXES)]
        rows = [
            [name, *(_format_with_interval(row, metric) for metric in metrics)]
            for name, row in self.headlines.items()
        ]
        return [["model", *metrics], *rows]

    def __str__(self) -> str:
        """Return the metrics and their intervals as two tables, so that they fit a terminal."""
        rows, (baseline, *others) = self.headlines, self.scores
        metrics = [key for key in rows[baseline] if not key.endswith(_BOUND_SUFFIXES)]
        metric_table = [["", *metrics]]
        for name, row in rows.items():
            cells = (f"{row[metric]:.4f}" if metric in row else "" for metric in metrics)
            metric_table.append([name, *cells])

        def format_intervals(name: str, suffix: str = "") -> list[str]:
            keys = (metric + suffix for metric in _RESAMPLED_METRICS)
            return [_format_with_interval(rows[name], key) for key in keys]

        interval_table = [
            ["95% bootstrap intervals", *_RESAMPLED_METRICS],
            *([name, *format_intervals(name)] for name in self.scores),
            *([f"{name} - {baseline}", *format_intervals(name, "_difference")] for name in others),
        ]
        return f"{_align_columns(metric_table)}\n\n{_align_columns(interval_table)}"


def _compute_bounds(metric: str, samples: np.ndarray) -> dict[str, float]:
    bounds = zip(_BOUND_SUFFIXES, compute_percentile_interval(samples), strict=True)
    return {metric + suffix: bound for suffix, bound in bounds}


def _format_with_interval(row: Mapping[str, float], metric: str) -> str:
    """Return `value [low, high]`, `value` if `row` has no bounds, or "" if it has no `metric`."""
    if metric not in row:
        return ""
    spec = "+.4f" if metric.endswith("difference") else ".4f"
    value = format(row[metric], spec)
    bounds = [
        format(row[metric + suffix], spec) for suffix in _BOUND_SUFFIXES if metric + suffix in row
    ]
    return f"{value} [{', '.join(bounds)}]" if bounds else value


def _align_columns(table: list[list[str]]) -> str:
    """Join the rows of `table`, with the first column left-aligned and the others right-aligned."""
    name_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
        for name, *cells in table
    )
