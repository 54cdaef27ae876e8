"""Benchmarks of predseg against baselines. docs/performance.md has the current results."""

import os

# predseg and every baseline get one core. This must precede the first import of NumPy.
for library in "OMP", "MKL", "OPENBLAS", "NUMBA":
    os.environ[f"{library}_NUM_THREADS"] = "1"
