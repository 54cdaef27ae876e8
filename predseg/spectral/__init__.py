"""Spectral globalization: from connectivity, through eigenvectors, to contours and regions."""
