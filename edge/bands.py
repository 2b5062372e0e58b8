"""The "bands" normalization: how loud each narrow band is over time, and how its pitch drifts.

Neither depends on the source's phase, on a fraction of a cycle at the trigger, or on the sensor's gain in
that band, so a network need not learn to ignore those. Bundles depend on every constant here: a different
recipe needs a new name.
"""

import math
from functools import lru_cache

import numpy as np

from edge.conversion import Window
from edge.whitening import band_bins, faded_spectrum

_BANDS = 20
_CENTRES = (0.07, 0.84)  # as shares of the highest frequency
_KNEE = 0.08  # the bands are evenly spaced below about this share, and logarithmically above
_FLOOR = np.float32(1e-3)  # of the strongest band; weaker bands are not lifted any further
_TINY = np.float32(1e-30)


def band_shape(window: Window) -> tuple[int, int]:
    """The result's planes and steps."""
    return 2 * _BANDS * len(window.channels), 8 * math.ceil(band_bins(window) / 32)


def banded(volts: np.ndarray, window: Window) -> np.ndarray:
    """hits × planes × steps. Each channel gives its bands' envelopes, and then their drifts."""
    bins, weights = _filters(window)
    signal = np.fft.ifft(faded_spectrum(volts)[..., bins] * weights).astype(np.complex64, copy=False)
    size = np.abs(signal)
    level = size.mean(axis=-1, keepdims=True)
    gain = 1 / (level + _FLOOR * level.max(axis=-2, keepdims=True) + _TINY)
    planes = np.empty((*volts.shape[:2], 2, *bins.shape), np.float32)
    envelope, drift = planes[:, :, 0], planes[:, :, 1]
    size *= gain
    np.sqrt(size, out=envelope)
    signal *= gain / np.sqrt(size * envelope + np.float32(1e-4))
    drift[..., 0] = 0
    np.multiply((signal[..., 1:] * signal[..., :-1].conj()).imag, 2, out=drift[..., 1:])
    return planes.reshape(len(volts), *band_shape(window))


@lru_cache
def _filters(window: Window) -> tuple[np.ndarray, np.ndarray]:
    """bands × steps: the bins around each band's centre, in a transform's order, and a bell over them."""
    top, steps = band_bins(window), band_shape(window)[1]
    scale, pitch = np.linspace(*np.log(np.add(_CENTRES, _KNEE)), _BANDS, retstep=True)
    centre = np.rint((np.exp(scale) - _KNEE) * top).astype(int)[:, None]
    bins = centre + np.fft.fftfreq(steps, 1 / steps).round().astype(int)
    away = np.log(np.maximum(bins, 0) / top + _KNEE) - np.log(centre / top + _KNEE)
    weights = np.exp(-0.5 * (away / (0.9 * pitch)) ** 2) * ((bins > 0) & (bins < top))
    return np.clip(bins, 0, top - 1), np.where(weights < 1e-6, 0, weights).astype(np.float32)
