"""The two output heads of the distilled U-Nets: `fast`, and the decoder of `best`.

Both heads predict logits: the pixel head of the teacher's value at each pixel, and the local-max
head of the maximum of those values in a 7×7 window. Where a contour is certain but its position is
not, as along fur, only the local-max head is high.
"""

from torch import Tensor

from predseg.ops.filters_torch import compute_local_max

HEAD_CHANNELS = [1, 1]
_LOCAL_MAX_WEIGHT = 0.75


def compute_contour_log_odds(pixel_logits: Tensor, local_max_logits: Tensor) -> Tensor:
    """Combine the outputs of the two heads into contour log-odds of the same shape.

    `pixel_logits` localises an edge, and `local_max_logits` determines most of its strength.
    """
    correction = local_max_logits - compute_local_max(pixel_logits)
    return pixel_logits + _LOCAL_MAX_WEIGHT * correction
