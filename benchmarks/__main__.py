"""`python -m benchmarks [NAME...] [--json]`: time predseg against its baselines."""

import argparse
import json
import os
import tempfile
from importlib import import_module

from predseg.runtime import disable_heap_trimming

# For each name, a module of this package and the arguments of its `run_benchmark`.
BENCHMARKS = {
    "scoring": ("scoring", "dense"),
    "scoring-fast": ("scoring", "fast"),
    "scoring-pidinet": ("scoring", "pidinet"),
    "globalization": ("globalization", "cholmod"),
    "globalization-eigsh": ("globalization", "eigsh"),
    "globalization-strided": ("globalization", "cholmod", "strided"),
    "training-factor": ("training", "factor"),
    "training-position": ("training", "position"),
    "training-factor-strided": ("training", "factor", "strided"),
    "training-position-strided": ("training", "position", "strided"),
    "start-up": ("overheads", "start-up"),
    "regions": ("overheads", "regions"),
    "scoring-regions": ("overheads", "scoring-regions"),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"The benchmarks to run, by default all: {', '.join(BENCHMARKS)}.",
    )
    parser.add_argument("--json", action="store_true", help="Print the results as JSON.")
    options = parser.parse_args()
    if unknown_names := set(options.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark named {min(unknown_names)}")
    disable_heap_trimming()  # this also speeds up the baselines

    results = []
    # An empty cache makes Numba compile every kernel, so that the time for it can be reported.
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["NUMBA_CACHE_DIR"] = cache_directory
        for name in options.names or BENCHMARKS:
            module, *arguments = BENCHMARKS[name]
            timing = import_module(f"benchmarks.{module}").run_benchmark(*arguments)
            results.append({"name": name, **timing._asdict()})
            if not options.json:
                print(f"{name:27}{timing}", flush=True)
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
