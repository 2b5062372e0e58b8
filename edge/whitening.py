"""The "white" normalization, which the matched-filter network takes.

A source and a sensor colour a hit smoothly, while its place shows in the fine pattern of echoes. So the
spectrum is flattened and the envelope compressed, which leaves mostly that pattern. Bundles depend on
every constant here: a different recipe needs a new name.
"""

import math
from functools import lru_cache

import numpy as np

from edge.conversion import Window

_BANDS = 16
_FLOOR = np.float32(3e-4)  # of the strongest band's power; weaker bands are not lifted any further
_OVERSAMPLING = 1.5
_TINY = np.float32(1e-30)


def white_points(window: Window) -> int:
    """The length of the result."""
    return 32 * math.ceil(_OVERSAMPLING * band_bins(window) / 32)


def whitened(volts: np.ndarray, window: Window) -> np.ndarray:
    """hits × (2 · channels) × points: each channel's analytic signal, real part first, with an RMS of 1."""
    bands, passband = _filters(window)
    spectrum = faded_spectrum(volts)[..., : len(passband)]
    # A product per hit, not one for the batch, so that a hit's result never depends on its company.
    power = (np.square(spectrum.real) + np.square(spectrum.imag)) @ (
        bands / bands.sum(axis=1, keepdims=True)
    ).T
    power += _FLOOR * power.max(axis=-1, keepdims=True) + _TINY
    spectrum *= np.exp(np.log(power) @ bands * np.float32(-0.5)) * passband
    analytic = np.fft.ifft(spectrum, white_points(window)).astype(np.complex64, copy=False)
    envelope = np.abs(analytic)
    mean = envelope.mean(axis=-1, keepdims=True)
    gain = 1 / (np.sqrt((envelope + np.float32(0.1) * mean) * mean) + _TINY)
    planes = np.stack([analytic.real * gain, analytic.imag * gain], axis=2)
    return planes.reshape(len(volts), 2 * volts.shape[1], analytic.shape[-1])


def band_bins(window: Window) -> int:
    """How many bins of a window's spectrum lie in the model's band."""
    highest_hz = min(window.highest_hz or math.inf, window.sample_rate_hz / 2)
    return max(4, round(window.samples * highest_hz / window.sample_rate_hz))


def faded_spectrum(volts: np.ndarray) -> np.ndarray:
    """Of each record, scaled to a peak of 1. Its ends are faded, or their step would swamp the weak bands."""
    centred = volts - volts.mean(axis=-1, keepdims=True)
    centred *= _fade(volts.shape[-1]) / (np.abs(centred).max(axis=-1, keepdims=True) + _TINY)
    return np.fft.rfft(centred).astype(np.complex64, copy=False)


@lru_cache
def _fade(samples: int) -> np.ndarray:
    middle = np.arange(samples, dtype=np.float32) + 0.5
    return np.clip(np.minimum(4 * middle, samples - middle) * 32 / samples, 0, 1)


@lru_cache
def _filters(window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Triangular bands on a near-logarithmic scale, and the passband."""
    share = np.arange(band_bins(window)) / band_bins(window)
    scale = np.log1p(share / 0.06)
    count = min(_BANDS, max(2, len(share) // 8))
    bands = np.maximum(0, 1 - np.abs(scale / scale[-1] * (count - 1) - np.arange(count)[:, None]))
    passband = np.clip(np.minimum(share / 0.03, (1 - share) / 0.15), 0, 1)
    return bands.astype(np.float32) + np.float32(1e-9), passband.astype(np.float32)
