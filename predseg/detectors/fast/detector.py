"""The detector `fast`, and its whole computation as one exportable `nn.Module`."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from predseg.detectors.base import ContourDetector, full_precision_inference
from predseg.detectors.bundled import DEFAULT_GRANULARITY, WORKING_MEGAPIXELS
from predseg.detectors.calibration import ODDS_CALIBRATION, Calibration, quantise_to_16_bits
from predseg.detectors.fast.granularity import interpolate_settings
from predseg.detectors.fast.level import predict_averaged_log_odds
from predseg.detectors.fast.pyramid import refine_contours
from predseg.errors import InputError
from predseg.io.images.conversion import ImageLike, load_rgb, view_as_batch
from predseg.model.networks.unet import UNet
from predseg.ops.resize import compute_working_shape
from predseg.ops.resize_torch import resize_bicubic
from predseg.ops.symbolic import may_differ, simplify_shape

KIND = "fast"
MIN_SIDE_LENGTH = 16
_CONSTANT_IMAGE_TOLERANCE = 1e-5
_MAX_GPU_BATCH_PIXELS = 8_000_000  # of the network's input


class FastContourModule(nn.Module):
    """The whole of `fast`, as the detector runs and ONNX exports it.

    The module has its own copy of `network`. It detects contours at the working size, whose area is
    at most `megapixels`, and refines them to the full resolution. Images are floats in 0–1, or
    uint8.
    """

    def __init__(self, network: UNet, megapixels: float, granularity: float) -> None:
        super().__init__()
        self.network, self.megapixels = _fold_batch_norms(network), megapixels
        self.settings = interpolate_settings(granularity)

    def forward(self, images: Tensor) -> Tensor:
        """Return the [B, H, W] contours in 0–1 of `images` ([B, 3, H, W] in 0–1)."""
        working_images = images
        shape = simplify_shape(compute_working_shape(images.shape[2:], self.megapixels))
        if may_differ(images.shape[2:], shape):
            working_images = resize_bicubic(images, shape).clamp(0, 1)
        log_odds = predict_averaged_log_odds(self.network, working_images, self.settings)
        return self.refine(images, log_odds)

    def refine(self, images: Tensor, log_odds: Tensor) -> Tensor:
        """Return the [B, H, W] contours of `images`, from [B, 1, h, w] working-size `log_odds`."""
        contours = refine_contours(self.network, images, log_odds, self.settings)
        return contours * _is_not_constant(images)

    def compute_strength(self, images: Tensor) -> Tensor:
        """Return the [B, H, W] contour odds of `images` ([B, 3, H, W]), without resizing them."""
        log_odds = predict_averaged_log_odds(self.network, images, self.settings)
        return log_odds[:, 0].exp() * _is_not_constant(images)


@dataclass(frozen=True)
class FastDetector(ContourDetector):
    """A U-Net that was distilled from `best`. All of `contours` runs on the device of `network`."""

    network: UNet
    calibration: Calibration = ODDS_CALIBRATION
    megapixels: float = WORKING_MEGAPIXELS
    granularity: float = DEFAULT_GRANULARITY

    @classmethod
    def load(
        cls,
        path: Path,
        device: torch.device | str = "cpu",
        granularity: float = DEFAULT_GRANULARITY,
    ) -> FastDetector:
        """Load the weight file `path` onto `device`."""
        return cls(UNet.load(path, KIND)[0].to(device), granularity=granularity)

    @classmethod
    def create_without_resizing(cls, network: UNet, granularity: float) -> FastDetector:
        """Return a detector for images that already have their working size."""
        return cls(network, megapixels=cls.max_megapixels, granularity=granularity)

    @cached_property
    def module(self) -> FastContourModule:
        return FastContourModule(self.network, self.megapixels, self.granularity).eval()

    @full_precision_inference
    def contours(self, image: ImageLike) -> np.ndarray:
        """Return the [H, W] contour map of `image` in 0–1; see `ContourDetector.contours`."""
        contours = self._detect_batch(view_as_batch(load_rgb(image), self.device))
        return quantise_to_16_bits(contours[0].cpu().numpy())

    @full_precision_inference
    def compute_strength(self, image: np.ndarray) -> np.ndarray:
        """Return the [h, w] contour odds of `image` ([H, W, 3] uint8) at the working size."""
        self.validate_shape(image.shape[:2])
        batch = view_as_batch(self.downsample_to_working_size(image), self.device)
        return self.module.compute_strength(batch)[0].cpu().numpy()

    def _detect_batch(self, images: Tensor) -> Tensor:
        self.validate_shape(images.shape[2:])
        if self.device.type == "cpu":
            chunk_size = 1  # fastest, because one image fits in the CPU's cache
        else:
            pixel_count = images[0, 0].numel() * self.module.settings.fine_scale**2
            chunk_size = max(int(_MAX_GPU_BATCH_PIXELS / pixel_count), 1)
        outputs = [self.module(chunk.to(self.device)) for chunk in images.split(chunk_size)]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    @property
    def device(self) -> torch.device:
        return self.network.heads.weight.device

    def validate_shape(self, shape: tuple[int, ...]) -> None:
        """Raise an `InputError` if an image of `shape` (H, W) is too small or too narrow."""
        side_length = min(compute_working_shape(shape, self.megapixels))
        if side_length < MIN_SIDE_LENGTH:
            raise InputError(
                f"An image of shape {tuple(shape)} is too small or too narrow: with "
                f"megapixels={self.megapixels:g}, its shorter side is {side_length} px, but the "
                f"minimum is {MIN_SIDE_LENGTH} px."
            )


def _is_not_constant(images: Tensor) -> Tensor:
    """Return a [B, 1, 1] mask. The network's odds for a constant image are low, but never 0."""
    value_range = images.amax(2).amax(2) - images.amin(2).amin(2)
    return (value_range.amax(1) > _CONSTANT_IMAGE_TOLERANCE)[:, None, None]


def _fold_batch_norms(network: UNet) -> UNet:
    """Return a frozen copy of `network` with each batch norm folded into its convolution."""
    network = deepcopy(network).eval().requires_grad_(False)
    for module in list(network.modules()):
        match list(module.children()):
            case [nn.Conv2d() as convolution, nn.BatchNorm2d() as batch_norm]:
                module.set_submodule("0", fuse_conv_bn_eval(convolution, batch_norm))
                module.set_submodule("1", nn.Identity())
    return network
