# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["pyEdgeEval==0.2.8", "opencv-python-headless", "pymatreader", "scipy<2"]
#
# [tool.uv.extra-build-variables]
# # Debian's Python makes this warning an error. CXXFLAGS would also replace its -O2.
# pyEdgeEval = { CPPFLAGS = "-Wno-error=format-security" }
# ///
"""Print the seconds that pyEdgeEval takes to score the .npz file named on the command line.

uv runs this script in a separate environment: pyEdgeEval's setup.py fails on Python 3.13 and later.
"""

import contextlib
import sys
import time

import numpy as np


def measure_seconds(case_path: str) -> float:
    """Time the evaluation alone, without start-up, imports and reading the inputs."""
    from pyEdgeEval.common.binary_label import evaluate_boundaries_threshold_multiple_gts

    with np.load(case_path) as case:
        arguments = case["thresholds"], case["strength"], list(case["annotations"])
    start = time.perf_counter()
    evaluate_boundaries_threshold_multiple_gts(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):  # pyEdgeEval prints on import
        elapsed_seconds = measure_seconds(sys.argv[1])
    print(elapsed_seconds)
