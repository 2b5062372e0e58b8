"""From the solver's responses to what a sensor gives: the source's pulse, the plate's losses, the sensor."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import fft

from edge.conversion import Window
from zone_training import augment
from zone_training.augment import Rng, log_uniform, polar, ripple, uniform
from zone_training.waves.library import Library
from zone_training.waves.mirrors import face_average, lamb_wavenumbers
from zone_training.waves.solver import PULSE_HALF_SAMPLES, pulse
from zone_training.waves.sources import force_rate_spectra

LOSS_SHARES = np.array([0.12, 0.35, 0.65])  # of the band: where damping and scatter are stated
_GROWING_LOSS = np.array([1, 1.3, 1.7], np.float32)[:, None, None, None]
_TYPICAL_RISE_US = 1.0


@dataclass(frozen=True, eq=False)
class Hearing:
    """What calibration found about the sensors and the plate's losses."""

    knots_mhz: np.ndarray
    log_response: np.ndarray  # sensors × knots, complex; it includes a typical lead break's rise
    flexural_gain: np.ndarray  # sensors × knots, complex: how they hear A0 beside S0
    damping_per_us: np.ndarray  # at each of `LOSS_SHARES`
    scatter_per_us: np.ndarray  # likewise: how fast the real echoes part from the simulated ones
    noise_volts: float


