"""The two-channel coding of ownership.

Channel 1 contains the contours whose owner is below or, for contours that are closer to vertical,
to the left. Channel 2 contains the others. A side is a (dy, dx) vector towards the owner.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # The report imports this module, and must not import torch.
    from torch import Tensor


def compute_channel_margin[Array: (np.ndarray, Tensor)](dy: Array, dx: Array) -> Array:
    """Return the signed distance of the side (`dy`, `dx`) from the boundary between the channels.

    It is positive in channel 1, and in the range [-1, 1] for unit vectors.
    """
    return (dy - dx) / 2**0.5


def encode_side(side: np.ndarray) -> np.ndarray:
    """Return the [2, H, W] boolean coding of `side` ([2, H, W], zero outside contours)."""
    first_channel = compute_channel_margin(side[0], side[1]) > 0
    return np.stack([first_channel, side.any(0) & ~first_channel])


def decode_side(normals: np.ndarray, logits: np.ndarray, flipped_logits: np.ndarray) -> np.ndarray:
    """Return [2, H, W] unit vectors towards the owner, by choosing the sign of each edge normal.

    `normals` contains [H, W] angles in radians. `logits` is the log-odds of channel 1, and
    `flipped_logits` the same for the horizontally flipped image, flipped back. One coding is
    ambiguous along the diagonal where its channels meet; the other has its largest margin there.
    """
    dy, dx = np.sin(normals), np.cos(normals)
    margin, flipped_margin = compute_channel_margin(dy, dx), compute_channel_margin(dy, -dx)
    evidence = logits * margin + flipped_logits * flipped_margin
    return np.where(evidence > 0, [dy, dx], [-dy, -dx])
