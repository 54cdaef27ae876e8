"""Supervised training: Muon, augmentation and distillation."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from predseg.data.synthetic.scenes import draw_scene
from predseg.detectors.fast.detector import FastDetector
from predseg.detectors.registry import load_detector
from predseg.errors import InputError
from predseg.model.networks.unet import UNet
from predseg.ops.labels import find_label_boundaries
from predseg.ops.symmetry import Symmetry
from predseg.scoring.benchmark import score_maps
from predseg.training.augmentation import apply_random_symmetries, crop_and_downsample
from predseg.training.distillation import (
    build_distillation_sample,
    distil_student,
    extract_tiles,
    write_distillation_samples,
)
from predseg.training.execution import CPU_EXECUTION, ExecutionOptions
from predseg.training.muon import Muon, orthogonalise
from predseg.training.params import UNetParams
from predseg.training.supervised import MuonTrainer
from tests.training.interrupts import interrupt_once

LEVELS = [{"channels": 8, "blocks": 1}, {"channels": 16, "blocks": 1}]
PARAMS = UNetParams(
    levels=LEVELS, seed=0, steps=80, batch=4, patch=64, rate=0.02, weight_decay=0.05
)


def generate_scene(seed):
    """Return a synthetic image and its boundary map."""
    image, labels = draw_scene(np.random.default_rng(seed), (96, 128))
    return image, find_label_boundaries(labels)


@pytest.fixture(scope="module")
def samples_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "crops.h5"
    samples = (build_distillation_sample(*generate_scene(seed)) for seed in range(20))
    write_distillation_samples(path, (extract_tiles(sample, 96, 2) for sample in samples))
    return path


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_orthogonalise_keeps_singular_vectors_and_equalises_singular_values(height, width, seed):
    rng = np.random.default_rng(seed)
    u, singular_values, vh = np.linalg.svd(rng.normal(size=(height, width)), full_matrices=False)
    matrix = u * rng.uniform(1, 10, len(singular_values)) @ vh
    projected = u.T @ orthogonalise(torch.tensor(matrix).float()[None])[0].numpy() @ vh.T
    np.testing.assert_allclose(projected, np.diag(projected.diagonal()), atol=1e-3)
    assert 0.6 < projected.diagonal().min() <= projected.diagonal().max() < 1.25


def test_batched_muon_updates_match_one_optimiser_per_parameter():
    torch.manual_seed(0)
    shapes = [(4, 3, 3, 3), (4,), (9, 2, 1, 1)] * 2
    actual = [torch.randn(shape) for shape in shapes]
    expected = [weight.clone() for weight in actual]
    for parameter_lists in [actual], [[weight] for weight in expected]:
        optimisers = [Muon(weights, weight_decay=0.1) for weights in parameter_lists]
        torch.manual_seed(1)
        for _, optimiser in product(range(3), optimisers):
            [group] = optimiser.param_groups
            group["lr"] = 0.1
            for weight in group["params"]:
                weight.grad = torch.randn(weight.shape)
            optimiser.step()
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("flags", list(product([False, True], repeat=3)))
def test_transformed_gradient_equals_gradient_of_the_transformed_map(flags):
    symmetry, values = Symmetry(*flags), torch.rand(5, 7)
    actual = symmetry.transform_vectors(*map(symmetry.transform_maps, torch.gradient(values)))
    torch.testing.assert_close(actual, torch.gradient(symmetry.transform_maps(values)))


def test_batched_symmetries_match_a_loop_over_the_images():
    batch, rng = torch.rand(64, 2, 5, 5), np.random.default_rng(0)
    expected = torch.stack([Symmetry.sample(rng).transform_maps(image) for image in batch])
    assert torch.equal(apply_random_symmetries(batch, np.random.default_rng(0)), expected)


@pytest.mark.parametrize("shape", [(10, 17), (17, 10), (8, 15)])
def test_two_tiles_contain_every_pixel(shape):
    sample = np.arange(np.prod(shape)).reshape(*shape, 1)
    tiles = extract_tiles(sample, size=10, count=2)
    assert tiles.shape == (2, 10, 10, 1) and set(tiles.flat) == set(sample.flat)


def test_resized_crops_span_the_range_of_scales_and_are_never_upsampled():
    ramp, rng = torch.arange(60).expand(1, 1, 60, 60) / 60, np.random.default_rng(0)
    crops = torch.cat([crop_and_downsample(ramp, rng, 40, 0.5) for _ in range(100)])
    scales = 60 * (crops[:, 0, 0, 30] - crops[:, 0, 0, 10]) / 20
    assert scales.min() == pytest.approx(1, abs=0.01) and 1.45 < scales.max() < 1.51
    assert len(crops[:, 0, 0, 0].unique()) > 20


def test_training_continues_from_the_initial_network(samples_path):
    initial_network, params = UNet(PARAMS.levels, [1, 1]), PARAMS.model_copy(update={"steps": 1})
    initial_network.heads.bias.data.fill_(7)
    network, _ = distil_student(
        samples_path, params, CPU_EXECUTION, initial_network=initial_network
    )
    assert network.heads.bias.min() > 6.9


def test_student_learns_the_contours_and_round_trips_through_a_weight_file(samples_path, tmp_path):
    network, _ = distil_student(samples_path, PARAMS, CPU_EXECUTION, 0.6, 10)
    student = FastDetector(network, granularity=0)  # above 0, the contrast alone would pass
    image, boundaries = generate_scene(99)
    assert score_maps([student.contours(image)], [[boundaries]]).ods.f > 0.6
    student.network.save(tmp_path / "student", "fast", {})
    loaded = load_detector(tmp_path / "student", granularity=0)
    assert isinstance(loaded, FastDetector)
    np.testing.assert_array_equal(loaded.contours(image), student.contours(image))
    with pytest.raises(InputError, match="not a predseg ownership file"):
        UNet.load(tmp_path / "student", "ownership")


def test_resumed_run_equals_an_uninterrupted_run(samples_path, tmp_path, monkeypatch):
    params = PARAMS.model_copy(update={"steps": 24, "batch": 2})
    expected, _ = distil_student(samples_path, params, CPU_EXECUTION, 0.6, 80)

    completed_steps = interrupt_once(monkeypatch, MuonTrainer, step_index=22)
    execution = ExecutionOptions(checkpoint=tmp_path / "checkpoint", checkpoint_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        distil_student(samples_path, params, execution, 0.6, 80)
    actual, _ = distil_student(samples_path, params, execution, 0.6, 80)
    assert completed_steps == [*range(22), *range(20, 24)]
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)
