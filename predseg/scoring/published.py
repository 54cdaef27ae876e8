"""Precision–recall curves that are given as numbers: published files and BSDS500 references."""

import csv
import hashlib
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from predseg.errors import InputError, wrap_read_errors
from predseg.scoring.metrics import Curve

HUMANS, GPB, PIDINET = "humans", "gPb-owt-ucm", "PiDiNet"
_BSDS_TEST_DIGEST = "51ced767c104"  # of the sorted stems of the test images
_F_TOLERANCE = 0.011  # allows for values rounded to two decimals


def read_curve(path: Path | str) -> Curve:
    """Read a `*_bdry_thr.txt` file with the columns [threshold,] recall, precision and F."""
    with wrap_read_errors(path, "a precision–recall curve"):
        lines = re.sub('[,;"]', " ", Path(path).read_text("utf-8-sig")).splitlines()
        rows = np.loadtxt(lines, ndmin=2, comments=["# ", "%"])
        if rows.shape[1] not in (3, 4):
            raise ValueError(
                f"it has {rows.shape[1]} columns, "
                "but needs the columns R, P and F, optionally after a threshold"
            )
        metrics = rows[:, -3:]
        if not (in_range := (metrics >= 0) & (metrics <= 1)).all():
            raise ValueError(f"R, P and F must be in the range 0–1, not {metrics[~in_range][0]:g}")
        recall, precision, f = metrics.T
        thresholds = rows[:, 0] if rows.shape[1] == 4 else np.full(len(rows), np.nan)
        curve = Curve(thresholds, recall, precision)
        if (f_error := np.abs(curve.rows[:, 3] - f).max()) > _F_TOLERANCE:
            raise ValueError(
                "its last column is not the F-measure of the two before it "
                f"(it differs by {f_error:.3f}, above the tolerance of {_F_TOLERANCE})"
            )
        return curve


def get_curve_name(path: Path) -> str:
    """Return `PiDiNet` for the `path` `PiDiNet_bdry_thr.txt` or `PiDiNet/eval_bdry_thr.txt`."""
    name = path.stem.removesuffix("_bdry_thr")
    return path.absolute().parent.name if name == "eval" else name


def load_reference_curves(names: Iterable[str] = (HUMANS, GPB)) -> dict[str, Curve]:
    """Return the bundled BSDS500 test curves with the given `names`.

    This package computed them, from the annotations and from each method's published maps.
    """
    with Path(__file__).with_name("references.csv").open() as file:
        _, *rows = csv.reader(file)
    return {
        name: Curve(*np.array([row[1:4] for row in rows if row[0] == name], float).T)
        for name in names
    }


def validate_bsds_test_split(stems: Iterable[str], ground_truth_directory: Path) -> None:
    """Raise `InputError` unless `stems` are exactly those of the BSDS500 test images."""
    if hashlib.sha256(" ".join(sorted(stems)).encode()).hexdigest()[:12] != _BSDS_TEST_DIGEST:
        raise InputError(
            "--references applies only to BSDS500's 200 test images, "
            f"not to {ground_truth_directory}."
        )
