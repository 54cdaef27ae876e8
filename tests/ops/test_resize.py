import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from predseg.ops.resize_torch import resample_window, resize_bicubic
from predseg.ops.tiles import map_tiles


@pytest.mark.parametrize("size", [(37, 50), (90, 131), (128, 183), (300, 200)])
def test_bicubic_resize_matches_pillow_away_from_the_border(size):
    image = data.camera()[:128, 200:383].astype(np.float32) / 255
    expected = np.asarray(Image.fromarray(image).resize(size[::-1], Image.BICUBIC))
    actual = resize_bicubic(torch.from_numpy(image)[None, None], size)[0, 0]
    np.testing.assert_allclose(actual[5:-5, 5:-5], expected[5:-5, 5:-5], atol=1e-5)


SHAPES = st.tuples(st.integers(1, 40), st.integers(1, 40))


@given(SHAPES, SHAPES, st.integers(5, 20), st.integers(0, 3))
def test_tiled_resize_equals_the_whole_resize(input_shape, output_shape, tile_size, margin):
    maps = torch.rand(1, 2, *input_shape, generator=torch.Generator().manual_seed(0))
    actual = map_tiles(
        lambda window: resample_window(maps, window), output_shape, tile_size, margin
    )
    torch.testing.assert_close(actual, resize_bicubic(maps, output_shape))