def blend(at: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """knots × points: weights that interpolate linearly between the knots."""
    place = np.interp(at, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(place - np.arange(len(knots))[:, None]), 0).astype(np.float32)


class Tracer:
    """Without a `Hearing` it draws from all plausible sensors; with one, from those near the fitted."""

    def __init__(self, library: Library, sources: int, window: Window, hearing: Hearing | None) -> None:
        """The library's first `sources` probes serve as sources."""
        self._library, self._window, self._hearing = library, window, hearing
        job = library.job
        is_crack = job.probes.moment[:sources].any(axis=1)
        self.surface_rows, self.crack_rows = np.flatnonzero(~is_crack), np.flatnonzero(is_crack)
        self._time_us = (
            np.maximum(np.arange(job.samples, dtype=np.float32) - PULSE_HALF_SAMPLES, 0) * job.sample_us
        )
        distance_mm = np.linalg.norm(job.probes.xy_mm[:sources, None] - job.specimen.sensors_mm, axis=-1)
        self._direct_us = (distance_mm / job.specimen.shear_speed_mm_us).astype(np.float32)
        self._as_far = np.zeros(distance_mm.shape, int)  # another source of its kind, as far from the sensor
        for rows in (self.surface_rows, self.crack_rows):
            for sensor in range(distance_mm.shape[1]):
                order = rows[np.argsort(distance_mm[rows, sensor])]
                self._as_far[order, sensor] = order[np.abs(np.arange(len(order)) - 1)]
        self.lengths = self._transform_lengths()

    def shapes(self, rows: np.ndarray, kind: np.ndarray, rng: Rng) -> np.ndarray:
        """Noise-free traces that peak at 1, and share one wave speed."""
        job = self._library.job
        length_in, length_out = self.lengths[rng.integers(len(self.lengths))]
        bins = min(int(job.highest_mhz * 1.12 * length_in * job.sample_us), length_out // 2)
        frequency_mhz = np.maximum(np.arange(bins, dtype=np.float32), 0.5) / np.float32(
            length_in * job.sample_us
        )
        spectra = self._plate(rows, length_in, frequency_mhz, rng)
        spectra *= self._sensors(len(rows), frequency_mhz, rng)
        spectra *= force_rate_spectra(kind, frequency_mhz, rng)[:, None]
        # Undo the solver's pulse, and leave room before the source for the pretrigger.
        drive = np.abs(fft.rfft(pulse(length_in))[:bins])
        lead = np.exp(-2j * np.pi * np.arange(bins) * (self._window.pretrigger or 0) / length_out)
        top = np.clip((1.12 - frequency_mhz / job.highest_mhz) / 0.12, 0, 1)
        spectra *= (lead * top * drive / (drive**2 + 0.01)).astype(np.complex64)
        traces = fft.irfft(spectra, length_out)
        return traces / augment.peaks(traces)

    def _plate(self, rows: np.ndarray, length: int, frequency_mhz: np.ndarray, rng: Rng) -> np.ndarray:
        """Spectra at the sensors' faces, with losses, and with echoes that the simulation may have missed."""
        job, responses, hearing = self._library.job, self._library.responses, self._hearing
        each, sensors = (len(rows), 1, 1), np.arange(responses.shape[2])
        wavenumbers = lamb_wavenumbers(job.specimen, torch.from_numpy(frequency_mhz))[:, None, None]
        faces_mm = np.array(job.specimen.faces_mm, np.float32)[:, None]
        if hearing is None:
            faces_mm = faces_mm * log_uniform(rng, 0.5, 2, *each)
            damping = log_uniform(rng, 0.3, 3.5, *each) / job.duration_us * _GROWING_LOSS
            scatter = log_uniform(rng, 0.1, 2, *each) / job.duration_us * _GROWING_LOSS**2
        else:
            damping = (
                log_uniform(rng, 0.6, 1.5, *each)
                * hearing.damping_per_us.astype(np.float32)[:, None, None, None]
            )
            scatter = (
                log_uniform(rng, 0.3, 1.8, *each)
                * hearing.scatter_per_us.astype(np.float32)[:, None, None, None]
            )
        gains = list(face_average(wavenumbers, torch.from_numpy(faces_mm)).numpy())
        if hearing:
            gains[0] = (hearing.flexural_gain @ blend(frequency_mhz, hearing.knots_mhz)).astype(
                np.complex64
            ) * gains[0]
        fade = np.clip((self._time_us[-1] - self._time_us) / (8 * job.sample_us), 0, 1)
        left = np.exp(-damping * self._time_us) * fade
        kept = np.exp(-scatter * np.maximum(self._time_us - self._direct_us[rows, :, None], 0))
        right, wrong = (
            left * kept,
            left * np.sqrt(1 - kept * kept) * rng.choice(np.array([-1, 1], np.float32), each),
        )
        spectra = []
        for half, bands in ((0, slice(None)), (1, slice(1, 2))):  # S0 takes the middle band's losses
            own, other = (
                torch.from_numpy(part).float().numpy()  # NumPy converts float16 slowly
                for part in (responses[half, rows], responses[half, self._as_far[rows], sensors])
            )
            spectra.append(
                fft.rfft(right[bands] * own + wrong[bands] * other, length)[..., : len(frequency_mhz)]
            )
        flexural = (spectra[0] * blend(frequency_mhz / job.highest_mhz, LOSS_SHARES)[:, None, None]).sum(
            axis=0
        )
        # A sensor's own mass, and its feel for in-plane motion, change how it hears the two waves.
        balance = polar(
            uniform(rng, -0.4, 0.4 if hearing else 1.0, *each),
            uniform(rng, -1, 1, *each) * (0.4 if hearing else 1.5),
        )
        return gains[0] * flexural + balance * gains[1] * spectra[1][0]

    def _sensors(self, count: int, frequency_mhz: np.ndarray, rng: Rng) -> np.ndarray:
        job, hearing = self._library.job, self._hearing
        each, bins = (count, len(job.specimen.sensors_mm)), len(frequency_mhz)
        spread = uniform(rng, 0.05, 0.35 if hearing else 0.5, count, 1, 1)
        size = spread * ripple(rng, each, bins, 10)
        phase = spread * ripple(rng, each, bins, 6) + np.float32(np.pi) * (rng.random((count, 1, 1)) < 0.5)
        if hearing:
            fitted = hearing.log_response @ blend(frequency_mhz, hearing.knots_mhz)
            fitted += 2 * np.log(1 + 2j * _TYPICAL_RISE_US * frequency_mhz)
            return polar(size + fitted.real.astype(np.float32), phase + fitted.imag.astype(np.float32))
        response = polar(size, phase + uniform(rng, -1.5, 1.5, *each, 1))
        ringing = np.complex64(0.3)
        for _ in range(2):
            detuning = frequency_mhz / log_uniform(rng, 0.15 * job.highest_mhz, job.highest_mhz, *each, 1)
            width = log_uniform(rng, 1.5, 8, *each, 1) * (detuning - 1 / detuning)
            ringing = ringing + uniform(rng, 0, 1.5, *each, 1) / (1 + 1j * width)
        return response * ringing * self.band_pass(frequency_mhz, int(rng.choice((2, 4))))

    def band_pass(self, frequency_mhz: np.ndarray, order: int) -> np.ndarray:
        """The front end's Butterworth filters."""
        lower_hz, upper_hz = self._library.job.specimen.site.acquisition.band_hz
        poles = np.exp(1j * math.pi * (2 * np.arange(order) + order + 1) / (2 * order))[:, None]
        turning = 1e6j * frequency_mhz
        return (1 / ((turning / upper_hz - poles) * (lower_hz / turning - poles)).prod(axis=0)).astype(
            np.complex64
        )

    def _transform_lengths(self) -> list[tuple[int, int]]:
        """Quick lengths in and out whose ratio changes the rate, and stretches time as temperature does."""
        job, window = self._library.job, self._window
        ratio = window.sample_rate_hz * 1e-6 * job.sample_us
        # Past the simulation's end a late trigger finds only noise.
        shortest = math.ceil(job.samples + ((window.pretrigger or 0) + 0.1 * window.samples) / ratio)
        spread = 0.008 if self._hearing else 0.02

        def quick(start: float) -> list[int]:
            lengths = range(int(start), int(1.2 * start) + 40)
            return [n for n in lengths if n % 2 == 0 and math.gcd(n, 510510**12) == n]  # no prime over 17

        pairs = [(first, second) for first in quick(shortest) for second in quick(shortest * ratio)]
        pairs.sort(key=lambda pair: abs(pair[1] / pair[0] / ratio - 1))
        return pairs[:1] + [pair for pair in pairs[1:] if abs(pair[1] / pair[0] / ratio - 1) < spread]
