"""The linear model."""

from torch import Tensor, nn

from predseg.model.networks.layers import WindowedConv2d, preprocess_images
from predseg.model.params import Architecture


class Linear(nn.Module):
    """A single convolution with 50 filters of 11×11."""

    def __init__(self, params: Architecture) -> None:
        super().__init__()
        self.gamma = params.gamma
        self.first = WindowedConv2d(3, 50, params.stride, params)

    def forward(self, images: Tensor) -> Tensor:
        """Return [B, 50, h, w] features for [B, 3, H, W] `images` in 0–1."""
        return self.first(preprocess_images(images, self.gamma))
