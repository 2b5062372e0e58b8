"""The matched-filter network, for hits that repeat a few points.

Its first layer starts as the calibration hits themselves, so one hit a point is enough to learn from. A
hit's score for a zone is its best match with that zone's filters, at any delay. Most of a match is the
correlation of each band at any phase, which singles out a point. The rest is that of the envelopes,
which forgives a source a few mm away.
"""

import math

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn

from edge.bands import PHASE_BANK

_BANDS = PHASE_BANK.bands
_LAG_SHARE = 0.12  # of the window, either way
_ENVELOPE_SHARE = 1 / 3
_FILTER_BUDGET = 48
_FEWEST_PER_ZONE = 3
_MOST_CANDIDATES = 60


class MatchedNetwork(nn.Module):
    def __init__(self, inputs: np.ndarray, zone_index: np.ndarray, zone_count: int) -> None:
        """`inputs` are hits in the "phases" normalization."""
        super().__init__()
        self._channels = inputs.shape[1] // (3 * _BANDS + 1)
        inputs = inputs[:, : -self._channels]  # the bands' levels say nothing of the place
        _, planes, steps = inputs.shape
        self._reach = math.ceil(_LAG_SHARE * steps)
        self._length = fft.next_fast_len(steps + self._reach, real=True)
        per_zone = min(np.bincount(zone_index).max(), max(_FEWEST_PER_ZONE, _FILTER_BUDGET // zone_count))
        filters = torch.zeros(zone_count, per_zone, planes, steps)
        for zone in np.unique(zone_index):
            own = torch.from_numpy(inputs[zone_index == zone])
            filters[zone] = self._most_typical(own[:: math.ceil(len(own) / _MOST_CANDIDATES)], per_zone)
        self.filters = nn.Parameter(filters)
        self.sharpness, self.stranger_match = 20.0, 0.0

    def matches(self, inputs: Tensor) -> Tensor:
        """hits × zones, up to 1."""
        each = self._match(inputs, self.filters.flatten(0, 1))
        return each.view(len(inputs), *self.filters.shape[:2]).amax(2)

    def forward(self, inputs: Tensor) -> Tensor:
        """A logit for each zone, and one for a hit that matches none."""
        return nn.functional.pad((self.matches(inputs) - self.stranger_match) * self.sharpness, (0, 1))

    def deployable(self) -> nn.Module:
        """The same function as convolutions, since int8 runtimes have no Fourier transform."""
        signal, envelope = self._scaled(self.filters.detach().flatten(0, 1))
        signal = signal.permute(1, 2, 0, 3)  # channels × bands × filters × steps
        in_phase = torch.stack([signal.real, signal.imag], dim=3)
        quadrature = torch.stack([-signal.imag, signal.real], dim=3)
        by_band = self._convolution(torch.stack([in_phase, quadrature], dim=2), self._channels * _BANDS)
        by_channel = self._convolution(envelope.transpose(0, 1), self._channels)
        return _Deployed(by_band, by_channel, self.filters.shape[0], self.sharpness, self.stranger_match)

    def _convolution(self, weight: Tensor, groups: int) -> nn.Conv1d:
        weight = weight.flatten(0, -3).contiguous()
        outputs, inputs, steps = weight.shape
        layer = nn.Conv1d(inputs * groups, outputs, steps, padding=self._reach, groups=groups, bias=False)
        layer.weight = nn.Parameter(weight)
        return layer

    def _match(self, inputs: Tensor, filters: Tensor) -> Tensor:
        """hits × filters, as a mean over the channels."""
        signal, envelope = (torch.fft.fft(part, self._length)[:, None] for part in self._parts(inputs))
        own_signal, own_envelope = (
            torch.fft.fft(part, self._length).conj() for part in self._scaled(filters)
        )
        lags = torch.arange(-self._reach, self._reach + 1)
        coherent = torch.fft.ifft(signal * own_signal)[..., lags].abs().sum(3)
        rough = torch.fft.ifft((envelope * own_envelope).sum(3))[..., lags].real
        return (coherent + rough).amax(-1).mean(-1)

    def _parts(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """The complex signals and the envelopes, each n × channels × bands × steps."""
        shape, split = (len(planes), self._channels, _BANDS, -1), 2 * _BANDS * self._channels
        signal = torch.complex(planes[:, 0:split:2], planes[:, 1:split:2])
        return signal.reshape(shape), planes[:, split : split + split // 2].reshape(shape)

    def _scaled(self, filters: Tensor) -> tuple[Tensor, Tensor]:
        """So that the parts add up to 1 for a hit that is the same as the filter."""
        signal, envelope = self._parts(filters)
        values = _BANDS * filters.shape[-1]
        signal_energy = (signal.real.square() + signal.imag.square()).sum((2, 3), keepdim=True)
        envelope_energy = envelope.square().sum((2, 3), keepdim=True)
        return (
            signal * (2 * values * signal_energy + 1e-9).rsqrt() * (1 - _ENVELOPE_SHARE),
            envelope * (values * envelope_energy + 1e-9).rsqrt() * _ENVELOPE_SHARE,
        )

    def _most_typical(self, inputs: Tensor, count: int) -> Tensor:
        """Picks greedily so that every hit of the zone is close to some pick."""
        similarity = torch.cat([self._match(batch, inputs) for batch in inputs.split(8)])
        covered, picks = torch.zeros(len(inputs), 1), []
        for _ in range(count):
            picks.append(int(torch.maximum(similarity, covered).sum(0).argmax()))
            covered = torch.maximum(covered, similarity[:, picks[-1], None])
        return inputs[picks]


class _Deployed(nn.Module):
    def __init__(
        self, by_band: nn.Conv1d, by_channel: nn.Conv1d, zones: int, sharpness: float, level: float
    ) -> None:
        super().__init__()
        self.by_band, self.by_channel = by_band, by_channel
        self._zones, self._sharpness, self._level = zones, sharpness, level

    def forward(self, inputs: Tensor) -> Tensor:
        channels, split = self.by_channel.groups, self.by_band.in_channels
        filters, lags = self.by_channel.out_channels // channels, 2 * int(self.by_band.padding[0]) + 1
        parts = self.by_band(inputs[:, :split])
        power = (parts**2).reshape(-1, channels * _BANDS, 2, filters * lags).sum(2)
        coherent = power.sqrt().reshape(-1, channels, _BANDS, filters * lags).sum(2)
        rough = self.by_channel(inputs[:, split : split + self.by_channel.in_channels])
        both = coherent + rough.reshape(-1, channels, filters * lags)
        best = both.reshape(-1, channels, filters, lags).amax(3).mean(1)
        scores = (
            best.reshape(-1, self._zones, filters // self._zones).amax(2) - self._level
        ) * self._sharpness
        return torch.cat([scores, scores[:, :1] * 0], dim=1)
