"""The Muon optimiser, which needs far fewer steps than Adam on small convolutional networks.

`torch.optim.Muon` accepts only matrices, and computes in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_BETA1, _BETA2 = 0.9, 0.99  # the decay rates of the first and second moments
_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315  # Keller Jordan's quintic polynomial
_NEWTON_SCHULZ_STEPS = 4
# The typical RMS of Adam's updates. Matching it lets filters and vectors share a learning rate.
_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Orthogonalised Nesterov momentum for filters, and Adam-style updates for 1-D parameters.

    `weight_decay` is decoupled, and applies to filters only. The caller sets the learning rate.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the parameters, with a few batched operations for all those of one shape."""
        [group] = self.param_groups
        weights_by_shape: dict[torch.Size, list[Any]] = defaultdict(list)
        for weight in group["params"]:
            weights_by_shape[weight.shape].append(weight)
            if not (state := self.state[weight]):
                # The keys of the two moments are stored in checkpoints.
                state["mean"] = torch.zeros_like(weight)
                if weight.ndim == 1:
                    state["square"] = weight.grad.square()
        for shape, weights in weights_by_shape.items():
            gradients = [weight.grad for weight in weights]
            first_moments = [self.state[weight]["mean"] for weight in weights]
            torch._foreach_lerp_(first_moments, gradients, 1 - _BETA1)
            if len(shape) > 1:
                nesterov_momenta = torch._foreach_lerp(gradients, first_moments, _BETA1)
                matrices = torch.stack(nesterov_momenta).flatten(2)
                updates = orthogonalise(matrices) * (_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5)
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            else:
                second_moments = [self.state[weight]["square"] for weight in weights]
                torch._foreach_lerp_(second_moments, torch._foreach_pow(gradients, 2), 1 - _BETA2)
                updates = torch.stack(first_moments) / (torch.stack(second_moments).sqrt() + 1e-12)
            torch._foreach_sub_(weights, updates.reshape(-1, *shape).unbind(), alpha=group["lr"])


def orthogonalise(matrices: Tensor) -> Tensor:
    """Return [B, rows, columns] `matrices` with singular values near 1, by Newton–Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-20)
    # Each step multiplies by a polynomial in the Gram matrix, so the iteration runs on that smaller
    # matrix, and the product of the polynomials is applied once.
    gram = matrices @ matrices.mT
    product = identity = torch.eye(gram.shape[1], device=gram.device).expand_as(gram)
    scaled_identity = a * identity
    for _ in range(_NEWTON_SCHULZ_STEPS):
        polynomial = torch.baddbmm(scaled_identity.add(gram, alpha=b), gram, gram, alpha=c)
        gram, product = polynomial @ gram @ polynomial, polynomial @ product
    return product @ matrices
