"""The data sets of the supplement: procedural scenes, and readers for custom data."""
