"""TcNet: contours, the side that owns each contour, and the owner's category."""
