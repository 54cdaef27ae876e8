"""Ground truth from scenes and from disparity, its two-channel coding, and its storage."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from predseg.data.synthetic.compositing import CutOut, Scene, composite_scene
from predseg.ownership.coding import compute_channel_margin, decode_side, encode_side
from predseg.ownership.datasets import procedural
from predseg.ownership.ground_truth import compute_ground_truth, pack_crop, unpack_crop
from predseg.ownership.motorcycle import convert_disparity_to_ground_truth


def composite_squares(*centres):
    """Return a 30x30 scene with a 10x10 square at each centre, with categories counted from 1."""
    layout = [
        (CutOut(np.ones((10, 10, 3)), np.ones((10, 10), bool), category), np.array(centre))
        for category, centre in enumerate(centres, start=1)
    ]
    return composite_scene(np.random.default_rng(0), np.zeros((30, 30, 3)), layout)


def test_channel_1_contains_contours_with_the_owner_below_or_left():
    channel_1, channel_2 = encode_side(compute_ground_truth(composite_squares((15, 15))).side)
    assert channel_1[10, 12:18].all()  # top edge
    assert channel_1[12:18, 19].all()  # right edge
    assert channel_2[19, 12:18].all()  # bottom edge
    assert channel_2[12:18, 10].all()  # left edge
    assert (channel_1 ^ channel_2).sum() == 36


def test_last_composited_object_owns_a_shared_boundary():
    ground_truth = compute_ground_truth(composite_squares((10, 10), (15, 15)))
    assert ground_truth.categories[10, 12] == 2
    assert ground_truth.side[0, 10, 12] > 0.9
    assert not ground_truth.contours[9, 12]  # the adjacent pixel of the farther square
    assert not ground_truth.contours[14, 12]  # the occluded edge of the farther square
    assert ground_truth.overlaps[10, 12]
    assert not ground_truth.overlaps[10, 18]


@given(st.integers(0, 999))
def test_contours_are_the_pixels_with_a_farther_4_neighbour(seed):
    rng = np.random.default_rng(seed)
    surfaces = rng.integers(4, size=(4, 5)).repeat(4, 0).repeat(4, 1)
    depth = rng.permutation(4)[surfaces]
    ground_truth = compute_ground_truth(Scene(None, surfaces, depth, surfaces))
    contours, padded_depth = ground_truth.contours, np.pad(depth, 1, "edge")
    for y, x in product(range(16), range(20)):
        farther_offsets = [
            (dy, dx)
            for dy, dx in [(0, 1), (1, 0), (0, -1), (-1, 0)]
            if padded_depth[y + 1 + dy, x + 1 + dx] > depth[y, x]
        ]
        assert contours[y, x] == bool(farther_offsets)
        assert all(ground_truth.side[:, y, x] @ offset < 0 for offset in farther_offsets)


@given(st.floats(-np.pi, np.pi))
def test_side_is_decoded_from_the_codings_of_an_image_and_its_flip(angle):
    dy, dx = np.sin([angle]), np.cos([angle])
    logits = np.sign(compute_channel_margin(dy, dx))
    flipped_logits = np.sign(compute_channel_margin(dy, -dx))
    decoded = decode_side(np.array([angle % np.pi]), logits, flipped_logits)
    np.testing.assert_allclose(decoded, [dy, dx], atol=1e-6)


@pytest.mark.parametrize(
    "generate_scene",
    [
        procedural.generate_chair_scene,
        procedural.generate_leaf_scene,
        procedural.generate_mixed_scene,
    ],
)
def test_crop_packing_round_trip(generate_scene):
    scene = generate_scene(np.random.default_rng(1), (96, 128))
    expected = compute_ground_truth(scene)
    image, actual = unpack_crop(pack_crop(scene.image, expected))
    np.testing.assert_array_equal(image, scene.image)
    np.testing.assert_allclose(actual.side, expected.side, atol=0.013)
    np.testing.assert_array_equal(actual.categories, expected.categories)
    np.testing.assert_array_equal(actual.overlaps, expected.overlaps)


def test_larger_disparity_owns_a_discontinuity_and_missing_values_create_none():
    disparity = np.tile(np.where(np.arange(20) < 10, 10.0, 30), (12, 1))
    disparity[4:7, 2:5] = np.inf
    ground_truth = convert_disparity_to_ground_truth(disparity)
    assert set(np.nonzero(ground_truth.contours)[1]) == {10}
    assert (ground_truth.side[1, :, 10] > 0.99).all()
