"""Layers that PyTorch lacks, in forms that both int8 runtimes take."""

import math

import torch
from torch import Tensor, nn

_SPECTRUM_FLOOR = 1e-4  # of the power of a tone as loud as the hit's peak


class CausalConvolution(nn.Module):
    """Dilated, and with weight norm: each filter's length is learned apart from its direction."""

    def __init__(self, planes: int, width: int, size: int, dilation: int) -> None:
        super().__init__()
        self.direction = nn.Parameter(torch.randn(width, planes, size) / math.sqrt(planes * size))
        self.length = nn.Parameter(torch.full((width, 1, 1), 0.7))
        self.bias = nn.Parameter(torch.zeros(width))
        self._dilation, self._reach = dilation, dilation * (size - 1)

    def forward(self, planes: Tensor) -> Tensor:
        weight = self.direction * (self.length / self.direction.square().sum((1, 2), keepdim=True).sqrt())
        past = nn.functional.pad(planes, (self._reach, 0))
        return nn.functional.conv1d(past, weight, self.bias, dilation=self._dilation)


class LastStep(nn.Module):
    def forward(self, planes: Tensor) -> Tensor:
        return planes[:, :, -1:].flatten(1)


class Attention(nn.Module):
    """One half of the planes says which steps of the other half to heed."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, planes: Tensor) -> Tensor:
        return (planes[:, : self._width] * planes[:, self._width :].softmax(2)).sum(2)


class Spectrogram(nn.Module):
    """hits × channels × bins × frames of log power. A fixed convolution, since int8 runtimes have no FFT."""

    kernel: Tensor

    def __init__(self, channels: int, size: int, hop: int, bins: int) -> None:
        super().__init__()
        angle = 2 * math.pi * torch.arange(1, bins + 1)[:, None] * torch.arange(size) / size
        waves = torch.cat([angle.cos(), angle.sin()]) * torch.hann_window(size) * 4 / size
        self.register_buffer("kernel", waves.repeat(channels, 1)[:, None], persistent=False)
        self._channels, self._hop, self._bins = channels, hop, bins

    def forward(self, volts: Tensor) -> Tensor:
        parts = nn.functional.conv1d(volts, self.kernel, stride=self._hop, groups=self._channels)
        frames = int(parts.shape[2])
        power = (parts * parts).reshape(-1, self._channels, 2, self._bins * frames).sum(2)
        return (power + _SPECTRUM_FLOOR).log().reshape(-1, self._channels, self._bins, frames) * 0.4 + 2.5
