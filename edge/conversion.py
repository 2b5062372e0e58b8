"""Bringing records to the rate, channels and length that a model takes, or refusing with the cause."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.hits import MAX_CHANNELS, MAX_SAMPLES, Acquisition, Hits

_RATE_TOLERANCE = 1e-4  # far less than the change of wave speed over a day's temperatures
_PASSBAND = 0.8  # the share of the lower Nyquist frequency that resampling leaves untouched
_MARGIN_SAMPLES = 32  # room for the resampling filter's tails, at the lower rate
_SLACK_SAMPLES = 2  # rounding in settings that were converted from another rate


class MismatchError(UserError):
    """Records that cannot soundly be given to this model."""


@dataclass(frozen=True)
class Window:
    """The part of a hit that a model sees."""

    sample_rate_hz: float
    samples: int
    channels: tuple[int, ...] = (1,)  # counted from 1
    pretrigger: int | None = None  # None: the window starts where the record does
    highest_hz: float | None = None  # the top of the band that the model uses; None: up to Nyquist
    assumed_pretrigger_s: float | None = None  # for records that state none; None: the window's own

    def __post_init__(self) -> None:
        require(self.sample_rate_hz > 0, "sample_rate_hz must be above 0")
        require(1 <= self.samples <= MAX_SAMPLES, f"samples must be 1 to {MAX_SAMPLES}")
        require(
            self.channels and all(1 <= channel <= MAX_CHANNELS for channel in self.channels),
            f"channels must be numbers from 1 to {MAX_CHANNELS}",
        )
        require(0 <= (self.pretrigger or 0) < self.samples, "pretrigger must be at least 0 and below samples")


def check_stream(window: Window, acquisition: Acquisition, channels: int) -> None:
    """Raise `MismatchError` if no record with these settings can feed the window."""
    if channels < max(window.channels):
        raise MismatchError(f"the model uses channel {max(window.channels)}, but the hits have {channels}")
    rate_hz = acquisition.sample_rate_hz
    needed_hz = min(window.sample_rate_hz, 2 * (window.highest_hz or math.inf) / _PASSBAND)
    if rate_hz < needed_hz * (1 - _RATE_TOLERANCE):
        raise MismatchError(
            f"the sample rate is {rate_hz:,.0f} Hz, too low for the band that the model uses; "
            f"record at {needed_hz:,.0f} Hz or more"
        )
    if _start(window, acquisition) < -_SLACK_SAMPLES * max(1, rate_hz / window.sample_rate_hz):
        needed = math.ceil((window.pretrigger or 0) * rate_hz / window.sample_rate_hz)
        raise MismatchError(
            f"the pretrigger is {acquisition.pretrigger} samples, and the model needs {needed} "
            "at this rate; raise the pretrigger"
        )


def samples_needed(window: Window, acquisition: Acquisition) -> int:
    """The record length that fills the window, with these settings."""
    step = acquisition.sample_rate_hz / window.sample_rate_hz
    return math.ceil(_start(window, acquisition) + window.samples * step - 1e-6)


def cut_window(hits: Hits, window: Window) -> np.ndarray:
    """Volts as float32, hits × window channels × window samples, with the channels on one time base."""
    acquisition = hits.acquisition
    check_stream(window, acquisition, hits.channels)
    _check_length(hits, window)
    step = acquisition.sample_rate_hz / window.sample_rate_hz
    start = _start(window, acquisition)
    rows = [channel - 1 for channel in window.channels]
    end = samples_needed(window, acquisition) + math.ceil(_MARGIN_SAMPLES * max(1, step))
    counts = hits.waveforms[:, rows if len(rows) > 1 else slice(rows[0], rows[0] + 1), :end]
    volts = np.multiply(counts, acquisition.volts_per_count, dtype=np.float32)
    if abs(step - 1) > _RATE_TOLERANCE:
        volts = _resample(volts, step, start, window.samples)
    else:
        volts = _slice(volts, round(start), window.samples)
    if hits.channel_delay_s is not None and len(rows) > 1:
        delays_s = hits.channel_delay_s[:, rows]
        volts = delayed(volts, (delays_s - delays_s.min(axis=1, keepdims=True)) * window.sample_rate_hz)
    return volts


def delayed(records: np.ndarray, delay_samples: np.ndarray) -> np.ndarray:
    """Each record (hits × channels × samples) later by its own delay, with zeros moved in."""
    samples = records.shape[-1]
    delays = np.clip(np.rint(delay_samples), -samples, samples).astype(int)
    reach = int(np.abs(delays).max(initial=0))
    padded = np.pad(records, ((0, 0), (0, 0), (reach, reach)))
    views = np.lib.stride_tricks.sliding_window_view(padded, samples, axis=-1)
    return views[np.arange(len(records))[:, None], np.arange(records.shape[1]), reach - delays]


def _start(window: Window, acquisition: Acquisition) -> float:
    """Where the window starts, in the record's samples."""
    pretrigger: float | None = acquisition.pretrigger
    if pretrigger is None and window.assumed_pretrigger_s is not None:
        pretrigger = window.assumed_pretrigger_s * acquisition.sample_rate_hz
    if window.pretrigger is None or pretrigger is None:
        return 0.0
    return pretrigger - window.pretrigger * acquisition.sample_rate_hz / window.sample_rate_hz


