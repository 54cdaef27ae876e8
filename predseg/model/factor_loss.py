"""The factor loss (section 2.1.2)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.model.contrastive import ContrastiveLoss, gather_vectors


class FactorLoss(ContrastiveLoss):
    """The negative of eq. 11: each factor discriminates true pairs from pairs in shuffled maps.

    Both sums over pairs are computed as means, so the chance level is 0 at any batch size.
    Calling the module with normalised [B, C, H, W] features returns the scalar loss.

    Parameters
    ----------
    field : SwitchedField
        The field to train. It is a submodule, so `parameters()` includes its parameters.
    """

    def sample_indices(self, shape: torch.Size, generator: torch.Generator | None = None) -> Tensor:
        """Sample a permutation of the positions of all images.

        Parameters
        ----------
        shape : torch.Size
            The shape [B, C, H, W] of the features.
        generator : torch.Generator, optional
            The generator, on the field's device. The default is the global one.

        Returns
        -------
        Tensor
            Indices into the B·H·W positions, of shape [B, H, W].
        """
        batch_size, _, height, width = shape
        position_count, device = batch_size * height * width, self.field.prior_logit.device
        permutation = torch.randperm(position_count, generator=generator, device=device)
        return permutation.view(batch_size, height, width)

    def compute_loss(self, features: Tensor, indices: Tensor) -> Tensor:
        """Compute the loss for a given permutation.

        Parameters
        ----------
        features : Tensor
            Normalised feature maps of shape [B, C, H, W].
        indices : Tensor
            The [B, H, W] result of `sample_indices`.

        Returns
        -------
        Tensor
            The scalar to minimise, summed over the offsets.
        """
        shuffled = gather_vectors(features, indices).transpose(0, 1).contiguous()
        true_log_odds, shuffled_log_odds = self.field(features), self.field(shuffled)
        pair_counts = len(features) * self.field.count_pairs(*features.shape[-2:])
        if min(features.shape[-2:]) <= self.field.radius:
            # An offset without pairs must contribute 0, but log-odds of −inf give NaN gradients.
            pair_counts = pair_counts.clamp_min(1)
            min_finite = torch.finfo(shuffled_log_odds.dtype).min
            shuffled_log_odds = shuffled_log_odds.clamp_min(min_finite)
        mean_log_potentials = F.softplus(true_log_odds).sum((0, 2, 3)) / pair_counts
        # log mean (1 + odds) = softplus(log mean odds)
        log_mean_odds = shuffled_log_odds.logsumexp((0, 2, 3)) - pair_counts.log()
        return (F.softplus(log_mean_odds) - mean_log_potentials).sum()
