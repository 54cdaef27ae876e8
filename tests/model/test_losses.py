"""The factor loss and the position loss, against direct evaluations of the paper's equations."""

import itertools
import math

import pytest
import torch

from benchmarks import plain
from predseg.errors import InputError
from predseg.model.factor_loss import FactorLoss
from predseg.model.field import SwitchedField
from predseg.model.position_loss import PositionLoss
from tests.model.loss_inputs import (
    POSITIONS,
    create_features,
    create_generator,
    randomise_field,
)


def shuffle_features(field, features):
    """Return the shuffled maps that `FactorLoss` uses with `create_generator()`."""
    return plain.sample_vectors(FactorLoss(field), features, create_generator()).movedim(-1, 1)


def compute_potential(field, k, first_vector, second_vector):
    """Return the potential of one pair at offset `k`: eq. 7, with the normaliser of eq. 3."""
    prior = field.prior_logit[k].sigmoid().item()
    terms = zip(field.precision[k].tolist(), (first_vector - second_vector).tolist(), strict=True)
    gaussian = math.prod(math.sqrt(1 + 2 * c) * math.exp(-c * d * d / 2) for c, d in terms)
    return prior * gaussian + 1 - prior


@pytest.fixture(params=[4, 20])
def field(request):
    return randomise_field(SwitchedField(3, request.param))


@pytest.fixture
def features():
    return create_features()


def test_factor_loss_matches_eq10(field, features):
    expected = 0
    for k, (dy, dx) in enumerate(field.offsets):
        true_potentials, shuffled_potentials = (
            [
                compute_potential(field, k, image[:, y, x], image[:, y + dy, x + dx])
                for image in batch
                for y, x in POSITIONS
                if (y + dy, x + dx) in POSITIONS
            ]
            for batch in (features, shuffle_features(field, features))
        )
        shuffled_mean = sum(shuffled_potentials) / len(shuffled_potentials)
        log_ratios = [math.log(potential / shuffled_mean) for potential in true_potentials]
        expected -= sum(log_ratios) / len(log_ratios)
    assert FactorLoss(field)(features, create_generator()).item() == pytest.approx(expected)


@pytest.mark.parametrize("chunk_elements", [1, 300, 1500, 2**19])
def test_position_loss_matches_eq8_at_any_chunk_size(chunk_elements, field, features, monkeypatch):
    monkeypatch.setattr("predseg.model.devices._CPU_CHUNK_ELEMENTS", chunk_elements)
    loss = PositionLoss(field, negatives=3, repetitions=2)

    def compute_likelihood(vector, image, y, x):
        return math.prod(
            compute_potential(field, k, vector, image[:, y + sign * dy, x + sign * dx])
            for k, (dy, dx) in enumerate(field.offsets)
            for sign in (1, -1)
            if (y + sign * dy, x + sign * dx) in POSITIONS
        )

    expected, all_negatives = 0, plain.sample_vectors(loss, features, create_generator())
    for image, repetitions in zip(features, all_negatives, strict=True):
        for negatives, (y, x) in itertools.product(repetitions, POSITIONS):
            candidates = [image[:, y, x], *negatives]
            likelihoods = [compute_likelihood(vector, image, y, x) for vector in candidates]
            expected -= math.log(likelihoods[0] / sum(likelihoods))
    expected /= len(features) * len(POSITIONS)
    assert loss(features, create_generator()).item() == pytest.approx(expected)
    with torch.inference_mode():
        assert loss(features, create_generator()).item() == pytest.approx(expected)


def test_negatives_are_complete_vectors_from_the_whole_batch(field, features):
    def collect_vectors(channels_last):
        return set(map(tuple, channels_last.reshape(-1, 3).tolist()))

    expected = collect_vectors(features.movedim(1, -1))
    shuffled = shuffle_features(field, features)
    negatives = plain.sample_vectors(PositionLoss(field, 100, 10), features, create_generator())
    assert collect_vectors(shuffled.movedim(1, -1)) == expected
    assert collect_vectors(negatives[0]) == expected
    assert not torch.equal(shuffled[0].sum((1, 2)), features[0].sum((1, 2)))


