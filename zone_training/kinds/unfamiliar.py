"""Hits from sources that nobody recorded. A crack is never among the calibration hits, and is not noise."""

import numpy as np
from scipy import fft

from edge.conversion import delayed
from zone_training import augment
from zone_training.augment import Rng, log_uniform, uniform

_SHARP_SHARE = 0.4


def unfamiliar_hits(like: np.ndarray, pretrigger: int, rng: Rng) -> np.ndarray:
    """Real echoes, with another spectrum, a first arrival of another strength, and often near the noise."""
    count, channels, samples = like.shape
    each = (count, 1, 1)
    share = np.linspace(0, 1, samples // 2 + 1, dtype=np.float32)
    tilt = np.minimum(share / log_uniform(rng, 0.15, 0.6, *each) + 0.02, 1) ** uniform(rng, -1, 3, *each)
    like = np.where(rng.random(each) < _SHARP_SHARE, _sharp_echoes(like.shape, pretrigger, rng), like)
    volts = fft.irfft(fft.rfft(augment.recolour(like, rng)) * tilt, samples)
    since = np.maximum(np.arange(samples, dtype=np.float32) - pretrigger, 0) / samples
    volts *= 1 + log_uniform(rng, 0.3, 30, *each) * np.exp(-since / log_uniform(rng, 0.02, 0.3, *each))
    # A weak hit triggers late, and so lies early in its record.
    early = -samples * np.maximum(rng.uniform(-0.2, 0.15, (count, 1)), 0)
    return _with_hiss(delayed(volts, np.repeat(early, channels, axis=1)), rng)


def _sharp_echoes(shape: tuple[int, ...], pretrigger: int, rng: Rng) -> np.ndarray:
    """A buried source sends mostly the S0 wave, whose echoes stay pulses, and so pass for interference."""
    each, samples = (shape[0], 1, 1), shape[-1]
    since = (np.arange(samples, dtype=np.float32) - pretrigger) / samples
    arrives = rng.random(shape) < since * log_uniform(rng, 60, 1000, *each) / samples
    echoes = arrives * rng.standard_normal(shape, np.float32) * log_uniform(rng, 0.1, 0.6, *each)
    pulses = (since == 0) + echoes * np.exp(-np.abs(since) * uniform(rng, 0.5, 4, *each))
    detuning = np.linspace(1e-3, 1, samples // 2 + 1, dtype=np.float32) / log_uniform(rng, 0.1, 0.6, *each)
    band = 1 / (1 + 1j * log_uniform(rng, 0.5, 3, *each) * (detuning - 1 / detuning)) ** 2
    return fft.irfft(fft.rfft(pulses) * band, samples).astype(np.float32)


def _with_hiss(volts: np.ndarray, rng: Rng) -> np.ndarray:
    """Noise in a front end's band, up to what a hit that barely triggers has."""
    count, _, samples = volts.shape
    share = np.linspace(1e-3, 1, samples // 2 + 1, dtype=np.float32)
    top = log_uniform(rng, 0.2, 1, count, 1, 1)
    band = 1 / (1 + (share / top) ** 4) / (1 + (0.1 * top / share) ** 4)
    hiss = fft.irfft(fft.rfft(rng.standard_normal(volts.shape, np.float32)) * band, samples)
    level = augment.peaks(volts) / augment.peaks(hiss) * log_uniform(rng, 1e-3, 0.3, count, 1, 1)
    return (volts + level * hiss).astype(np.float32)
