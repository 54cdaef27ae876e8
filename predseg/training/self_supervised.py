"""Self-supervised training of a model by local prediction (section 2.1.3).

The first convolution can be trained in whitened coordinates. Neighbouring pixels are so correlated
that plain gradients barely change a filter's high frequencies, which then keep their random initial
values. The whitening is folded into the filters after training.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from predseg.model.model import Model
from predseg.model.objective import Objective
from predseg.model.params import NO_CUSTOM_CODE, CustomCode, ModelParams
from predseg.training.batches import BatchLoader, convert_to_images
from predseg.training.execution import CPU_EXECUTION, ExecutionOptions
from predseg.training.loop import compile_step, run_training_loop
from predseg.training.params import TrainParams

_WHITENING_BATCH_COUNT = 50
# Directions with less than this fraction of the mean variance contain mostly compression noise.
_WHITENING_EPSILON = 0.1


def train_model(
    model_params: ModelParams,
    params: TrainParams,
    crops_path: Path,
    execution: ExecutionOptions = CPU_EXECUTION,
    custom_code: CustomCode = NO_CUSTOM_CODE,
) -> tuple[Model, np.ndarray]:
    """Train a new model on the crop file `crops_path`.

    Return the model, on the CPU in evaluation mode, and its [steps, layers] losses.
    """
    if execution.compile is None and custom_code.keys() - {"network"}:
        execution = execution._replace(compile=False)  # a custom loss or factor may not compile
    loader = BatchLoader(crops_path, params)
    torch.manual_seed(params.seed)
    model = Model(model_params, custom_code=custom_code)
    convolution = find_input_convolution(model.network) if params.whiten else None
    if convolution is not None and not (convolution.training and convolution.weight.requires_grad):
        convolution = None  # the reparametrisation would change frozen filters
    if convolution is not None:
        batches = map(loader.read_batch, range(_WHITENING_BATCH_COUNT))
        register_whitening(convolution, map(convert_to_images, batches))
    trainer = PredictionTrainer(model.to(execution.device), params)
    losses = run_training_loop(trainer, loader, execution)
    if convolution is not None:
        fold_whitening(convolution)
    return model.cpu().eval(), losses


class PredictionTrainer:
    """A `Trainer` for the network and the fields of `model`, with one loss term per layer."""

    def __init__(self, model: Model, params: TrainParams) -> None:
        self.model: nn.Module = model.train()
        self.params, self.loss_term_count = params, len(model.fields)
        self.objective = Objective(model, params.negatives, params.repetitions)
        self._compute_batch_losses: Callable[[Tensor], Tensor] = partial(
            _run_with_eager_network, self.objective, self.objective.compute_losses
        )
        field_modules = nn.ModuleList([model.fields, self.objective.losses])
        if self.objective.has_custom_loss:  # it may have a state, which checkpoints must include
            self.model = nn.ModuleDict(dict(model.named_children(), losses=self.objective.losses))
        parameter_groups = [
            {"params": list(model.network.parameters()), "weight_decay": params.weight_decay},
            {"params": list(field_modules.parameters()), "weight_decay": 0},
        ]
        self.optimiser: torch.optim.Optimizer = (
            torch.optim.SGD(parameter_groups, momentum=params.momentum, foreach=True)
            if params.optimiser == "sgd"
            else torch.optim.AdamW(parameter_groups, betas=(params.momentum, 0.99), fused=True)
        )

    def compile(self) -> None:
        """Compile the losses and a built-in network. A custom network may not be compilable."""
        objective = self.objective
        if "network" in objective.model.custom_code:
            compute_losses = compile_step(objective.compute_losses)
            self._compute_batch_losses = partial(_run_with_eager_network, objective, compute_losses)
            return
        # Random inputs are sampled outside the graph, so the feature shapes are needed in advance.
        batch_shape = self.params.batch, 3, self.params.patch, self.params.patch
        images = objective.signal_gain.new_zeros(batch_shape)
        with torch.no_grad():
            shapes = [features.shape for features in objective.model.extract_features(images)]
        forward = compile_step(objective.forward)
        self._compute_batch_losses = lambda batch: forward(
            batch, objective.sample_random_inputs(shapes)
        )

    def step(self, step_index: int, batch: Tensor) -> Tensor:
        """Run one optimiser step on [B, 3, H, W] images, and return the [layers] losses."""
        params = self.params
        decay = math.cos(math.pi / 2 * step_index / params.steps) ** 2
        learning_rates = params.rate, params.field_rate
        for group, rate in zip(self.optimiser.param_groups, learning_rates, strict=True):
            group["lr"] = rate * decay if params.schedule == "cosine" else rate
        # Seeding each step gives a resumed run the same noise, negatives and dropout masks.
        torch.manual_seed(np.random.SeedSequence([params.seed, 2, step_index]).generate_state(1)[0])
        self.optimiser.zero_grad()
        losses = self._compute_batch_losses(batch)
        losses.sum().backward()
        self.optimiser.step()
        return losses.detach()


def _run_with_eager_network(
    objective: Objective, compute_losses: Callable[..., Tensor], batch: Tensor
) -> Tensor:
    """Extract the features of `batch` without compilation, and apply `compute_losses` to them."""
    feature_maps = objective.model.extract_features(batch)
    samples = objective.sample_random_inputs([features.shape for features in feature_maps])
    return compute_losses(feature_maps, samples)


def find_input_convolution(network: nn.Module) -> nn.Conv2d | None:
    """Return the first convolution of `network` whose filters have 3 input channels, or None."""
    convolutions = (module for module in network.modules() if isinstance(module, nn.Conv2d))
    return next((module for module in convolutions if module.weight.shape[1] == 3), None)


def register_whitening(convolution: nn.Conv2d, batches: Iterable[Tensor]) -> None:
    """Reparametrise `convolution` by the ZCA transform of the patches in [B, 3, H, W] `batches`."""
    kernel_size, dilation = convolution.kernel_size, convolution.dilation
    patches = torch.cat(
        [
            F.unfold(batch, kernel_size, dilation, stride=kernel_size).mT.flatten(0, 1)
            for batch in batches
        ]
    )
    variances, eigenvectors = torch.linalg.eigh(patches.T.double().cov())
    gains = (variances / variances.mean().clamp_min(1e-12) + _WHITENING_EPSILON).rsqrt()
    matrix = (eigenvectors * gains) @ eigenvectors.T
    parametrize.register_parametrization(convolution, "weight", _Whitening(matrix.float()))


def fold_whitening(convolution: nn.Conv2d) -> None:
    """Replace the whitening parametrisation of `convolution` with equivalent plain weights."""
    parametrize.remove_parametrizations(convolution, "weight")


class _Whitening(nn.Module):
    matrix: Tensor

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)

    def forward(self, filters: Tensor) -> Tensor:
        return (filters.flatten(1) @ self.matrix).view_as(filters)
