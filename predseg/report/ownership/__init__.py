"""The table and the figures of the target `ownership`."""
