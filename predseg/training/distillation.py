"""Distillation: training a student network on samples that contain its teacher's pseudo-labels.

A sample is an [H, W, C] uint8 array with the student's input in its first channels, and the
pseudo-labels in its last. A contour student has one pseudo-label, the teacher's contour map.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from predseg.data.crop_file import append_crops, create_crop_file, open_crops
from predseg.model.contour_heads import HEAD_CHANNELS
from predseg.model.networks.unet import UNet
from predseg.ops.filters_torch import compute_local_max
from predseg.training.augmentation import (
    apply_random_symmetries,
    crop_and_downsample,
    jitter_colours,
)
from predseg.training.copy_paste import apply_copy_paste
from predseg.training.execution import ExecutionOptions
from predseg.training.params import MuonParams, UNetParams
from predseg.training.supervised import LossFunction, train_network


def build_distillation_sample(inputs: np.ndarray, contours: np.ndarray) -> np.ndarray:
    """Append `contours` ([H, W] in 0–1) to `inputs` ([H, W, C] uint8) as a uint8 channel."""
    return np.dstack([inputs, np.rint(255 * contours).astype(np.uint8)])


def extract_tiles(sample: np.ndarray, size: int, count: int) -> np.ndarray:
    """Return [count, size, size, C] tiles, evenly spaced along the diagonal of `sample` [H, W, C].

    A side that is shorter than `size` is padded by reflection.
    """
    padding = [(0, max(size - length, 0)) for length in sample.shape[:2]]
    sample = np.pad(sample, [*padding, (0, 0)], "reflect")
    corners = np.linspace(0, np.array(sample.shape[:2]) - size, count).astype(int)
    return np.stack([sample[y : y + size, x : x + size] for y, x in corners])


def sample_resized_crops(
    sample: np.ndarray, rng: np.random.Generator, size: int, count: int, min_side_fraction: float
) -> np.ndarray:
    """Return [count, size, size, C] random resized square crops of `sample` ([H, W, C] uint8).

    The side length of a crop is at least `min_side_fraction` of the sample's shorter side.
    """
    maps, crops = torch.from_numpy(sample).permute(2, 0, 1)[None], []
    for _ in range(count):
        side_length = round(min(sample.shape[:2]) * rng.uniform(min_side_fraction, 1))
        y, x = rng.integers(np.array(sample.shape[:2]) - side_length + 1)
        crop = maps[..., y : y + side_length, x : x + side_length]
        crops.append(F.interpolate(crop, size, mode="bicubic", antialias=True))
    return torch.cat(crops).permute(0, 2, 3, 1).numpy()


def write_distillation_samples(path: Path, batches: Iterator[np.ndarray]) -> None:
    """Write `batches`, each [n, H, W, C] uint8 with the same H, W and C, to a new crop file."""
    first_batch = next(batches)
    with create_crop_file(path, first_batch.shape[1:]) as crops:
        append_crops(crops, first_batch)
        for batch in batches:
            append_crops(crops, batch)


def train_student[Student: nn.Module](
    create_student: Callable[[int], Student],
    loss: LossFunction,
    params: MuonParams,
    samples_path: Path,
    execution: ExecutionOptions,
) -> tuple[Student, np.ndarray]:
    """Return a trained student, on the CPU in evaluation mode, and its [steps, heads] losses.

    `create_student` is called after seeding with `params.seed`. Its argument is the channel count
    of the samples in `samples_path`, which includes both inputs and pseudo-labels.
    """
    torch.manual_seed(params.seed)
    student = create_student(open_crops(samples_path).shape[3])
    return student, train_network(student, loss, params, samples_path, execution)


def distil_student(
    samples_path: Path,
    params: UNetParams,
    execution: ExecutionOptions,
    min_side_fraction: float = 1,
    copy_paste_count: int = 0,
    initial_network: UNet | None = None,
) -> tuple[UNet, np.ndarray]:
    """Train a U-Net with the two contour heads on `samples_path`; see `train_student`.

    Pasted and plain samples are drawn in the ratio of `copy_paste_count` to the number of stored
    samples. Training continues from `initial_network` if that is given.
    """

    def create_student(channel_count: int) -> UNet:
        return initial_network or UNet(params.levels, HEAD_CHANNELS, channel_count - 1)

    sample_count, sample_size, *_ = open_crops(samples_path).shape
    loss = partial(
        compute_distillation_loss,
        patch_size=params.patch,
        min_side_fraction=min_side_fraction,
        paste_probability=copy_paste_count / (copy_paste_count + sample_count),
    )
    loader_params = params.model_copy(update={"patch": sample_size})  # the loss takes the crops
    return train_student(create_student, loss, loader_params, samples_path, execution)


def compute_distillation_loss(
    student: UNet,
    batch: Tensor,
    rng: np.random.Generator,
    patch_size: int,
    min_side_fraction: float,
    paste_probability: float,
) -> Tensor:
    """Augment `batch`, and return the binary cross-entropy of each of the two contour heads.

    `batch` is [B, C, H, W] in 0–1: RGB, any further input channels, and the teacher's contours.
    Downsampling it gives pseudo-labels with thinner edges and finer details than the teacher's.
    """
    crops = crop_and_downsample(batch, rng, patch_size, min_side_fraction)
    augmented = apply_random_symmetries(crops, rng)
    if paste_probability:
        augmented = apply_copy_paste(augmented, rng, paste_probability)
    images, extra_inputs, pseudo_labels = augmented.tensor_split([3, -1], dim=1)
    logits = student(torch.cat([jitter_colours(images, rng), extra_inputs], dim=1))
    targets = pseudo_labels, compute_local_max(pseudo_labels)
    return torch.stack(list(map(F.binary_cross_entropy_with_logits, logits, targets, strict=True)))
