"""The input preprocessing and the 11×11 convolution that the built-in networks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from predseg.model.devices import is_eager_cpu
from predseg.model.params import Architecture

_KERNEL_RADIUS = 5
_KERNEL_SIZE = 2 * _KERNEL_RADIUS + 1


def preprocess_images(images: Tensor, gamma: float) -> Tensor:
    """Raise [B, 3, H, W] `images` in 0–1 to the power `gamma`, and subtract each channel's mean."""
    images = images**gamma
    # Feature normalisation cancels this offset. It only reduces rounding errors.
    return images - images.mean((2, 3), keepdim=True)


class WindowedConv2d(nn.Conv2d):
    """An 11×11 convolution whose filters are its weights times a Gaussian window.

    Both losses favour the widest blur, which displaces contours. With a window of σ
    `params.window`, taps far from the centre start small and learn slowly. `None` disables it.

    The input is unpadded in training, so that the loss covers real pixels only. In evaluation mode
    it is padded with the mode `params.padding`, so that the output covers the whole image.
    """

    window: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, stride: int, params: Architecture
    ) -> None:
        super().__init__(in_channels, out_channels, _KERNEL_SIZE, stride, bias=False)
        self.inference_padding_mode = params.padding
        taps = torch.signal.windows.gaussian(_KERNEL_SIZE, std=params.window or torch.inf)
        self.register_buffer("window", taps.outer(taps), persistent=False)

    @property
    def filters(self) -> Tensor:
        """The effective filters, of shape [out_channels, in_channels, 11, 11]."""
        return self.weight * self.window

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the [B, out_channels, h, w] responses to [B, in_channels, H, W] `inputs`."""
        if not self.training:
            inputs = F.pad(inputs, [_KERNEL_RADIUS] * 4, self.inference_padding_mode)
        if is_eager_cpu(inputs) and self.stride == (1, 1):  # twice as fast as direct convolution
            return correlate_with_row_fft(inputs, self.filters)
        return F.conv2d(inputs, self.filters, stride=self.stride)


def correlate_with_row_fft(inputs: Tensor, filters: Tensor) -> Tensor:
    """Return `conv2d(inputs, filters)`, computed with an FFT along x only.

    A second FFT along y would cost more on `filters` than it saves on `inputs`.
    """
    width, (kernel_height, kernel_width) = inputs.shape[-1], filters.shape[-2:]
    fft_length = -(-width // 32) * 32  # a multiple of 32 has small prime factors
    input_spectra = torch.fft.rfft(inputs, fft_length).unfold(2, kernel_height, 1)
    filter_spectra = torch.fft.rfft(filters, fft_length).conj()
    output_spectra = torch.einsum("ocrf,bcyfr->boyf", filter_spectra, input_spectra)
    return torch.fft.irfft(output_spectra, fft_length)[..., : width - kernel_width + 1]
