"""A whole training step of the linear model, per 256 px crop, against plain PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import plain
from benchmarks.inputs import INPUT_COUNT, list_image_paths
from benchmarks.models import make_dense_config
from benchmarks.timing import Timing, measure_compile_seconds, measure_seconds
from predseg.config import load_preset
from predseg.io.images.decode import read_rgb
from predseg.model.contrastive import gather_vectors
from predseg.model.model import Model
from predseg.model.params import ModelParams
from predseg.model.position_loss import PositionLoss
from predseg.training.batches import convert_to_images
from predseg.training.self_supervised import PredictionTrainer

PAPER_PRESET = load_preset(Path(__file__).parents[1] / "params.yaml", {"preset": "paper"})
# The baseline's time grows with the repetitions, so a small number favours it.
TRAIN_PARAMS = PAPER_PRESET.train["linear"].model_copy(update={"repetitions": 2})

StepFunction = Callable[[Tensor], object]


def run_benchmark(loss: str, grid: str = "dense") -> Timing:
    """Time both implementations, each at its fastest batch size, on a `dense` or `strided` grid."""
    torch.set_flush_denormal(True)
    architecture = PAPER_PRESET.architecture["linear"]
    model_config = ModelParams(
        network="linear", architecture=architecture, neighbours=20, noise=0, loss=loss
    )
    model = Model(make_dense_config(model_config) if grid == "dense" else model_config)
    trainer = PredictionTrainer(model, TRAIN_PARAMS)
    images = [
        torch.from_numpy(read_rgb(path)[:256, :256]) for path in list_image_paths(INPUT_COUNT)
    ]
    crops = convert_to_images(torch.stack(images))

    def measure_per_crop(step: StepFunction, batch_size: int, start: int = 0) -> float:
        return measure_seconds(step, crops.roll(-start, 0)[:batch_size]) / batch_size

    def measure_at_fastest_batch_size(step: StepFunction) -> list[float]:
        candidates = (1, 2, 4, 1, 2, 4) if loss == "factor" else (1, 2)
        batch_size = min(candidates, key=partial(measure_per_crop, step))
        measure_per_crop(step, batch_size)  # allocates the memory for this batch size
        return [measure_per_crop(step, batch_size, start) for start in range(INPUT_COUNT)]

    step, baseline_step = partial(trainer.step, 0), partial(_take_plain_step, trainer)
    compile_seconds = measure_compile_seconds(step, crops[:1])
    seconds = measure_at_fastest_batch_size(step)
    baseline_seconds = measure_at_fastest_batch_size(baseline_step)
    return Timing.from_pairs(list(zip(seconds, baseline_seconds, strict=True)), compile_seconds)


def _take_plain_step(trainer: PredictionTrainer, images: Tensor) -> None:
    layer: Any
    [loss], [layer] = trainer.objective.losses, trainer.objective.model.network.children()
    trainer.optimiser.zero_grad()
    features = plain.normalise_features(torch.conv2d(images, layer.filters, stride=layer.stride))
    indices = loss.sample_indices(features.shape)
    if isinstance(loss, PositionLoss):
        # The repetitions accumulate their gradients here, so the network has one backward pass.
        detached = features.detach().requires_grad_()
        for repetition in range(loss.repetitions):
            negatives = gather_vectors(detached, indices[:, repetition]).movedim(0, -1)
            plain.compute_position_loss(loss.field, detached, negatives).backward()
        features.backward(detached.grad)
    else:
        shuffled = gather_vectors(features, indices).transpose(0, 1).contiguous()
        plain.compute_factor_loss(loss.field, features, shuffled).backward()
    trainer.optimiser.step()
