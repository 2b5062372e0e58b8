"""Random changes that leave a hit's place alone: source, coupling, trigger and noise."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import fft

from edge.conversion import delayed

Rng = np.random.Generator
Change = Callable[[np.ndarray, Rng], np.ndarray]  # on float32 records, hits × channels × samples


def uniform(rng: Rng, low: float, high: float, *shape: int) -> np.ndarray:
    return rng.uniform(low, high, shape).astype(np.float32)


def log_uniform(rng: Rng, low: float, high: float, *shape: int) -> np.ndarray:
    return np.exp(uniform(rng, np.log(low), np.log(high), *shape))


def polar(log_size: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """exp(log_size + i·phase), several times as quick as NumPy's complex exponential."""
    size = np.exp(log_size)
    values = np.empty(np.broadcast_shapes(size.shape, phase.shape), np.complex64)
    values.real, values.imag = size * np.cos(phase), size * np.sin(phase)
    return values


def ripple(rng: Rng, shape: tuple[int, ...], bins: int, terms: int) -> np.ndarray:
    """shape × bins: smooth random curves over log frequency, of about unit size."""
    return rng.standard_normal((*shape, terms), np.float32) @ _ripple_basis(bins, terms)


@lru_cache(maxsize=256)
def _ripple_basis(bins: int, terms: int) -> np.ndarray:
    scale = np.log1p(np.arange(bins) / bins / 0.02)
    order = np.arange(1, terms + 1)[:, None]
    return (np.cos(np.pi * order * scale / scale[-1]) / np.sqrt(order)).astype(np.float32)


def peaks(records: np.ndarray) -> np.ndarray:
    return np.abs(records).max(axis=(1, 2), keepdims=True) + np.float32(1e-30)


def recolour(records: np.ndarray, rng: Rng) -> np.ndarray:
    """Another source: its own spectrum and polarity, and often a second, later pulse."""
    count, _, samples = records.shape
    spectra = fft.rfft(records, fft.next_fast_len(2 * samples, real=True))
    bins, each = spectra.shape[-1], (count, 1, 1)
    radians = np.linspace(0, np.pi, bins, dtype=np.float32)
    size = uniform(rng, 0, 0.75, *each) * ripple(rng, each[:2], bins, 8)
    phase = uniform(rng, 0, 0.75, *each) * ripple(rng, each[:2], bins, 4) + np.float32(np.pi) * (
        rng.random(each) < 0.5
    )
    echo = polar(
        0.5 * ripple(rng, each[:2], bins, 4), -radians * samples * uniform(rng, 0.1, 0.8, *each) ** 2
    )
    spectra *= polar(size, phase) * (1 + echo * uniform(rng, -0.6, 0.6, *each) * uniform(rng, 0, 1, *each))
    return fft.irfft(spectra)[..., :samples]


def stretch(records: np.ndarray, rng: Rng) -> np.ndarray:
    """Another temperature, and so another wave speed."""
    samples = records.shape[-1]
    at = np.arange(samples, dtype=np.float32) * uniform(rng, 0.994, 1.006, len(records), 1, 1)
    below = np.minimum(at.astype(int), samples - 2)
    first, second = (np.take_along_axis(records, below + step, axis=-1) for step in (0, 1))
    return first + (second - first) * np.minimum(at - below.astype(np.float32), 1)


def shift(records: np.ndarray, rng: Rng) -> np.ndarray:
    """The threshold is crossed a cycle sooner or later, or by another arrival."""
    count, channels, samples = records.shape
    reach = np.where(rng.random((count, 1)) < 0.6, 0.004, 0.07) * samples
    return delayed(records, np.broadcast_to(rng.uniform(-1, 1, (count, 1)) * reach, (count, channels)))


def add_noise(records: np.ndarray, rng: Rng) -> np.ndarray:
    level = peaks(records) * log_uniform(rng, 1e-4, 1e-2, len(records), 1, 1)
    return records + level * rng.standard_normal(records.shape, np.float32)


def clip(records: np.ndarray, rng: Rng, share: float = 0.25) -> np.ndarray:
    each = (len(records), 1, 1)
    limit = peaks(records) * np.where(rng.random(each) < share, uniform(rng, 0.15, 1, *each), np.float32(1))
    return np.clip(records, -limit, limit)


CHANGES: tuple[Change, ...] = (recolour, stretch, shift, add_noise, clip)


def augmented(records: np.ndarray, rng: Rng) -> np.ndarray:
    for change in CHANGES:
        records = change(records, rng)
    return records


def strangers(like: np.ndarray, pretrigger: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """Records that come from no source in a zone: interference, rubbing, and hits with garbled echoes.

    Also the kind of noise that each resembles, or "" for a garbled hit, which may well be damage.
    """
    count, _, samples = like.shape
    each = (count, 1, 1)
    time = np.arange(samples, dtype=np.float32) - pretrigger
    period = np.where(rng.random(each) < 0.5, samples, rng.integers(samples // 30 + 1, samples // 2, each))
    spikes = ((time >= 0) & (time % period == 0)).astype(np.float32)
    hum = np.sin(time * log_uniform(rng, 0.03, 1.5, *each)) * np.exp(
        -np.abs(time) * log_uniform(rng, 1e-4, 0.1, *each)
    )
    swell = np.exp(
        np.minimum(uniform(rng, 0, 1.5, *each) * ripple(rng, each[:2], 2 * samples, 9)[..., samples:], 3)
    )
    hiss = rng.standard_normal(like.shape, np.float32)
    spectra = fft.rfft(like)
    garbled = fft.irfft(
        spectra * polar(np.zeros(1, np.float32), uniform(rng, 0, 6.3, *spectra.shape)), samples
    )
    envelope = np.sqrt(np.abs(fft.irfft(fft.rfft(np.square(like))[..., :24], samples)))
    choice = rng.choice(5, each, p=(0.25, 0.1, 0.15, 0.2, 0.3))
    options = (spikes, hum * (time >= 0), hiss * swell, garbled * swell, garbled * envelope / peaks(envelope))
    records = np.choose(choice, options)
    spectra = fft.rfft(records / peaks(records))
    corner = log_uniform(rng, 0.01, 0.1, *each), log_uniform(rng, 0.2, 1, *each)
    share = np.linspace(1e-4, 1, spectra.shape[-1], dtype=np.float32)
    band = 1 / ((1 + corner[0] / (1j * share)) * (1 + 1j * share / corner[1])) ** 2
    resembles = np.array(["electrical", "electrical", "rubbing", "rubbing", ""])[choice.ravel()]
    return add_noise(fft.irfft(spectra * band, samples) * peaks(like), rng).astype(np.float32), resembles
