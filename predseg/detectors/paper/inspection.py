"""The arrays that `predseg inspect` shows: what a model has learned, and what it infers.

`predseg.report.inspection` draws them.
"""

import numpy as np
import torch
from PIL import Image
from scipy.special import expit

from predseg.detectors.base import full_precision_inference
from predseg.detectors.paper.detector import Detector, read_sample_images
from predseg.model.devices import full_precision
from predseg.model.geometry import validate_feature_maps
from predseg.model.model import Model
from predseg.ops.resize import resize_image
from predseg.report.inspection import ImageInference, ModelParameters
from predseg.spectral.globalization import compute_eigenpairs

MAX_FILTER_COUNT = 64
_PROBE_CELL_COUNT, _MIN_PROBE_SIDE_LENGTH = 9, 96  # per axis: in cells, and in pixels
# Normalising over the image gives every pixel a small weight, which is not part of a filter.
_MIN_RELATIVE_ENERGY = 1e-3
# A gamma below 1 has an infinite derivative at 0.
_MIN_PIXEL_VALUE = 0.05


def extract_parameters(detector: Detector) -> ModelParameters:
    """Return the field of `detector`, and the filters of its most precise channels."""
    field = detector.field
    precision = field.precision.numpy(force=True)
    channels = np.argsort(-precision.mean(0), kind="stable")
    return ModelParameters(
        label=f"{detector.model.params.label}, layer {len(detector.model.layers) - 1}",
        channels=channels,
        filters=compute_effective_filters(detector.model, channels[:MAX_FILTER_COUNT]),
        offsets=field.offsets,
        precision=precision[:, channels],
        prior=field.prior_logit.sigmoid().numpy(force=True),
    )


@full_precision_inference
def infer_image(detector: Detector, image: np.ndarray) -> ImageInference:
    """Return the switches and eigenvectors of `image` ([H, W, 3] uint8) at the working size."""
    image = detector.downsample_to_working_size(image)
    connectivity = detector.connectivity(image)
    [eigenvalues], [eigenvectors] = compute_eigenpairs([connectivity], detector.params)
    log_odds = connectivity.log_odds
    return ImageInference(
        image=image,
        switch_probabilities=np.where(np.isfinite(log_odds), expit(log_odds), np.nan),
        eigenvalues=eigenvalues,
        eigenvectors=eigenvectors.T.reshape(-1, *log_odds.shape[1:]),
    )


@torch.enable_grad()
@full_precision()
def compute_effective_filters(model: Model, channels: np.ndarray) -> np.ndarray | None:
    """Return the [N, 3, k, k] linear filters of the N `channels` of the last layer of `model`.

    A filter is the gradient of one cell with respect to the pixels, averaged over sample images.
    For a convolution it is proportional to the kernel, and it exists for any network and layer.
    The result is None if the network does not propagate gradients to its input.
    """
    side_length = max(_PROBE_CELL_COUNT * max(model.layers[-1].stride), _MIN_PROBE_SIDE_LENGTH)
    side_length += -side_length % model.size_multiple
    shape, method = (side_length, side_length), Image.Resampling.LANCZOS
    pixels = np.stack([resize_image(image, shape, method) for image in read_sample_images()])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(next(model.parameters()).device) / 255
    images = images.clamp(min=_MIN_PIXEL_VALUE).contiguous().requires_grad_()
    features = validate_feature_maps(model.eval().network(images), images)[len(model.layers) - 1]
    cell = features[:, :, features.shape[2] // 2, features.shape[3] // 2].mean(0)
    if not cell.requires_grad:
        return None
    gradients = []
    for channel in channels:
        [gradient] = torch.autograd.grad(
            cell[channel], images, retain_graph=True, allow_unused=True
        )
        if gradient is None:
            return None
        gradients.append(gradient.sum(0).nan_to_num(0, 0, 0).numpy(force=True))
    return _crop_to_support(np.stack(gradients))


def _crop_to_support(filters: np.ndarray) -> np.ndarray:
    """Crop [N, 3, H, W] `filters` to the bounding box of their non-negligible weights."""
    energies = filters**2 / (filters**2).sum((1, 2, 3), keepdims=True).clip(1e-30)
    pixel_energies = energies.sum((0, 1))
    rows, columns = np.nonzero(pixel_energies >= _MIN_RELATIVE_ENERGY * pixel_energies.max())
    return filters[:, :, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
