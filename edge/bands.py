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
    signal, size, level = _levelled(volts, window, ENVELOPE_BANK)
    planes = np.empty((*volts.shape[:2], 2, *size.shape[2:]), np.float32)
    envelope, drift = planes[:, :, 0], planes[:, :, 1]
    np.sqrt(size, out=envelope)
    signal *= 1 / np.sqrt(size * envelope + np.float32(1e-4))
    drift[..., :1] = 1 + 0.5 * np.log(level + _FLOOR)
    np.multiply((signal[..., 1:] * signal[..., :-1].conj()).imag, 2, out=drift[..., 1:])
    return planes.reshape(len(volts), math.prod(planes.shape[1:4]), -1)


def phases(volts: np.ndarray, window: Window) -> np.ndarray:
    """hits × planes × steps: each channel's bands as real and imaginary parts, then all their envelopes.

    A channel's signals, and the ripples of its envelopes, each have a mean square of 1. Last comes a plane
    for each channel with the levels that its bands had, one after another, which tell kinds of source apart.
    """
    signal, size, level = _levelled(volts, window, PHASE_BANK)
    trust, ripples = _phase_weights(size.shape[-1])
    signal *= trust / np.sqrt(size + np.float32(0.1))
    envelope = np.sqrt(size) @ ripples * trust
    parts = []
    for part in (np.stack([signal.real, signal.imag], axis=3), envelope):
        flat = part.reshape(*volts.shape[:2], math.prod(part.shape[2:]))
        flat = flat / (np.sqrt(np.square(flat).mean(axis=-1, keepdims=True)) + _TINY)
        parts.append(flat.reshape(len(volts), math.prod(part.shape[1:-1]), size.shape[-1]))
    parts.append(np.repeat(1 + 0.5 * np.log(level[..., 0] + _FLOOR), size.shape[-1] // PHASE_BANK.bands, -1))
    return np.concatenate(parts, axis=1)


def _levelled(volts: np.ndarray, window: Window, bank: Bank) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """hits × channels × bands × steps: each band's complex signal, and its size, which has a mean of 1.

    Also the level that each band had, as a share of the strongest's.
    """
    fade, bins, bells = _filters(window, bank)
    centred = volts - volts.mean(axis=-1, keepdims=True)
    centred *= fade / (np.abs(centred).max(axis=-1, keepdims=True) + _TINY)
    spectrum = np.fft.rfft(centred).astype(np.complex64, copy=False)
    signal = np.fft.ifft(spectrum.take(bins, axis=-1) * bells).astype(np.complex64, copy=False)
    size = np.abs(signal)
    level = size.mean(axis=-1, keepdims=True)
    strongest = level.max(axis=-2, keepdims=True) + _TINY
    gain = 1 / (level + _FLOOR * strongest)
    signal *= gain
    size *= gain
    return signal, size, level / strongest


@lru_cache
def _phase_weights(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Less trust in late steps, where a source's later pulses land; and a filter that drops slow trends."""
    step = np.arange(steps, dtype=np.float32)
    smooth = np.exp(-0.5 * np.minimum((step - step[:, None]) ** 2 / 25, 30))
    return np.exp(-np.maximum(step / steps - 0.12, 0)), np.eye(steps, dtype=np.float32) - smooth / smooth.sum(
        axis=0
    )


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
    return fade, np.clip(bins, 0, top - 1), np.where(bells < 1e-6, 0, bells).astype(np.float32)
