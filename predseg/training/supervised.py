"""Supervised training with Muon, on crops whose channels contain both inputs and targets."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from predseg.model.networks.unet import UNet
from predseg.training.batches import BatchLoader
from predseg.training.execution import CPU_EXECUTION, ExecutionOptions
from predseg.training.loop import compile_step, run_training_loop
from predseg.training.muon import Muon
from predseg.training.params import MuonParams, UNetParams

# Takes the network, a [B, C, H, W] batch and a generator for augmentation. Returns [heads] losses.
LossFunction = Callable[[Any, Tensor, np.random.Generator], Tensor]

# The learning rate rises linearly over the first fraction of the steps, and falls over the last.
_WARM_UP_FRACTION, _DECAY_FRACTION = 0.02, 0.7


def train_unet(
    head_channels: list[int],
    loss_function: LossFunction,
    params: UNetParams,
    crops_path: Path,
    execution: ExecutionOptions = CPU_EXECUTION,
) -> tuple[UNet, np.ndarray]:
    """Train a new U-Net on the crop file `crops_path`. Return it and its [steps, heads] losses."""
    torch.manual_seed(params.seed)
    network = UNet(params.levels, head_channels)
    return network, train_network(network, loss_function, params, crops_path, execution)


def train_network(
    network: nn.Module,
    loss_function: LossFunction,
    params: MuonParams,
    crops_path: Path,
    execution: ExecutionOptions = CPU_EXECUTION,
) -> np.ndarray:
    """Train `network` in place on the crop file `crops_path`, and return [steps, heads] losses.

    `network.branches` must have one entry per head. `network` ends on the CPU in evaluation mode.
    """
    trainer = MuonTrainer(network.to(execution.device), loss_function, params)
    losses = run_training_loop(trainer, BatchLoader(crops_path, params), execution)
    network.cpu().eval()
    return losses


class MuonTrainer:
    """A `Trainer` that minimises `loss_function` with Muon, with one loss term per head."""

    def __init__(self, network: Any, loss_function: LossFunction, params: MuonParams) -> None:
        self.loss_function, self.params = loss_function, params
        self.model: nn.Module = network.train()
        self.optimiser: torch.optim.Optimizer = Muon(network.parameters(), params.weight_decay)
        self.loss_term_count = len(network.branches)
        self._forward: Callable[..., Any] = network

    def compile(self) -> None:
        """Compile the network. The loss augments with NumPy's generator, so it stays eager."""
        self._forward = compile_step(self.model)

    def step(self, step_index: int, batch: Tensor) -> Tensor:
        """Run one optimiser step on a [B, C, H, W] `batch`, and return the [heads] losses."""
        progress = (step_index + 0.5) / self.params.steps
        rate_factor = min(progress / _WARM_UP_FRACTION, 1, (1 - progress) / _DECAY_FRACTION)
        self.optimiser.param_groups[0]["lr"] = self.params.rate * rate_factor
        rng = np.random.default_rng([self.params.seed, 2, step_index])
        self.optimiser.zero_grad()
        losses = self.loss_function(self._forward, batch, rng)
        losses.sum().backward()
        self.optimiser.step()
        return losses.detach()
