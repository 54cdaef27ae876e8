"""The paper's models as detectors: inference, training on custom images, and report data."""
