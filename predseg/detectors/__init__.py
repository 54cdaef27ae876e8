"""Contour detectors: the base class, the registry, and a module or subpackage for each kind."""
