"""Image operators: filters, non-maximum suppression, tracing, resizing, tiling, labels, overlays.

Only the `*_torch` modules, `symbolic`, `tiles` and `tracing` import torch. Scoring uses others.
"""
