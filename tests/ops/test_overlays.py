import numpy as np
import pytest

from predseg.ops.overlays import draw_contour_overlay, draw_region_overlay

COLOURS = [(255, 0, 64), (255, 235, 0), (0, 0, 0), (255, 255, 255)]


@pytest.mark.parametrize("colour", COLOURS)
def test_contour_is_brighter_than_any_image_colour(colour):
    overlay = draw_contour_overlay(np.full((9, 9, 3), colour, np.uint8), np.eye(9))
    luminance = np.array(overlay.convert("L"), int)
    assert luminance[4, 4] - luminance[0, 8] > 60


@pytest.mark.parametrize("colour", COLOURS)
def test_regions_have_distinct_colours_on_any_image_colour(colour):
    labels = np.arange(1, 4).repeat(5)[None].repeat(5, 0)
    overlay = draw_region_overlay(np.full((5, 15, 3), colour, np.uint8), labels)
    region_colours = np.array(overlay, int)[2, 2::5]
    assert np.abs(region_colours - np.roll(region_colours, 1, 0)).max(1).min() > 50
