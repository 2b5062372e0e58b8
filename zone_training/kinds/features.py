"""Time and frequency features of every channel, for the methods that are not networks."""

import numpy as np
from scipy import fft

_BANDS, _PARTS = 12, 8
_BATCH_HITS = 512
_TINY = 1e-30


def hit_features(volts: np.ndarray) -> np.ndarray:
    """hits × features. Each channel is described by itself, so the channels need not share a unit."""
    batches = (
        volts[start : start + _BATCH_HITS].astype(float) for start in range(0, len(volts), _BATCH_HITS)
    )
    return np.concatenate(
        [np.concatenate([_in_time(each), _in_frequency(each)], -1).reshape(len(each), -1) for each in batches]
    )


def window_features(volts: np.ndarray, windows: int) -> np.ndarray:
    """hits × windows × features. Each window's come from its own samples alone."""
    count, channels, samples = volts.shape
    cut = volts[..., : samples // windows * windows].reshape(count, channels, windows, -1).swapaxes(1, 2)
    return hit_features(cut.reshape(count * windows, channels, -1)).reshape(count, windows, -1)


def _in_time(volts: np.ndarray) -> np.ndarray:
    level, time = volts.mean(-1), np.linspace(0, 1, volts.shape[-1])
    centred = volts - level[..., None]
    rms = centred.std(-1)
    shape = centred / (rms[..., None] + _TINY)
    power = shape * shape
    columns = [
        level,
        centred @ (time - 0.5) / len(time),  # the trend
        np.log(rms + 1e-9),
        np.log1p(power.max(-1)),  # the crest factor
        np.log1p((power * power).mean(-1)),  # kurtosis
        np.abs((power * shape).mean(-1)),  # skew, whatever the polarity
        np.diff(centred > 0).mean(-1),  # zero crossings
        time[power.argmax(-1)],
        *_centre_and_spread(power, time),
    ]
    return np.concatenate([np.stack(columns, -1), _log_shares(power, _edges(len(time), _PARTS, 1))], -1)


def _in_frequency(volts: np.ndarray) -> np.ndarray:
    power = np.abs(fft.rfft(volts - volts.mean(-1, keepdims=True))[..., 1:]) ** 2
    power /= power.mean(-1, keepdims=True) + _TINY
    frequency = np.linspace(0, 1, power.shape[-1])
    columns = [
        frequency[power.argmax(-1)],
        (power.cumsum(-1) < 0.9 * len(frequency)).mean(-1),  # the roll-off
        np.log(power + 1e-9).mean(-1),  # flatness
        *_centre_and_spread(power, frequency),
    ]
    return np.concatenate([np.stack(columns, -1), _log_shares(power, _edges(len(frequency), _BANDS, 2))], -1)


def _centre_and_spread(power: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`power` has a mean of 1."""
    centre = power @ axis / len(axis)
    return centre, np.sqrt(np.maximum(power @ axis**2 / len(axis) - centre**2, 0))


def _edges(length: int, parts: int, growth: int) -> np.ndarray:
    return np.unique((np.linspace(0, 1, parts, endpoint=False) ** growth * length).astype(int))


def _log_shares(power: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.log(np.add.reduceat(power, edges, -1) / power.shape[-1] + 1e-6)
