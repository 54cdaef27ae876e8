"""The pixel model, whose features are the RGB values."""

from torch import Tensor, nn

from predseg.model.networks.layers import preprocess_images
from predseg.model.params import Architecture


class Pixel(nn.Module):
    """A network without parameters that subsamples and preprocesses the image."""

    def __init__(self, params: Architecture) -> None:
        super().__init__()
        self.gamma, self.stride = params.gamma, params.stride

    def forward(self, images: Tensor) -> Tensor:
        """Return [B, 3, h, w] features for [B, 3, H, W] `images` in 0–1."""
        return preprocess_images(images[..., :: self.stride, :: self.stride], self.gamma)
