"""The matched-filter network, for hits that repeat a few points.

Its first layer starts as the calibration hits themselves. A hit's score for a zone is its best correlation
with that zone's filters, at any delay and any phase, so one hit a point is enough to learn from.
"""

import math

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn

_LAG_SHARE = 0.12  # of the window, either way
_FILTER_BUDGET = 48
_FEWEST_PER_ZONE = 3
_MOST_CANDIDATES = 60


class MatchedNetwork(nn.Module):
    def __init__(self, inputs: np.ndarray, zone_index: np.ndarray, zone_count: int) -> None:
        """`inputs` are whitened hits. A zone without any gets filters that match nothing."""
        super().__init__()
        signals = _complex(torch.from_numpy(inputs))
        self._points = signals.shape[-1]
        self._reach = math.ceil(_LAG_SHARE * self._points)
        self._length = fft.next_fast_len(self._points + self._reach)
        per_zone = min(np.bincount(zone_index).max(), max(_FEWEST_PER_ZONE, _FILTER_BUDGET // zone_count))
        filters = torch.zeros(zone_count, per_zone, *signals.shape[1:], dtype=signals.dtype)
        for zone in np.unique(zone_index):
            own = signals[zone_index == zone]
            filters[zone] = self._most_typical(own[:: math.ceil(len(own) / _MOST_CANDIDATES)], per_zone)
        self.filters = nn.Parameter(torch.view_as_real(filters))  # zones × per zone × channels × points × 2
        self.sharpness, self.stranger_match = 20.0, 0.0

    def matches(self, inputs: Tensor) -> Tensor:
        """hits × zones, from 0 to about 1."""
        filters = torch.view_as_complex(self.filters)
        each = self._correlations(_complex(inputs), filters.flatten(0, 1))
        return each.view(len(inputs), *filters.shape[:2]).amax(2)

    def forward(self, inputs: Tensor) -> Tensor:
        """A logit for each zone, and one for a hit that matches none."""
        return nn.functional.pad((self.matches(inputs) - self.stranger_match) * self.sharpness, (0, 1))

    def deployable(self) -> nn.Module:
        """The same function as a convolution, which int8 runtimes have and a Fourier transform is not."""
        filters = torch.view_as_complex(self.filters.detach())
        zones, per_zone, channels, points = filters.shape
        filters = self._unit(filters).flatten(0, 1).transpose(0, 1)  # channels × filters × points
        in_phase = torch.stack([filters.real, filters.imag], dim=2)
        quadrature = torch.stack([-filters.imag, filters.real], dim=2)
        weight = torch.stack([in_phase, quadrature], dim=1).reshape(-1, 2, points)
        correlate = nn.Conv1d(
            2 * channels, len(weight), points, padding=self._reach, groups=channels, bias=False
        )
        correlate.weight = nn.Parameter(weight)
        return _Deployed(correlate, (channels, zones, per_zone), self.sharpness, self.stranger_match)

    def _correlations(self, signals: Tensor, filters: Tensor) -> Tensor:
        """signals × filters: the size of the best correlation, as a mean over the channels."""
        spectra = (
            torch.fft.fft(signals, self._length)[:, None]
            * torch.fft.fft(self._unit(filters), self._length).conj()
        )
        lags = torch.fft.ifft(spectra)
        lags = torch.view_as_real(
            torch.cat([lags[..., : self._reach + 1], lags[..., -self._reach :]], dim=-1)
        )
        return (lags.square().sum(-1).amax(-1) + 1e-12).sqrt().mean(-1)

    def _unit(self, filters: Tensor) -> Tensor:
        energy = torch.view_as_real(filters).square().sum((-2, -1))[..., None]
        return filters * (energy * self._points + 1e-12).rsqrt()

    def _most_typical(self, signals: Tensor, count: int) -> Tensor:
        """Picks greedily so that every hit of the zone is close to some pick."""
        similarity = self._correlations(signals, signals)
        covered, picks = torch.zeros(len(signals), 1), []
        for _ in range(count):
            picks.append(int(torch.maximum(similarity, covered).sum(0).argmax()))
            covered = torch.maximum(covered, similarity[:, picks[-1], None])
        return signals[picks]


class _Deployed(nn.Module):
    def __init__(
        self, correlate: nn.Conv1d, shape: tuple[int, int, int], sharpness: float, offset: float
    ) -> None:
        super().__init__()
        self.correlate, self._shape, self._sharpness, self._offset = correlate, shape, sharpness, offset

    def forward(self, inputs: Tensor) -> Tensor:
        channels, zones, per_zone = self._shape
        lags = 2 * int(self.correlate.padding[0]) + 1
        parts = self.correlate(inputs)
        power = (parts * parts).reshape(-1, channels, 2, zones * per_zone * lags).sum(2)
        best = power.reshape(-1, channels, zones * per_zone, lags).amax(3).sqrt().mean(1)
        scores = (best.reshape(-1, zones, per_zone).amax(2) - self._offset) * self._sharpness
        return torch.cat([scores, scores[:, :1] * 0], dim=1)


def _complex(inputs: Tensor) -> Tensor:
    return torch.complex(inputs[:, 0::2], inputs[:, 1::2])