@pytest.mark.parametrize("create_loss", [FactorLoss, lambda field: PositionLoss(field, 3, 2)])
def test_gradients_match_finite_differences(create_loss, field, features):
    loss = create_loss(field)
    inputs = features.requires_grad_(), field.log_precision, field.prior_logit
    assert torch.autograd.gradcheck(lambda features, *_: loss(features, create_generator()), inputs)


def test_losses_and_gradients_match_the_plain_baseline_in_float32():
    torch.manual_seed(0)
    field = SwitchedField(50, 20)
    smooth_noise = torch.randn(2, 50, 30, 33).cumsum(2).cumsum(3)
    features = plain.normalise_features(smooth_noise).requires_grad_()
    factor_loss, position_loss = FactorLoss(field), PositionLoss(field, 4, 3)
    repetitions = plain.sample_vectors(position_loss, features, create_generator()).unbind(1)
    expected_values = {
        factor_loss: plain.compute_factor_loss(field, features, shuffle_features(field, features)),
        position_loss: sum(
            plain.compute_position_loss(field, features, negatives) for negatives in repetitions
        ),
    }
    for loss, expected in expected_values.items():
        inputs, actual = (features, *field.parameters()), loss(features, create_generator())
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
        gradients = [torch.autograd.grad(value, inputs) for value in (actual, expected)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=2e-6)


class HalvedLogOddsField(SwitchedField):
    def forward(self, features):
        return super().forward(features) / 2


class TiedPrecisionField(SwitchedField):
    @property
    def precision(self):
        return self.log_precision.exp().mean(0).expand_as(self.log_precision)


def test_position_loss_rejects_a_field_with_modified_log_odds(features):
    hooked_field = SwitchedField(3, 4).double()
    hooked_field.register_forward_hook(lambda _module, _inputs, log_odds: log_odds / 2)
    for field in HalvedLogOddsField(3, 4).double(), hooked_field:
        with pytest.raises(InputError, match="overrides or hooks"):
            PositionLoss(field)(features)


def test_position_loss_uses_an_overridden_precision(features):
    tied_field, base_field = TiedPrecisionField(3, 4).double(), SwitchedField(3, 4).double()
    tied_field.log_precision.data.normal_(generator=create_generator())
    base_field.log_precision.data = tied_field.precision.log()
    actual, expected = (
        PositionLoss(field)(features, create_generator()) for field in (tied_field, base_field)
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("loss_class", [FactorLoss, PositionLoss])
@pytest.mark.parametrize(("map_size", "neighbour_counts"), [(2, (8, 20)), (3, (24, 120))])
def test_offsets_without_pairs_contribute_nothing(loss_class, map_size, neighbour_counts):
    """The smaller neighbourhood already connects every pair of positions in the map."""
    shape = 2, 3, map_size, map_size
    features = torch.randn(shape, generator=create_generator(0), requires_grad=True)
    results = []
    for neighbour_count in neighbour_counts:
        field = SwitchedField(3, neighbour_count)
        loss = loss_class(field)(features, create_generator())
        grad_features, grad_precision = torch.autograd.grad(loss, [features, field.log_precision])
        assert grad_precision.isfinite().all()
        results.append((loss, grad_features))
    torch.testing.assert_close(*results)


def test_position_loss_memory_does_not_grow_with_repetitions(field, features, monkeypatch):
    monkeypatch.setattr("predseg.model.devices._CPU_CHUNK_ELEMENTS", 1)
    large_features = features.repeat(1, 1, 10, 10).requires_grad_()

    def count_peak_saved_elements(repetitions):
        live_count = peak_count = 0

        class SavedTensor:
            def __init__(self, tensor):
                nonlocal live_count, peak_count
                self.tensor = tensor.detach()
                live_count += tensor.numel()
                peak_count = max(peak_count, live_count)

            def __del__(self):
                nonlocal live_count
                live_count -= self.tensor.numel()

        with torch.autograd.graph.saved_tensors_hooks(SavedTensor, lambda saved: saved.tensor):
            PositionLoss(field, 10, repetitions)(large_features).backward()
        return peak_count

    assert count_peak_saved_elements(20) < 1.02 * count_peak_saved_elements(1)
