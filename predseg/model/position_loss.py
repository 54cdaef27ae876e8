"""The position loss (section 2.1.1)."""

from collections.abc import Callable
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from predseg.errors import InputError
from predseg.model.contrastive import ContrastiveLoss, gather_vectors
from predseg.model.devices import full_precision, get_chunk_size, upcast_to_float32
from predseg.model.field import SwitchedField
from predseg.model.stencil import sum_shifted


class PositionLoss(ContrastiveLoss):
    """The negative of eq. 9: a position's neighbours discriminate its vector from random vectors.

    The loss is a mean over positions and a sum over repetitions. The denominator includes the true
    vector, so the loss is non-negative. Calling the module with normalised [B, C, H, W] features
    returns the scalar loss.

    Parameters
    ----------
    field : SwitchedField
        The field to train. It is a submodule, so `parameters()` includes its parameters. A subclass
        may override `compute_energy`, `precision`, `log_normaliser` and `peak_log_odds`, but not
        `forward`.
    negatives : int, optional
        The number of random vectors in each repetition.
    repetitions : int, optional
        The number of independent sets of negatives.
    """

    def __init__(self, field: SwitchedField, negatives: int = 10, repetitions: int = 10) -> None:
        super().__init__(field)
        self.negatives = negatives
        self.repetitions = repetitions

    def sample_indices(self, shape: torch.Size, generator: torch.Generator | None = None) -> Tensor:
        """Sample the negatives of each image from the whole batch. Its positions share them.

        Parameters
        ----------
        shape : torch.Size
            The shape [B, C, H, W] of the features.
        generator : torch.Generator, optional
            The generator, on the field's device. The default is the global one.

        Returns
        -------
        Tensor
            Indices into the B·H·W positions, of shape [B, repetitions, negatives].
        """
        batch_size, _, height, width = shape
        size, device = (batch_size, self.repetitions, self.negatives), self.field.prior_logit.device
        return torch.randint(batch_size * height * width, size, generator=generator, device=device)

    @full_precision()
    def compute_loss(self, features: Tensor, indices: Tensor) -> Tensor:
        """Compute the loss for given negatives.

        Parameters
        ----------
        features : Tensor
            Normalised feature maps of shape [B, C, H, W].
        indices : Tensor
            The [B, repetitions, negatives] result of `sample_indices`.

        Returns
        -------
        Tensor
            The scalar to minimise.
        """
        field, features = self.field, upcast_to_float32(features)
        _validate_field(field)
        batch_size, _, height, width = features.shape
        # Σ_j log ψ(f_i, f_j): each pair contributes to both of its positions.
        log_potentials = F.softplus(field(features))
        true_scores = sum_shifted(log_potentials, field.offset_tensor, field.radius, (0, -1))
        negatives = gather_vectors(features, indices).movedim(0, -1)
        # In the expansion of −½ Σ c (f − n)², only one matrix product involves both f and n.
        precision, vectors = field.precision, features.flatten(2)
        # The Gaussian's log-odds are linear in the distance, so its peak is added here, only once.
        peak = field.peak_log_odds()[:, None] if field.is_gaussian else 0
        feature_terms = peak - 0.5 * precision @ vectors.square()
        inputs = vectors, feature_terms, true_scores, negatives

        # A chunk is either several repetitions of one image, or all repetitions of several images.
        chunk_size = get_chunk_size(features, self.negatives * len(precision) * height * width)
        if chunk_size >= batch_size * self.repetitions:
            return self._sum_losses(precision, *inputs) / batch_size
        images_per_chunk = max(chunk_size // self.repetitions, 1)
        parameters = [] if field.is_gaussian else list(field.parameters())
        losses = [
            _SumOverChunks.apply(
                self._sum_losses, chunk_size, len(parameters), *parameters, precision, *chunk
            )
            for chunk in zip(*(tensor.split(images_per_chunk) for tensor in inputs), strict=True)
        ]
        return torch.stack(losses).sum() / batch_size

    def _sum_losses(
        self,
        precision: Tensor,
        vectors: Tensor,
        feature_terms: Tensor,
        true_scores: Tensor,
        negatives: Tensor,
    ) -> Tensor:
        """Return the loss, summed over B images and R repetitions of M negatives.

        `precision` is [K, C], `vectors` [B, C, HW], `feature_terms` [B, K, HW], `true_scores`
        [B, H, W] and `negatives` [B, R, M, C].
        """
        negatives = negatives.unsqueeze(3)
        weighted = precision * negatives
        negative_terms = -0.5 * (weighted * negatives).sum(4, keepdim=True)
        cross_terms = (weighted.flatten(1, 3) @ vectors).unflatten(1, weighted.shape[1:4])
        expansion = (cross_terms + feature_terms[:, None, None]).add_(negative_terms)
        field, log_odds = self.field, expansion.unflatten(4, true_scores.shape[1:])
        if not field.is_gaussian:  # the expansion is then the negated distance
            log_odds = field.peak_log_odds()[:, None, None] - field.apply_energy(-log_odds)
        scores = sum_shifted(F.softplus(log_odds), field.offset_tensor, field.radius, (1, -1))
        return F.softplus(scores.logsumexp(2) - true_scores[:, None]).mean((2, 3)).sum()


def _validate_field(field: SwitchedField) -> None:
    """Reject a `field` whose log-odds may differ from the expansion that scores the negatives."""
    is_overridden = any(
        getattr(type(field), name, None) is not getattr(SwitchedField, name) or name in vars(field)
        for name in ("forward", "__call__", "_compute_unmasked_distances")
    )
    if is_overridden or field._forward_hooks or field._forward_pre_hooks:
        raise InputError(
            "PositionLoss requires the log-odds of SwitchedField.forward, but field, a "
            f"{type(field).__name__}, overrides or hooks that method. It may override "
            "`compute_energy`, `precision`, `log_normaliser` and `peak_log_odds`. FactorLoss "
            "accepts any `forward`."
        )


class _SumOverChunks(torch.autograd.Function):
    """The sum of `function(*inputs)` over chunks of dimension 1 of the last input.

    Each chunk is backpropagated during the forward pass. Peak memory is therefore that of one
    chunk, without the recomputation of gradient checkpointing. `inputs` are preceded by the
    `parameter_count` parameters that `function` reads from a module, which need gradients too.
    """

    @staticmethod
    def forward(
        ctx: Any,
        function: Callable[..., Tensor],
        chunk_size: int,
        parameter_count: int,
        *tensors: Tensor,
    ) -> Tensor:
        needs_grad = ctx.needs_input_grad[3:]
        inputs = [
            tensor.detach().requires_grad_(needs_grad[index])
            for index, tensor in enumerate(tensors[parameter_count:], parameter_count)
        ]
        leaves = list(compress([*tensors[:parameter_count], *inputs], needs_grad))
        total = inputs[0].new_zeros(())
        gradients: list[Tensor] = []
        for start in range(0, inputs[-1].shape[1], chunk_size):
            with torch.enable_grad():
                loss = function(*inputs[:-1], inputs[-1][:, start : start + chunk_size])
            if leaves and loss.requires_grad:
                terms = torch.autograd.grad(loss, leaves, materialize_grads=True)
                sums = map(torch.add, gradients, terms, strict=True) if gradients else terms
                gradients = list(sums)
            total += loss.detach()
        ctx.gradients = gradients
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (grad_output * gradient for gradient in ctx.gradients)
        return tuple(next(gradients) if needed else None for needed in ctx.needs_input_grad)
