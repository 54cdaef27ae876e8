"""Soft non-maximum suppression (NMS) of [B, H, W] edge strength maps, on any device.

Every operation is continuous. Rounding errors therefore stay small, and PyTorch and the runtimes
of an exported graph produce the same contours. `nms` has the usual, hard NMS.
"""

import numpy as np
import torch
from torch import Tensor

from predseg.ops.filters_torch import (
    blur_gaussian,
    compute_gradient,
    get_shifted_views,
    pad_replicate,
)

_NORMAL_SIGMA = 2  # pixels; the blur before the normals are estimated
# The mask is 0 where a pixel is weaker than a neighbour along the normal by this fraction.
_SUPPRESSION_MARGIN = 0.03
# The mask falls to 0 as the Hessian's eigenvalue gap drops below this fraction of the strength:
# where the curvature is isotropic, the normal is undefined.
_MIN_ANISOTROPY = 0.002
# The mask falls from 1 to 0 between these ratios of gradient magnitude to strength.
_LOW_GRADIENT, _HIGH_GRADIENT = 0.35, 0.5


def apply_soft_nms(strength: np.ndarray) -> np.ndarray:
    """Return the thinned edges of one [H, W] `strength` array."""
    return strength * compute_soft_nms_mask(torch.from_numpy(strength)[None])[0].numpy()


def compute_soft_nms_mask(
    strength: Tensor, geometry: Tensor | None = None, margin_factor: Tensor | float = 1
) -> Tensor:
    """Return [B, H, W] weights in 0–1 that are 1 at the maxima of `strength` along its normals.

    `geometry` is that of `estimate_edge_geometry`, which is called if it is None. Upsampled
    strength has flatter maxima, so it needs a `margin_factor` below 1 for thin contours.
    """
    if geometry is None:
        geometry = estimate_edge_geometry(strength[:, None])
    cosine, sine, relative_gradient = geometry.unbind(1)
    normal, anisotropy = torch.atan2(sine, cosine) / 2, (cosine**2 + sine**2).sqrt()
    rows = get_shifted_views(pad_replicate(strength), -2)

    def sample_bilinear(offset_y: Tensor, offset_x: Tensor) -> Tensor:
        samples = [_interpolate_linear(get_shifted_views(row, -1), offset_x) for row in rows]
        return _interpolate_linear(samples, offset_y)

    normal_y, normal_x = normal.sin(), normal.cos()
    neighbour_max = torch.maximum(
        sample_bilinear(normal_y, normal_x), sample_bilinear(-normal_y, -normal_x)
    )
    margin = _SUPPRESSION_MARGIN * margin_factor * neighbour_max + 1e-20
    maximum_weight = (1 - (neighbour_max - strength) / margin).clamp(0, 1)
    # Small oscillations beside a strong edge have local maxima too. They would remain as short
    # spurious edges perpendicular to it, so suppress pixels where the gradient is high.
    gradient_range = _HIGH_GRADIENT - _LOW_GRADIENT
    gradient_weight = ((_HIGH_GRADIENT - relative_gradient) / gradient_range).clamp(0, 1)
    anisotropy_weight = (anisotropy / _MIN_ANISOTROPY).clamp(max=1)
    return maximum_weight * gradient_weight * anisotropy_weight


def estimate_edge_geometry(strength: Tensor) -> Tensor:
    """Return [B, 3, H, W] derivatives of the blurred [B, 1, H, W] `strength`, relative to it.

    The first two form a vector at twice the angle of the most negative curvature, whose length is
    the Hessian's eigenvalue gap. The third is the gradient magnitude. All can be interpolated.
    """
    smoothed = blur_gaussian(strength, _NORMAL_SIGMA)
    dy, dx = compute_gradient(smoothed)
    (dyy, dyx), dxx = compute_gradient(dy), compute_gradient(dx)[1]
    return torch.cat([dyy - dxx, -2 * dyx, (dy**2 + dx**2).sqrt()], 1) / (smoothed + 1e-20)


def _interpolate_linear(samples: list[Tensor], offset: Tensor) -> Tensor:
    """Interpolate between three `samples`, which are at −1, 0 and 1, at `offset` in that range."""
    before, centre, after = samples
    return centre + offset.relu() * (after - centre) + (-offset).relu() * (before - centre)
