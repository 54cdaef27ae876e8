"""The paper's equations in plain eager PyTorch: the baseline for training, and a test reference."""

import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.model.contrastive import ContrastiveLoss
from predseg.model.field import SwitchedField
from predseg.model.neighbourhood import get_pair_slices


def normalise_features(features: Tensor) -> Tensor:
    """Standardise each channel of each image in `features` ([B, C, H, W])."""
    variance, mean = torch.var_mean(features, (2, 3), correction=0, keepdim=True)
    return (features - mean) * (variance + 1e-10).rsqrt()


def sample_vectors(
    loss: ContrastiveLoss, features: Tensor, generator: torch.Generator | None = None
) -> Tensor:
    """Return the negatives that `loss` samples from `features`, with the channels last."""
    indices = loss.sample_indices(features.shape, generator)
    return features.movedim(1, -1).flatten(0, 2)[indices]


def compute_log_potential(field: SwitchedField, offset_index: int, difference: Tensor) -> Tensor:
    """Return one offset's [..., H, W] log-potential for a [..., C, H, W] feature `difference`."""
    precision, logit = field.log_precision[offset_index].exp(), field.prior_logit[offset_index]
    distance = (precision[:, None, None] * difference.square()).sum(-3)
    log_odds = logit + 0.5 * torch.log1p(2 * precision).sum() - 0.5 * distance
    return F.logsigmoid(-logit) + F.softplus(log_odds)


def compute_factor_loss(field: SwitchedField, features: Tensor, shuffled: Tensor) -> Tensor:
    """Return the factor loss of `features` ([B, C, H, W]), with negative pairs from `shuffled`."""
    loss = features.new_zeros(())
    for index, offset in enumerate(field.offsets):
        first, second = get_pair_slices(offset, *features.shape[-2:])
        positive, negative = (
            compute_log_potential(field, index, maps[..., *first] - maps[..., *second])
            for maps in (features, shuffled)
        )
        log_count = torch.tensor(float(negative.numel())).log()
        loss = loss - positive.mean() + negative.flatten().logsumexp(0) - log_count
    return loss


def compute_position_loss(field: SwitchedField, features: Tensor, negatives: Tensor) -> Tensor:
    """Return one repetition of the position loss, for [B, M, C] `negatives`."""
    positive = torch.zeros_like(features[:, 0])
    negative = features.new_zeros(*negatives.shape[:2], *features.shape[-2:])
    for index, offset in enumerate(field.offsets):
        first, second = get_pair_slices(offset, *features.shape[-2:])
        pair_difference = features[..., *first] - features[..., *second]
        pair_potential = compute_log_potential(field, index, pair_difference)
        negative_difference = negatives[..., None, None] - features[:, None]
        negative_potential = compute_log_potential(field, index, negative_difference)
        for centre, neighbour in (first, second), (second, first):
            positive[..., *centre] += pair_potential
            negative[..., *centre] += negative_potential[..., *neighbour]
    return (torch.cat([positive[:, None], negative], 1).logsumexp(1) - positive).mean()
