"""File input and output: images, weight files, atomic writes and output directories."""
