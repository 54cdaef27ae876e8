"""The BSDS500 boundary and region benchmarks. This package does not import torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "benchmark": ["score_folder", "score_maps"],
        "comparison": ["Comparison"],
        "ground_truth": ["load_truth"],
        "metrics": ["BoundaryScores"],
        "protocol": ["Protocol"],
        "region_benchmark": ["score_regions"],
        "statistics": ["bootstrap"],
    },
)
