"""Datasets: downloads, image sources, preprocessing, HDF5 files and synthetic images."""
