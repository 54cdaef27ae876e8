"""The training loop, with checkpoints and optional compilation. A `Trainer` defines its step."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from predseg.errors import ConvergenceError, PredsegError, warn
from predseg.io.weights import open_tensors, pop_state_dict, write_tensors
from predseg.runtime import track_progress
from predseg.training.batches import BatchLoader
from predseg.training.execution import ExecutionOptions

CHECKPOINT_FORMAT_VERSION = 1

_MAX_LOG_LINES = 50
# Reading a loss synchronises the host with the GPU, so checks are separated by both intervals.
_CHECK_INTERVAL_STEPS, _CHECK_INTERVAL_SECONDS = 20, 1
_MIN_COMPILED_STEPS = 20_000  # a shorter job saves less time than compilation takes


class Trainer(Protocol):
    """A model, its optimiser, and a training step whose loss has `loss_term_count` terms."""

    model: nn.Module
    optimiser: torch.optim.Optimizer
    loss_term_count: int

    def compile(self) -> None:
        """Use `torch.compile` in all later steps."""

    def step(self, step_index: int, batch: Tensor) -> Tensor:
        """Run one optimiser step on a [B, C, H, W] `batch` in 0–1.

        Return the [loss_term_count] losses, whose memory the next step may overwrite.
        """


def run_training_loop(
    trainer: Trainer, loader: BatchLoader, execution: ExecutionOptions
) -> np.ndarray:
    """Train for `loader.params.steps` steps, and return the [steps, terms] losses.

    The run resumes from `execution.checkpoint` if that exists, and saves it periodically.
    """
    model, checkpoint_path, total_steps = trainer.model, execution.checkpoint, loader.params.steps
    losses = torch.zeros(total_steps, trainer.loss_term_count, device=execution.device)
    first_step = 0
    if checkpoint_path and checkpoint_path.exists():
        previous_losses = load_checkpoint(checkpoint_path, model, trainer.optimiser)
        first_step = len(previous_losses)
        losses[:first_step] = previous_losses
        print(f"Resuming at step {first_step}.", flush=True)

    steps, worker_count = range(first_step, total_steps), execution.get_worker_count()
    if is_compiled := should_compile(execution, total_steps):
        trainer.compile()
    if execution.verbose:
        print(f"compile: {str(is_compiled).lower()}, loader_workers: {worker_count}")
    stream = loader.stream(steps, losses.device, worker_count)
    batches = track_progress(stream, "Training", len(steps))
    save_time = check_time = log_time = time.monotonic()
    checked_steps = logged_steps = first_step
    for step_index, batch in zip(steps, batches, strict=True):
        losses[step_index] = trainer.step(step_index, batch)
        step_count, now = step_index + 1, time.monotonic()
        is_last = step_count == total_steps
        if step_count % _CHECK_INTERVAL_STEPS and not is_last:
            continue
        should_save = is_last or now - save_time > execution.checkpoint_seconds
        if not should_save and now - check_time < _CHECK_INTERVAL_SECONDS:
            continue
        _validate_finite(model, losses[checked_steps:step_count], step_count)
        checked_steps, check_time = step_count, time.monotonic()
        unlogged_steps = step_count - logged_steps
        if execution.verbose and (is_last or unlogged_steps >= total_steps / _MAX_LOG_LINES):
            loss = losses[logged_steps:step_count].sum(1).mean()
            step_ms = 1e3 * (check_time - log_time) / unlogged_steps
            print(f"Step {step_count} of {total_steps}: loss {loss:.4f}, {step_ms:.2f} ms per step")
            logged_steps, log_time = step_count, check_time
        if should_save:
            if checkpoint_path:
                save_checkpoint(checkpoint_path, model, trainer.optimiser, losses[:step_count])
            save_time = time.monotonic()
    return losses.cpu().numpy()


def write_losses(path: Path, losses: np.ndarray) -> None:
    """Write [steps, terms] `losses` to `path` as CSV, with the columns `term0`, `term1`, …"""
    header = ",".join(f"term{index}" for index in range(losses.shape[1]))
    np.savetxt(path, losses, "%.9g", ",", header=header, comments="")


def save_checkpoint(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, losses: Tensor
) -> None:
    """Save the state of `model` and `optimiser`, and the `losses` of all completed steps.

    No generator state is needed: all randomness is derived from the seed and the step index.
    """
    tensors = {"losses": losses}
    tensors |= {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in state.items()}
    write_tensors(path, "checkpoint", CHECKPOINT_FORMAT_VERSION, {}, tensors)


def load_checkpoint(path: Path, model: nn.Module, optimiser: torch.optim.Optimizer) -> Tensor:
    """Restore `model` and `optimiser` from `path`, and return the losses of the completed steps."""
    optimiser_state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    with open_tensors(path, "checkpoint", CHECKPOINT_FORMAT_VERSION) as (_, tensors):
        model.load_state_dict(pop_state_dict(tensors, "model/"))
        for key, tensor in pop_state_dict(tensors, "optimiser/").items():
            index, name = key.split("/")
            optimiser_state[int(index)][name] = tensor
        optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(optimiser_state)})
        return tensors["losses"]


def should_compile(execution: ExecutionOptions, step_count: int) -> bool:
    """Return whether to compile a run of `step_count` steps.

    If `execution.compile` is None, a long run on a GPU is compiled unless the compiler fails.
    If it is true, a failure of the compiler is an error.
    """
    compile_by_default = execution.is_cuda and step_count >= _MIN_COMPILED_STEPS
    if not (compile_by_default if execution.compile is None else execution.compile):
        return False
    try:
        _probe_compiler(execution.device)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if execution.compile:
            raise PredsegError(
                f"compile is true, but torch.compile fails on this node: {cause}"
            ) from error
        warn(f"Training is uncompiled and slower, as torch.compile fails on this node: {cause}")
        return False
    return True


def compile_step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`. On a GPU it replays as a CUDA graph, which reuses its output's memory."""
    return torch.compile(function, mode="reduce-overhead", dynamic=False)


def _probe_compiler(device: str) -> None:
    """Raise if a requirement of `torch.compile`, such as a C compiler, is missing on this node."""
    torch.compile(torch.sin)(torch.ones(2, device=device))


def _validate_finite(model: nn.Module, losses: Tensor, step_count: int) -> None:
    is_finite = [tensor.isfinite().all() for tensor in (losses, *model.parameters())]
    if not torch.stack(is_finite).all():
        raise ConvergenceError(
            f"The loss or a parameter turned NaN or infinite by step {step_count}. "
            "Lower the learning rates."
        )
