"""Predseg1, the paper's deep model."""

from torch import Tensor, nn

from predseg.model.devices import mixed_precision
from predseg.model.field import normalise
from predseg.model.networks.layers import WindowedConv2d, preprocess_images
from predseg.model.params import Architecture


class Predseg1(nn.Module):
    """Four layers: 3 filters of 3×3, 64 filters of 11×11, and two residual blocks."""

    def __init__(self, params: Architecture) -> None:
        super().__init__()
        self.gamma, self.layerwise = params.gamma, params.layerwise
        self.first = nn.Conv2d(3, 3, 3, params.stride, bias=False)
        self.deeper = nn.ModuleList(
            [
                WindowedConv2d(3, 64, 2, params),
                _ResidualBlock(64, 128),
                _ResidualBlock(128, 256),
            ]
        )

    def truncate(self, depth: int) -> None:
        """Delete all layers after the first `depth`."""
        del self.deeper[depth - 1 :]

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return each layer's [B, C, h, w] features for [B, 3, H, W] `images` in 0–1."""
        feature_maps = [self.first(preprocess_images(images, self.gamma))]
        for layer in self.deeper:
            stops_gradient = self.layerwise and self.training
            inputs = feature_maps[-1].detach() if stops_gradient else feature_maps[-1]
            feature_maps.append(layer(normalise(inputs)))
        return feature_maps


class _ResidualBlock(nn.Module):
    """A pre-activation residual block with stride 2."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1, stride=2, bias=False)
        self.branch = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        # bfloat16 resolves the differences between neighbouring cells only in these coarse layers.
        with mixed_precision(features.device, enabled=features.is_cuda and self.training):
            activations = features.relu()
            output = self.shortcut(activations) + self.branch(activations)
        return output.to(features.dtype)
