"""The decoder of `best`: a U-Net whose input is the image and the backbone's feature gradients."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from predseg.model.contour_heads import compute_contour_log_odds
from predseg.model.networks.unet import UNet

# The range of squared gradient magnitudes that is mapped logarithmically to about 0–1.
_MIN_SQUARED_GRADIENT, _MAX_SQUARED_GRADIENT = 1e-3, 4


def compute_feature_gradients(layers: Tensor) -> np.ndarray:
    """Return the log gradient magnitudes of the patch features `layers` ([layers, h, w, C]).

    The result is [layers + 1, h + 1, w + 1], in about 0–1, at the corners of the patches. The extra
    map is from the last layer multiplied by its covariance over the image, which emphasises the
    components that distinguish large objects.
    """
    last_layer = layers[-1].flatten(0, 1)
    centred = last_layer - last_layer.mean(0)
    object_features = F.normalize(centred @ (centred.T @ centred)).view_as(layers[-1:])
    padded = F.pad(torch.cat([layers, object_features]), [0, 0, 1, 1, 1, 1], "replicate")
    dy_squared, dx_squared = (padded.diff(dim=axis).square().sum(-1) for axis in (1, 2))
    squared_gradients = (
        dy_squared[:, :, 1:] + dy_squared[:, :, :-1] + dx_squared[:, 1:] + dx_squared[:, :-1]
    ) / 2
    log_range = math.log(_MAX_SQUARED_GRADIENT / _MIN_SQUARED_GRADIENT)
    return ((squared_gradients / _MIN_SQUARED_GRADIENT).log1p() / log_range).cpu().numpy()


def append_feature_gradients(image: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return [H, W, 3 + C] uint8: `image` ([H, W, 3]), then the C `gradients` resized to H×W."""
    batch = torch.from_numpy(gradients)[None]
    maps = F.interpolate(batch, image.shape[:2], mode="bicubic", align_corners=True)[0]
    return np.dstack([image, (255 * maps).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()])


def predict_decoder_odds(decoder: UNet, image: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return the [H, W] contour odds of `image` ([H, W, 3] uint8) and its feature `gradients`."""
    logits = decoder.predict(append_feature_gradients(image, gradients))
    return compute_contour_log_odds(*logits)[0].exp().numpy()
