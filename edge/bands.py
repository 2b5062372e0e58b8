"""The two normalizations that our own networks take. Both split a hit into bands and level each band.

A source and a sensor colour a hit smoothly, while its place shows in the timing of its echoes, so levelling
leaves mostly the place. Bundles depend on every constant here: a different recipe needs a new name.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edge.conversion import Window

_CENTRES = (0.07, 0.84)  # of the lowest and highest band, as shares of the highest frequency
_KNEE = 0.08  # bands are evenly spaced below about this share, and logarithmically above
_FLOOR = np.float32(1e-3)  # of the strongest band; weaker bands are not lifted any further
_DRIFT_FLOOR, _PHASE_FLOOR = np.float32(1e-4), np.float32(0.1)
_TINY = np.float32(1e-30)


@dataclass(frozen=True)
class Bank:
    bands: int
    width: float  # of each bell, in band spacings
    cycles_per_step: int  # of the highest frequency

    def steps(self, window: Window) -> int:
        return 8 * math.ceil(_bins(window) / self.cycles_per_step / 8)


ENVELOPE_BANK = Bank(20, 0.9, 4)
PHASE_BANK = Bank(8, 0.55, 3)


def envelopes(volts: np.ndarray, window: Window) -> np.ndarray:
    """hits × planes × steps: for each channel, every band's envelope and then how every band's pitch drifts.

    Neither depends on the source's phase, so a network need not learn to ignore that. A drift's first step
    holds the band's level instead, which tells kinds of source apart.
    """
    signal, size, gain, level = _levelled(volts, window, ENVELOPE_BANK)
    envelope = np.sqrt(size)
    size *= envelope
    size += _DRIFT_FLOOR
    signal *= np.divide(gain, np.sqrt(size, out=size), out=size)
    del size  # these arrays are most of the memory that a busy node adds to an idle one
    # One long row is quicker than many short ones, and spoils only the first steps.
    row = signal.reshape(-1)
    row[1:] *= row[:-1].conj()
    planes = np.empty((*volts.shape[:2], 2, *envelope.shape[2:]), np.float32)
    planes[:, :, 0] = envelope
    np.multiply(signal.imag, 2, out=planes[:, :, 1])
    planes[:, :, 1, :, 0] = level
    return planes.reshape(len(volts), math.prod(planes.shape[1:4]), -1)


def phases(volts: np.ndarray, window: Window) -> np.ndarray:
    """hits × planes × steps: each channel's bands as real and imaginary parts, then all their envelopes.

    A channel's signals, and the ripples of its envelopes, each have a mean square of 1. Last comes a plane
    for each channel with the levels that its bands had, one after another, which tell kinds of source apart.
    """
    signal, size, gain, level = _levelled(volts, window, PHASE_BANK)
    hits, channels, bands, steps = size.shape
    trust, ripples = _phase_weights(steps)
    planes = np.empty((hits, channels * (3 * bands + 1), steps), np.float32)
    parts = planes[:, : 2 * bands * channels].reshape(hits, channels, bands, 2, steps)
    envelope = planes[:, 2 * bands * channels : -channels].reshape(size.shape)
    np.matmul(np.sqrt(size), ripples, out=envelope)
    size += _PHASE_FLOOR
    weight = gain * trust / np.sqrt(size, out=size)
    np.multiply(signal.real, weight, out=parts[..., 0, :])
    np.multiply(signal.imag, weight, out=parts[..., 1, :])
    for part in (parts, envelope):
        row = part.reshape(hits, channels, 1, math.prod(part.shape[2:]))
        row *= 1 / (np.sqrt(row @ row.swapaxes(2, 3) / row.shape[3]) + _TINY)
    planes[:, -channels:] = level.repeat(steps // bands, -1)
    return planes


def _levelled(volts: np.ndarray, window: Window, bank: Bank) -> tuple[np.ndarray, ...]:
    """hits × channels × bands × steps: each band's complex signal, and its size, which has a mean of 1.

    Also the gain that brings the signal to that size, and the level that the band had, on a log scale.
    """
    fade, bins, bells = _filters(window, bank)
    centred = volts - _mean(volts)
    centred *= 1 / (np.maximum.reduce(np.abs(centred), -1, keepdims=True) + _TINY)
    centred *= fade
    # With the default norm, NumPy 2 would work in double precision, as NumPy 1 always does.
    signal = np.fft.rfft(centred, norm="forward").astype(np.complex64, copy=False).take(bins, axis=-1)
    signal *= bells
    signal = np.fft.ifft(signal).astype(np.complex64, copy=False)
    size = np.abs(signal)
    level = _mean(size)
    strongest = np.maximum.reduce(level, -2, keepdims=True) + _TINY
    level += _FLOOR * strongest
    gain = 1 / level
    size *= gain
    return signal, size, gain, 1 + 0.5 * np.log((level / strongest)[..., 0])


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis, several times quicker than `mean`. No hit's result depends on its batch."""
    return values @ _shares(values.shape[-1])


@lru_cache
def _shares(count: int) -> np.ndarray:
    return np.full((count, 1), 1 / count, np.float32)


@lru_cache
def _phase_weights(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Less trust in late steps, where a source's later pulses land; and a filter that drops slow trends."""
    step = np.arange(steps, dtype=np.float32)
    smooth = np.exp(-0.5 * np.minimum((step - step[:, None]) ** 2 / 25, 30))
    trust = np.exp(-np.maximum(step / steps - 0.12, 0))
    return trust, (np.eye(steps, dtype=np.float32) - smooth / smooth.sum(axis=0)) * trust


def _bins(window: Window) -> int:
    highest_hz = min(window.highest_hz or math.inf, window.sample_rate_hz / 2)
    return max(2, round(window.samples * highest_hz / window.sample_rate_hz))


@lru_cache
def _filters(window: Window, bank: Bank) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A fade for the record's ends, whose step would swamp the weak bands; each band's bins; their bells."""
    middle = np.arange(window.samples, dtype=np.float32) + 0.5
    fade = np.clip(np.minimum(4 * middle, window.samples - middle) * 32 / window.samples, 0, 1)
    top, steps = _bins(window), bank.steps(window)
    lowest, highest = (math.log(share + _KNEE) for share in _CENTRES)
    scale, spacing = np.linspace(lowest, highest, bank.bands, retstep=True)
    centre = np.rint((np.exp(scale) - _KNEE) * top).astype(int)[:, None]
    bins = centre + np.fft.fftfreq(steps, 1 / steps).round().astype(int)
    away = np.log(np.maximum(bins, 0) / top + _KNEE) - np.log(centre / top + _KNEE)
    bells = np.exp(-0.5 * (away / (bank.width * spacing)) ** 2) * ((bins > 0) & (bins < top))
    return fade, np.clip(bins, 0, top - 1), (bells * (bells >= 1e-6) * window.samples).astype(np.complex64)
