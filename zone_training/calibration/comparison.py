"""How well simulated responses match measured hits, once all that a drawing cannot tell is allowed for.

That is each hit's trigger time, size and sharpness, each sensor's frequency response, and the damping.
"""

import math

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn

from zone_training.traces import LOSS_SHARES, blend

_RESPONSE_KNOTS = 33
_DAMPING_UNIT_PER_US = 0.01
_WHITENING_FLOOR = 1e-3


class Comparison(nn.Module):
    """Spectra here are hits × sensors × frequencies, of periodic signals with the source at time 0."""

    def __init__(
        self, volts: np.ndarray, rate_mhz: float, band_mhz: tuple[float, float], lead_us: float
    ) -> None:
        """`lead_us` is the longest time from a source to the start of its record."""
        super().__init__()
        self.band_mhz = band_mhz
        self.lead_us = lead_us
        self.record_us = volts.shape[-1] / rate_mhz
        self.duration_us = lead_us + self.record_us
        length = fft.next_fast_len(math.ceil(1.4 * self.duration_us * rate_mhz))
        self.period_us = length / rate_mhz
        bins = int(band_mhz[1] * self.period_us)
        self._all_mhz = torch.arange(bins).clamp(min=0.5) / self.period_us
        centred = volts - volts.mean(axis=-1, keepdims=True)
        centred = centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-30)
        spectra = torch.fft.rfft(torch.tensor(centred, dtype=torch.float32), length)[..., :bins]
        self.knots_mhz = band_mhz[1] * torch.linspace(0, 1, _RESPONSE_KNOTS) ** 1.5
        self._knot_weights = torch.from_numpy(blend(self._all_mhz.numpy(), self.knots_mhz.numpy()))
        self._loss_weights = torch.from_numpy(blend(self._all_mhz.numpy() / band_mhz[1], LOSS_SHARES))
        self._whitening = self._flattening(spectra)
        self._white = spectra * self._whitening
        hits, sensors = volts.shape[:2]
        self.start_us = nn.Parameter(torch.zeros(hits, sensors))
        self.sharpness = nn.Parameter(torch.zeros(hits))
        self.log_response = torch.zeros(2, sensors, _RESPONSE_KNOTS)  # size, phase
        self.damping = nn.Parameter(torch.zeros(len(LOSS_SHARES)))
        self._model_whitening = torch.ones(sensors, bins)
        self.focus(band_mhz[1])

    def focus(self, highest_mhz: float) -> None:
        """Compare only up to this frequency. Longer waves forgive a worse guess."""
        self.bins = int(min(highest_mhz, self.band_mhz[1]) * self.period_us)
        self.frequency_mhz = self._all_mhz[: self.bins]
        top_mhz, lowest_mhz = self.bins / self.period_us, max(0.6 * self.band_mhz[0], 0.04 * self.band_mhz[1])
        self._passband = (2 * self.frequency_mhz / lowest_mhz - 1).clamp(0, 1) * (
            5 - 5 * self.frequency_mhz / top_mhz
        ).clamp(0, 1)
        self._length = fft.next_fast_len(int(1.3 * self.bins))
        self.time_us = torch.arange(self._length) * self.period_us / self._length
        self._kept = int((self.time_us < self.record_us).sum())
        measured = self._in_time(self._white[..., : self.bins] * self._passband)[..., : self._kept]
        # Weigh faint stretches up, so that late echoes count beside the first arrival.
        power = nn.functional.avg_pool1d(
            measured.abs().square(), 2 * (self._kept // 16) + 1, 1, self._kept // 16
        )
        fade = (16 - 16 * self.time_us[: self._kept] / self.record_us).clamp(0, 1)
        self._weight = (power + 0.05 * power.amax(-1, keepdim=True) + 1e-30) ** -0.25 * fade
        self.measured = _unit(measured * self._weight)

    def search(self, spectra: Tensor, hits: Tensor, sensor: int) -> tuple[Tensor, Tensor]:
        """Each of some hits against each of its candidates ([hits ×] candidates × frequencies), at any delay.

        Returns the best match and its start time. It needs no sensor response, so it serves as a first guess.
        """
        flattening = self._flattening(spectra.reshape(-1, 1, self.bins))[0]
        modelled = self._in_time(spectra * flattening * self._passband)
        size = modelled.abs()
        modelled = _unit(modelled * (size + 0.05 * size.amax(-1, keepdim=True) + 1e-30).rsqrt())
        measured = torch.fft.fft(self.measured[hits, sensor], self._length)[:, None]
        match = torch.fft.ifft(torch.fft.fft(modelled) * measured.conj()).abs()
        start_us = torch.where(self.time_us > self.duration_us, self.time_us - self.period_us, self.time_us)
        best, index = (match * (start_us <= self.lead_us)).max(-1)
        return best, start_us[index]

    def faded(self, spectra: Tensor, damping_per_us: float) -> Tensor:
        in_band = self._in_time(spectra * self._passband)
        return torch.fft.fft(in_band * torch.exp(-damping_per_us * self.time_us))[..., : self.bins]

    def adopt_level(self, spectra: Tensor) -> None:
        """Start the sensor response from the ratio of the measured and the simulated mean spectra."""
        self._model_whitening = self._flattening(spectra.detach())
        self.log_response = torch.zeros_like(self.log_response)

    def modelled(self, spectra: Tensor) -> Tensor:
        """The simulated hits as the comparison sees them, beside `measured`."""
        share = self.frequency_mhz / self.band_mhz[1]
        # Filter first: damping the huge, slow part below the band would splash it into the band.
        in_band = self._in_time(spectra * self._model_whitening[:, : self.bins] * self._passband)
        rate = (self.damping * _DAMPING_UNIT_PER_US)[:, None, None, None]
        age_us = torch.minimum(self.time_us, 10 * (self.period_us - self.time_us))
        bands = torch.fft.fft(in_band * torch.exp(-rate * age_us))[..., : self.bins]
        size, phase = self.log_response @ self._knot_weights[:, : self.bins]
        size = size + self.sharpness[:, None, None] * share**2
        phase = phase + 2 * math.pi * self.frequency_mhz * self.start_us[..., None]
        heard = (bands * self._loss_weights[:, None, None, : self.bins]).sum(0) * torch.polar(
            size.exp(), phase
        )
        return _unit(self._in_time(heard)[..., : self._kept] * self._weight)

    def forward(self, spectra: Tensor) -> Tensor:
        """hits × sensors: the complex correlation of each record with its simulation."""
        return (self.measured * self.modelled(spectra).conj()).sum(-1)

    def match(self, spectra: Tensor) -> Tensor:
        """One figure to maximize, at most 1. Each call also improves the sensor response."""
        modelled = self.modelled(spectra)
        correlation = (self.measured * modelled.conj()).sum(-1)
        self._update_response(modelled.detach() * correlation.detach()[..., None].sgn())
        # Sizes alone give a smooth landscape; that all hits share one phase pins the dispersion.
        agreement = 0.7 * correlation.abs().mean() + 0.3 * correlation.mean(0).abs().mean()
        return agreement - 2e-3 * self.sharpness.square().mean()

    def parameter_groups(self) -> list[dict[str, object]]:
        """Adam's step sizes."""
        steps = (
            (self.start_us, 0.08 / float(self.frequency_mhz[-1])),
            (self.sharpness, 0.05),
            (self.damping, 0.02),
        )
        return [{"params": [value], "lr": step} for value, step in steps]

    def sensor_response(self, spectra: Tensor) -> np.ndarray:
        """sensors × knots: the complex log of what turns a simulated response into a typical measured hit."""
        with torch.no_grad():
            size, phase = self.log_response
            phase = phase + self(spectra).sum(0).angle()[:, None]
            size = size + self.sharpness.mean() * (self.knots_mhz / self.band_mhz[1]) ** 2
            size = size + self._at_knots((self._model_whitening / self._whitening).log())
            return torch.complex(size - size.amax(-1, keepdim=True), phase).numpy()

    @torch.no_grad()
    def losses_per_us(self, spectra: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Damping and scatter, each at the `LOSS_SHARES` of the band.

        The fitted decay is that of the part that the simulation explains. Where the measured energy
        lasts longer, the difference is echoes from things that it lacks.
        """
        late = slice(self._kept // 4, self._kept * 15 // 16)
        share = torch.arange(self._length) / self.bins
        both = torch.fft.fft(torch.stack([self.measured, self.modelled(spectra)]), self._length)
        rates = []
        for centre in LOSS_SHARES:
            in_band = torch.fft.ifft(both * (1 - (share - centre).abs() / (0.08 + centre / 4)).clamp(min=0))
            heard, expected = in_band[..., late].abs().square().mean((1, 2)) + 1e-30
            rates.append(np.polyfit(self.time_us[late], (heard / expected).log() / 2, 1)[0])
        decay = self.damping.numpy() * _DAMPING_UNIT_PER_US
        scatter = np.maximum(rates, 0.3 / self.duration_us)
        return np.maximum(decay - scatter, 0.1 / self.duration_us), scatter

    def _update_response(self, modelled: Tensor) -> None:
        """Solved for, not descended: a gradient mutes a band whose phase is wrong, and never mends it."""
        measured, modelled = (
            torch.fft.fft(x, self._length)[..., : self.bins] for x in (self.measured, modelled)
        )
        cross = (measured * modelled.conj()).mean(0)
        heard, expected = (self._at_knots(x.abs().square().mean(0)) for x in (measured, modelled))
        floor = 0.02 * heard.amax(-1, keepdim=True) + 1e-30
        size, phase = self.log_response
        size = size + 0.25 * ((heard + floor) / (expected + floor)).log()
        phase = phase + 0.7 * torch.atan2(
            self._at_knots(cross.imag), self._at_knots(cross.real) + 0.1 * floor
        )
        # Above the frequencies in focus, carry on from the last one.
        known = torch.arange(_RESPONSE_KNOTS).clamp(
            max=int((self.knots_mhz < 0.92 * self.frequency_mhz[-1]).sum()) - 1
        )
        self.log_response = torch.stack(
            [size[:, known].clamp(-4, 4), torch.tensor(np.unwrap(phase[:, known])).float()]
        )

    def _at_knots(self, values: Tensor) -> Tensor:
        weights = self._knot_weights[:, : values.shape[-1]]
        return values @ weights.T / weights.sum(1).clamp(min=1e-9)

    def _flattening(self, spectra: Tensor) -> Tensor:
        """sensors × frequencies: the gain that makes the mean spectrum flat."""
        power = self._at_knots(_unit(spectra).abs().square().mean(0))
        power = power + _WHITENING_FLOOR * power.amax(-1, keepdim=True) + 1e-30
        return torch.exp(-0.5 * power.log() @ self._knot_weights[:, : spectra.shape[-1]])

    def _in_time(self, spectra: Tensor) -> Tensor:
        return torch.fft.ifft(spectra, self._length)


def _unit(values: Tensor) -> Tensor:
    return values * (torch.view_as_real(values).square().sum((-2, -1))[..., None] + 1e-36).rsqrt()
