import numpy as np
import pytest
from scipy import ndimage

from predseg.data.synthetic.line_art import draw_line_art


@pytest.mark.parametrize("seed", range(20))
def test_contour_target_coincides_with_colour_changes(seed):
    image, target = draw_line_art(np.random.default_rng(seed), 96)
    contrast = ndimage.morphological_gradient(image, (7, 7, 1)).max(2)
    assert (contrast[target > 0.5] > 0).all()
    is_missed = (contrast > 100) & (ndimage.maximum_filter(target, 15) < 0.5)
    # Exclude the border, where the centreline of a visible stroke may be outside the image.
    assert not is_missed[4:-4, 4:-4].any()
