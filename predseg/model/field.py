"""The Markov random field whose pairwise factors can be switched off (section 2)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from predseg.errors import InputError
from predseg.model.devices import full_precision, upcast_to_float32
from predseg.model.neighbourhood import Offset, get_offsets, get_radius
from predseg.model.stencil import compute_distances

# Far below the variance of one grey level, so that it affects only constant channels.
_VARIANCE_EPSILON = 1e-10
# Equal features have a distance of 0, where an energy such as the square root has no derivative.
_MIN_DISTANCE = 1e-12


def normalise(features: Tensor) -> Tensor:
    """Standardise each channel of each image to mean 0 and variance 1 (section 2.1).

    Parameters
    ----------
    features : Tensor
        Floating-point feature maps of shape [B, C, H, W].

    Returns
    -------
    Tensor
        The normalised [B, C, H, W] maps. A dtype narrower than float32 is converted to float32.
    """
    return F.layer_norm(upcast_to_float32(features), features.shape[-2:], eps=_VARIANCE_EPSILON)


class SwitchedField(nn.Module):
    """A random field of Gaussian pairwise factors, each of which a binary switch can turn off.

    Each of the K = `neighbours` / 2 offsets has a diagonal precision `c` and a prior probability
    `p` that its switch is on. With the switch marginalised out (eq. 7), the log potential of a pair
    is `log(1 − p) + softplus(log_odds)`. The first term cancels in both losses.

    A custom factor is a subclass that overrides `compute_energy`.

    Parameters
    ----------
    channels : int
        The channel count C of the feature maps.
    neighbours : int
        The neighbour count of each position. It must fill a disc: 4, 8, 12, 20, 24, … up to 192.

    Attributes
    ----------
    log_precision : nn.Parameter
        The logarithm of `c`, of shape [K, C].
    prior_logit : nn.Parameter
        The logit of `p`, of shape [K].
    offset_tensor : Tensor
        `offsets` as a [K, 2] integer tensor on the module's device.
    radius : int
        The largest offset component, in cells.
    """

    offset_tensor: Tensor

    def __init__(self, channels: int, neighbours: int) -> None:
        super().__init__()
        self._offsets, self.radius = get_offsets(neighbours), get_radius(neighbours)
        self.register_buffer("offset_tensor", torch.tensor(self.offsets), persistent=False)
        # This initial value gives independent features a distance of about 2 at any channel count.
        initial_value = -math.log(channels)
        self.log_precision = nn.Parameter(torch.full((len(self.offsets), channels), initial_value))
        self.prior_logit = nn.Parameter(torch.zeros(len(self.offsets)))

    @property
    def offsets(self) -> tuple[Offset, ...]:
        """The K offsets (dy, dx). Read-only, because `offset_tensor` and `radius` must match."""
        return self._offsets

    @property
    def precision(self) -> Tensor:
        """The diagonal precision `c` of each offset, of shape [K, C]."""
        return upcast_to_float32(self.log_precision).exp()

    def log_normaliser(self) -> Tensor:
        """Return the log ratio of the normalising constants, log Z(w = 0) / Z(w = 1).

        This follows from the integral of eq. 4. Eqs. 5–6 print the reciprocal ratio.

        Returns
        -------
        Tensor
            One value per offset, of shape [K].
        """
        return 0.5 * torch.log1p(2 * self.precision).sum(1)

    def peak_log_odds(self) -> Tensor:
        """Return the maximum log-odds, which a pair of equal feature vectors attains.

        Returns
        -------
        Tensor
            One value per offset, of shape [K].
        """
        return self.prior_logit + self.log_normaliser()

    def forward(self, features: Tensor) -> Tensor:
        """Return the log-odds that each switch is on: eq. 12, with the factor ½ of eq. 3.

        Parameters
        ----------
        features : Tensor
            Normalised feature maps of shape [B, C, H, W].

        Returns
        -------
        Tensor
            Log-odds of shape [B, K, H, W]. Entry (k, y, x) connects position (y, x) to
            (y, x) + offsets[k], and is −inf if that neighbour is outside the map.
        """
        peak = self.peak_log_odds()[:, None, None]
        distances = self._compute_unmasked_distances(features)
        row_penalty, column_penalty = self._compute_border_penalties(*features.shape[-2:])
        return peak - row_penalty - column_penalty - self.apply_energy(distances)

    def compute_energy(self, distances: Tensor) -> Tensor:
        """Return what is subtracted from the peak log-odds. The identity gives a Gaussian factor.

        Parameters
        ----------
        distances : Tensor
            The positive values ½ Σ c d², of shape [..., K, H, W].

        Returns
        -------
        Tensor
            The energy of each element, of the same shape.
        """
        return distances

    @property
    def is_gaussian(self) -> bool:
        """Whether `compute_energy` is the identity of this class."""
        return (
            type(self).compute_energy is SwitchedField.compute_energy
            and "compute_energy" not in self.__dict__
        )

    def apply_energy(self, distances: Tensor) -> Tensor:
        """Return `compute_energy` of [..., K, H, W] `distances`, clamped to positive values."""
        if self.is_gaussian:
            return distances
        return self.compute_energy(distances.clamp_min(_MIN_DISTANCE))

    def distances(self, features: Tensor) -> Tensor:
        """Return ½ Σ c d² for the feature difference d of each pair.

        The log-odds are `peak_log_odds()` minus `compute_energy` of this distance.

        Parameters
        ----------
        features : Tensor
            Normalised feature maps of shape [B, C, H, W].

        Returns
        -------
        Tensor
            Distances of shape [B, K, H, W], which are +inf if the neighbour is outside the map.
        """
        distances = self._compute_unmasked_distances(features)
        row_penalty, column_penalty = self._compute_border_penalties(*features.shape[-2:])
        return row_penalty + column_penalty + distances

    def count_pairs(self, height: int, width: int) -> Tensor:
        """Count the pairs of positions that are inside one feature map.

        Parameters
        ----------
        height, width : int
            The size of the map in cells.

        Returns
        -------
        Tensor
            One integer per offset, of shape [K].
        """
        dy, dx = self.offset_tensor.abs().T
        return (height - dy).clamp_min(0) * (width - dx).clamp_min(0)

    def _compute_border_penalties(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Return [K, H, 1] and [K, 1, W] masks: 0 if the neighbour is in the map, else +inf."""
        dy, dx = self.offset_tensor.T[..., None, None]
        rows = torch.arange(height, device=dy.device)[:, None] + dy
        columns = torch.arange(width, device=dx.device) + dx
        is_outside = (columns < 0) | (columns >= width)
        return torch.where(rows >= height, math.inf, 0.0), torch.where(is_outside, math.inf, 0.0)

    @full_precision()
    def _compute_unmasked_distances(self, features: Tensor) -> Tensor:
        if features.ndim != 4 or features.shape[1] != self.log_precision.shape[1]:
            raise InputError(
                f"features must have the shape [B, {self.log_precision.shape[1]}, H, W], "
                f"not {list(features.shape)}."
            )
        weights = 0.5 * self.precision
        return compute_distances(upcast_to_float32(features), weights, self.offsets)
