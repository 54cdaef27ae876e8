"""Contour, ownership and oriented scores, computed from the BSDS500 protocol's pixel matches."""

import math
from dataclasses import dataclass

import numpy as np

from predseg.ownership.ground_truth import GroundTruth, compute_contour_mask
from predseg.scoring import bitmaps
from predseg.scoring.matching import Matcher
from predseg.scoring.metrics import BoundaryScores
from predseg.scoring.protocol import DEFAULT_TOLERANCE

# The columns of the counts. The first four are those of `count_matches`.
_MATCHED_ANNOTATED, _ANNOTATED, _MATCHED_PREDICTED, _PREDICTED = range(4)
_CORRECT, _MATCHED_AT_OVERLAPS, _CORRECT_AT_OVERLAPS = range(4, 7)

_CURVE_METRICS = "ods", "ois", "ap"


@dataclass(frozen=True)
class OwnershipScores:
    """The scores of a set of images."""

    thresholds: np.ndarray
    counts: np.ndarray  # [images, thresholds, 7], from `count_ownership_matches`

    @property
    def contours(self) -> BoundaryScores:
        """The boundary scores, which ignore the side."""
        return BoundaryScores(self.thresholds, self.counts[..., :4])

    @property
    def oriented(self) -> BoundaryScores:
        """The oriented scores of DOOBNet: precision requires the correct side, recall does not."""
        columns = [_MATCHED_ANNOTATED, _ANNOTATED, _CORRECT, _PREDICTED]
        return BoundaryScores(self.thresholds, self.counts[..., columns])

    def get_summary_metrics(self) -> dict[str, float]:
        """Return ODS, OIS and AP, their oriented versions, and two side accuracies.

        The accuracies use the threshold nearest to the ODS threshold, and are NaN without matches.
        """
        unoriented = self.contours.get_summary_metrics()
        oriented = self.oriented.get_summary_metrics()
        totals = self.counts.sum(0)[np.abs(self.thresholds - unoriented["threshold"]).argmin()]
        return {
            **{name: unoriented[name] for name in _CURVE_METRICS},
            "ownership_accuracy": _divide_or_nan(totals[_CORRECT], totals[_MATCHED_PREDICTED]),
            **{f"oriented_{name}": oriented[name] for name in _CURVE_METRICS},
            "overlap_accuracy": _divide_or_nan(
                totals[_CORRECT_AT_OVERLAPS], totals[_MATCHED_AT_OVERLAPS]
            ),
        }


def count_ownership_matches(
    strength: np.ndarray,
    side: np.ndarray,
    true_side: np.ndarray,
    overlaps: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Match `strength` ([H, W]) to the true contours, and return [thresholds, 7] pixel counts.

    `side` and `true_side` are [2, H, W], and the true contours are where `true_side` is nonzero. A
    match is correct if its two sides differ by less than 90°. The last two columns count only the
    matches whose annotated pixel is in the mask `overlaps`.
    """
    annotation = thin_to_bitmap(compute_contour_mask(true_side))
    annotated_count = bitmaps.count_pixels(annotation)
    matcher = Matcher(annotation.shape, DEFAULT_TOLERANCE * math.hypot(*strength.shape))
    rows = []
    for threshold in thresholds:
        prediction = thin_to_bitmap(strength >= threshold)
        (y, x), (true_y, true_x) = matcher.find_pairs(prediction, annotation).transpose(1, 2, 0)
        is_correct = (side[:, y, x] * true_side[:, true_y, true_x]).sum(0) > 0
        is_overlap = overlaps[true_y, true_x]
        boundary_counts = len(y), annotated_count, len(y), bitmaps.count_pixels(prediction)
        side_counts = is_correct.sum(), is_overlap.sum(), is_correct[is_overlap].sum()
        rows.append([*boundary_counts, *side_counts])
    return np.array(rows)


def count_correct_sides(side: np.ndarray, ground_truth: GroundTruth) -> tuple[int, int]:
    """Return at how many true contour pixels `side` is within 90° of the true side, and the total.

    Whether a contour was detected there is irrelevant.
    """
    is_correct = (side * ground_truth.side).sum(0) > 0
    return int(is_correct.sum()), int(ground_truth.contours.sum())


def thin_to_bitmap(mask: np.ndarray) -> np.ndarray:
    """Return `mask` ([H, W] bool) as a packed bitmap, thinned to a width of one pixel."""
    bitmap = bitmaps.pack(mask)
    bitmaps.thin(bitmap)
    return bitmap


def _divide_or_nan(numerator: int, denominator: int) -> float:
    return float(numerator / denominator) if denominator else math.nan
