"""Boundary metrics from pixel counts: precision–recall curves, ODS, OIS, AP and R50."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

_INTERPOLATION_WEIGHTS = np.linspace(0, 1, 100)  # between two consecutive thresholds


class OperatingPoint(NamedTuple):
    """One point of a precision–recall curve, with its threshold and F-measure."""

    threshold: float
    recall: float
    precision: float
    f: float


@dataclass(frozen=True)
class Curve:
    """A precision–recall curve, as three [T] arrays. Unknown thresholds are NaN."""

    thresholds: np.ndarray
    recall: np.ndarray
    precision: np.ndarray

    @classmethod
    def from_counts(cls, thresholds: np.ndarray, counts: np.ndarray) -> Self:
        """Return the curve of [T, 4] `counts`."""
        return cls(thresholds, *compute_recall_precision_f(counts)[:2])

    @property
    def rows(self) -> np.ndarray:
        """The [T, 4] table of threshold, recall, precision and F."""
        f = _compute_f_measure(self.recall, self.precision)
        return np.column_stack([self.thresholds, self.recall, self.precision, f])

    @property
    def best_point(self) -> OperatingPoint:
        """The point of highest F, interpolated at 100 points between consecutive thresholds."""
        rows = self.rows
        next_rows = np.concatenate([rows[1:], rows[-1:]])
        # F on a segment is bounded by the F of its highest recall and its highest precision, so
        # segments whose bound is below the best F at a threshold are skipped.
        upper_bounds = _compute_f_measure(*np.maximum(rows, next_rows)[:, 1:3].T)
        is_candidate = upper_bounds >= rows[:, 3].max()
        starts, deltas = rows[is_candidate, None, :3], (next_rows - rows)[is_candidate, None, :3]
        points = (starts + _INTERPOLATION_WEIGHTS[:, None] * deltas).reshape(-1, 3)
        f = _compute_f_measure(points[:, 1], points[:, 2])
        return OperatingPoint(*map(float, [*points[f.argmax()], f.max()]))

    @property
    def ap(self) -> float:
        """The average precision at recall 0, 0.01, …, 1. Precision is 0 outside the curve."""
        recall, first_indices = np.unique(self.recall, return_index=True)
        if len(recall) < 2:
            return 0.0
        precision = self.precision[first_indices]
        samples = np.interp(np.arange(101) / 100, recall, precision, left=0, right=0)
        return float(samples.sum() / 100)

    @property
    def r50(self) -> float:
        """The recall at precision 0.5, or at the lowest precision if that is higher."""
        has_recall = self.recall >= 1e-3
        precision, first_indices = np.unique(self.precision[has_recall], return_index=True)
        recall = self.recall[has_recall][first_indices]
        return float(np.interp(0.5, precision, recall, right=0)) if len(first_indices) else 0.0

    def get_summary_metrics(self) -> dict[str, float]:
        """Return ODS, AP and R50, and the precision, recall and threshold (if known) at ODS."""
        threshold, recall, precision, f = self.best_point
        metrics = {
            "ods": f,
            "ap": self.ap,
            "r50": self.r50,
            "precision": precision,
            "recall": recall,
        }
        return metrics if np.isnan(threshold) else metrics | {"threshold": threshold}


@dataclass(frozen=True)
class BoundaryScores:
    """The result of the boundary benchmark on N images at T thresholds.

    Parameters
    ----------
    thresholds : [T] float array
        The thresholds, in ascending order.
    counts : [N, T, 4] int array
        Matched and all annotated pixels (summed over annotators), then matched and all predicted
        pixels. Every metric is computed from these.
    """

    thresholds: np.ndarray
    counts: np.ndarray

    @property
    def pooled(self) -> Curve:
        """The precision–recall curve of the counts summed over images."""
        return Curve.from_counts(self.thresholds, self.counts.sum(0))

    @property
    def curve(self) -> np.ndarray:
        """The [T, 4] table of threshold, recall, precision and F over all images."""
        return self.pooled.rows

    @property
    def ods(self) -> OperatingPoint:
        """The `threshold`, `recall`, `precision` and `f` at the optimal data set scale."""
        return self.pooled.best_point

    @property
    def ois(self) -> tuple[float, ...]:
        """The (recall, precision, F) at the optimal image scale: each image's best threshold."""
        return tuple(map(float, compute_recall_precision_f(self.best_counts.sum(0))))

    @property
    def ap(self) -> float:
        """The average precision."""
        return self.pooled.ap

    @property
    def r50(self) -> float:
        """The recall at precision 0.5, or at the lowest precision if that is higher."""
        return self.pooled.r50

    @property
    def per_image(self) -> list[OperatingPoint]:
        """The interpolated point of highest F for each of the N images."""
        return [Curve.from_counts(self.thresholds, counts).best_point for counts in self.counts]

    @property
    def per_image_at_ods(self) -> np.ndarray:
        """The [N] F-measures of the images at the threshold nearest to the ODS threshold."""
        nearest = np.abs(self.thresholds - self.ods.threshold).argmin()
        return compute_recall_precision_f(self.counts[:, nearest])[2]

    @property
    def best_counts(self) -> np.ndarray:
        """The [N, 4] counts at each image's threshold of highest F; on a tie, the first."""
        best_indices = compute_recall_precision_f(self.counts)[2].argmax(1)
        return self.counts[np.arange(len(best_indices)), best_indices]

    def get_summary_metrics(self) -> dict[str, float]:
        """Return the scalar metrics by name.

        Returns
        -------
        dict of str to float
            `ods` and `ois` (F-measures), `ap`, `r50`, and the `precision`, `recall` and
            `threshold` at ODS.
        """
        metrics = self.pooled.get_summary_metrics()
        return {"ods": metrics["ods"], "ois": self.ois[2]} | metrics


def compute_recall_precision_f(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the recall, precision and F-measure of [..., 4] `counts`, with 0/0 as 0."""
    recall = _divide_safely(counts[..., 0], counts[..., 1])
    precision = _divide_safely(counts[..., 2], counts[..., 3])
    return recall, precision, _compute_f_measure(recall, precision)


def write_counts(path: Path, scores: BoundaryScores) -> None:
    """Write the thresholds and counts of `scores` to the `.npz` file `path`."""
    np.savez_compressed(path, thresholds=scores.thresholds, counts=scores.counts.astype(np.int32))


def read_counts(path: Path) -> BoundaryScores:
    """Read the scores that `write_counts` wrote to `path`."""
    with np.load(path) as file:
        return BoundaryScores(file["thresholds"], file["counts"].astype(np.int64))


def _compute_f_measure(recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    return _divide_safely(2 * recall * precision, recall + precision)


def _divide_safely(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator == 0, 1, denominator)