def _check_length(hits: Hits, window: Window) -> None:
    acquisition = hits.acquisition
    step = acquisition.sample_rate_hz / window.sample_rate_hz
    if (hits.samples - _start(window, acquisition)) / step + _SLACK_SAMPLES >= window.samples:
        return
    raise MismatchError(
        f"the records have {hits.samples} samples, and the model needs "
        f"{samples_needed(window, acquisition)} at this rate and pretrigger; record longer hits"
    )


def _slice(volts: np.ndarray, start: int, samples: int) -> np.ndarray:
    before, after = max(0, -start), max(0, start + samples - volts.shape[-1])
    if before or after:
        volts = np.pad(volts, ((0, 0), (0, 0), (before, after)))
    return volts[..., start + before : start + before + samples]


def _resample(volts: np.ndarray, step: float, start: float, samples: int) -> np.ndarray:
    """Band-limited values at `start + step * n`."""
    first = max(0, math.floor(start - _MARGIN_SAMPLES * max(1, step)))
    volts = volts[..., first:]
    length_in, length_out, response = _resampling(step, start - first, volts.shape[-1], samples)
    # Padding an offset with zeros would ring. NumPy is quick only on full rows, and with this norm.
    offset = np.add.reduce(volts, -1, keepdims=True) / volts.shape[-1]
    padded = np.zeros((*volts.shape[:-1], length_in), np.float32)
    np.subtract(volts, offset, out=padded[..., : volts.shape[-1]])
    spectrum = np.zeros((*volts.shape[:-1], length_out // 2 + 1), np.complex64)
    bins = len(response)
    np.multiply(np.fft.rfft(padded, norm="forward")[..., :bins], response, out=spectrum[..., :bins])
    return np.add(np.fft.irfft(spectrum, length_out)[..., :samples], offset, dtype=np.float32)


@lru_cache(maxsize=8)
def _resampling(step: float, start: float, samples_in: int, samples: int) -> tuple[int, int, np.ndarray]:
    """The lengths of the transforms there and back, and the filter between them."""
    from fractions import Fraction  # with decimal, it takes memory that most nodes can keep

    ratio = Fraction(step).limit_denominator(2000)
    span = max(samples_in, start + samples * step) + _MARGIN_SAMPLES * max(1, step)
    blocks = 8 * math.ceil(span / ratio.numerator / 8)  # a multiple of 8 keeps the transforms quick
    length_in, length_out = blocks * ratio.numerator, blocks * ratio.denominator
    bins = np.arange(min(length_in, length_out) // 2 + 1)
    rolloff = np.clip((bins / bins[-1] - _PASSBAND) / (1 - _PASSBAND), 0, 1)
    response = np.cos(rolloff * np.pi / 2) ** 2 * np.exp(2j * np.pi * bins * start / length_in)
    return length_in, length_out, (response * length_out).astype(np.complex64)
