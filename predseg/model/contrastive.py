"""The base class of both losses, which contrast true pairs with vectors sampled from the batch."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from predseg.model.field import SwitchedField


class ContrastiveLoss(nn.Module, ABC):
    """A loss that trains `field` and the network that computed the features.

    Sampling is separate from the loss computation, so that the compiled part is a pure function.
    """

    def __init__(self, field: SwitchedField) -> None:
        super().__init__()
        self.field = field

    def forward(self, features: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Sample negatives from the batch, and compute the loss.

        Parameters
        ----------
        features : Tensor
            Normalised feature maps of shape [B, C, H, W].
        generator : torch.Generator, optional
            The generator for the negatives, on the field's device. The default is the global one.

        Returns
        -------
        Tensor
            The scalar to minimise.
        """
        return self.compute_loss(features, self.sample_indices(features.shape, generator))

    @abstractmethod
    def sample_indices(self, shape: torch.Size, generator: torch.Generator | None = None) -> Tensor:
        """Return random indices into the B·H·W positions of features of `shape` [B, C, H, W]."""

    @abstractmethod
    def compute_loss(self, features: Tensor, indices: Tensor) -> Tensor:
        """Return the scalar loss of `features`, with the vectors at `indices` as negatives."""


def gather_vectors(features: Tensor, indices: Tensor) -> Tensor:
    """Return the vectors of [B, C, H, W] `features` at flat `indices`, as [C, *indices.shape]."""
    by_channel = features.transpose(0, 1).flatten(1)
    vectors = by_channel.gather(1, indices.flatten().expand(len(by_channel), -1))
    return vectors.unflatten(1, indices.shape)
