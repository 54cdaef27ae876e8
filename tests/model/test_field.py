"""The switched field, its neighbourhoods and feature normalisation."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import dblquad
from skimage.morphology import disk

from predseg.errors import InputError
from predseg.model.field import SwitchedField, normalise
from predseg.model.model import Model
from predseg.model.neighbourhood import get_offsets, get_pair_slices
from predseg.model.objective import Objective
from tests.support import make_model_params


def integrate_eq4(precision):
    def integrand(a, b):
        return math.exp(-(a * a + b * b + precision * (a - b) ** 2) / 2)

    return dblquad(integrand, -9, 9, -9, 9)[0]


def get_signed_offsets(neighbour_count):
    offsets = get_offsets(neighbour_count)
    return {*offsets, *((-dy, -dx) for dy, dx in offsets)}


def test_log_normaliser_matches_numerical_integration():
    field, precisions = SwitchedField(3, 4).double(), [0.2, 1.0, 7.0]
    field.log_precision.data[0] = torch.tensor(precisions).log()
    expected = sum(math.log(integrate_eq4(0) / integrate_eq4(value)) for value in precisions)
    assert field.log_normaliser()[0].item() == pytest.approx(expected, abs=1e-6)


def test_log_odds_match_bayes_rule_on_eq3():
    field = SwitchedField(1, 4).double()
    field.log_precision.data[:], field.prior_logit.data[:] = math.log(3), math.log(0.8 / 0.2)
    density_on = 0.8 * math.exp(-3 * 0.9**2 / 2) / integrate_eq4(3)
    density_off = 0.2 / integrate_eq4(0)
    log_odds = field(torch.tensor([[[[0.5, -0.4]]]], dtype=torch.float64))
    expected = math.log(density_on / density_off)
    assert log_odds[0, 0, 0, 0].item() == pytest.approx(expected, abs=1e-6)


@given(st.integers(1, 5), st.integers(1, 5))
def test_pairs_do_not_wrap_around_the_border(height, width):
    field = SwitchedField(2, 20)
    is_pair = field(torch.randn(1, 2, height, width))[0].isfinite()
    for (k, (dy, dx)), y, x in itertools.product(
        enumerate(field.offsets), range(height), range(width)
    ):
        assert is_pair[k, y, x] == (y + dy < height and 0 <= x + dx < width)


@given(st.integers(1, 9), st.integers(1, 40), st.integers(1, 40), st.integers(0, 999))
def test_distances_and_their_gradients_match_slicing(channel_count, height, width, seed):
    torch.manual_seed(seed)
    field = SwitchedField(channel_count, 20)
    field.log_precision.data.normal_()
    features = torch.randn(2, channel_count, height, width, requires_grad=True)
    distances, actual, expected = field.distances(features), [], []
    for k, offset in enumerate(field.offsets):
        centres, neighbours = get_pair_slices(offset, height, width)
        squares = (features[..., *centres] - features[..., *neighbours]).square()
        expected.append(0.5 * (field.precision[k, :, None, None] * squares).sum(1).flatten())
        actual.append(distances[:, k, *centres].flatten())
    actual, expected = torch.cat(actual), torch.cat(expected)
    torch.testing.assert_close(actual, expected)
    assert field.count_pairs(height, width).sum() * 2 == distances.isfinite().sum() == len(actual)
    inputs, grad_output = (features, field.log_precision), torch.randn(len(actual))
    gradients = [torch.autograd.grad(output, inputs, grad_output) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_normalised_features_keep_unit_variance_with_noise():
    torch.manual_seed(0)
    features = normalise(torch.rand(2, 3, 200, 200) * torch.rand(2, 3, 1, 1) + 4)
    objective = Objective(Model(make_model_params(noise=0.2)), 1, 1)
    objective.losses[0].compute_loss = lambda noisy, _: noisy
    [noisy] = objective.compute_losses([features], objective.sample_random_inputs([features.shape]))
    np.testing.assert_allclose(features.mean((2, 3)), 0, atol=1e-3)
    np.testing.assert_allclose(noisy.var((2, 3)), 1, atol=0.01)
    assert (noisy * features).mean().item() == pytest.approx(math.sqrt(1 - 0.2**2), abs=0.002)


@pytest.mark.parametrize("neighbour_count", [4, 8, 12, 20])
def test_neighbourhood_contains_the_nearest_positions(neighbour_count):
    offsets = itertools.product(range(-3, 4), repeat=2)
    by_distance = sorted(offsets, key=lambda offset: math.hypot(*offset))
    assert get_signed_offsets(neighbour_count) == set(by_distance[1 : neighbour_count + 1])


@pytest.mark.parametrize("radius", range(1, 8))
def test_neighbourhood_is_a_complete_disc(radius):
    expected = {(y - radius, x - radius) for y, x in np.argwhere(disk(radius))} - {(0, 0)}
    assert get_signed_offsets(len(expected)) == expected
    assert len(get_offsets(len(expected))) == len(expected) // 2


def test_invalid_neighbour_count_is_rejected_with_the_nearest_valid_counts():
    assert len(get_offsets(120)) == 60
    for count, nearest in (0, "4"), (32, "28 or 36"), (121, "120 or 128"), (500, "192"):
        with pytest.raises(InputError, match=f"use {nearest}, not {count}"):
            get_offsets(count)
