"""The standard AE features of a batch of hits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_bridge.hits import Hits, volts_from_db

_EU_PER_V2S = 1e14


@dataclass(frozen=True, eq=False)
class Features:
    """A row per hit."""

    amplitude_db: np.ndarray  # over 1 µV; a record of zeros reads 0
    rise_time_s: np.ndarray
    duration_s: np.ndarray
    counts: np.ndarray
    energy_eu: np.ndarray


def measure(hits: Hits, threshold_db: float, channels: Sequence[int] = ()) -> Features:
    """The features of the loudest of `channels`, counted from 1; of all channels if the hits lack those."""
    scale, rate_hz = hits.acquisition.volts_per_count, hits.acquisition.sample_rate_hz
    records = _loudest(hits, channels)
    rows = np.arange(len(records))
    threshold = volts_from_db(threshold_db) / scale
    if records.dtype == np.int16:
        # Whole-number comparisons are several times quicker. The margin absorbs the rounding of dB to volts.
        threshold = max(1, math.ceil(threshold - 1e-9))
    size = _magnitude(records)
    peak_at = size.argmax(axis=1)
    peak = size[rows, peak_at].astype(float)
    crossed = peak >= threshold
    above = size >= threshold
    first = above.argmax(axis=1)
    last = hits.samples - 1 - above[:, ::-1].argmax(axis=1)
    positive = records >= threshold
    return Features(
        amplitude_db=20 * np.log10(np.where(peak > 0, peak * (scale / 1e-6), 1)),
        rise_time_s=(peak_at - first) * crossed / rate_hz,
        duration_s=(last - first) * crossed / rate_hz,
        counts=(positive[:, 1:] > positive[:, :-1]).sum(axis=1, dtype=np.int32),
        energy_eu=np.einsum("ij,ij->i", records, records, dtype=float) * (scale**2 * _EU_PER_V2S / rate_hz),
    )


def _loudest(hits: Hits, channels: Sequence[int]) -> np.ndarray:
    rows = [channel - 1 for channel in channels if channel <= hits.channels] or list(range(hits.channels))
    if len(rows) == 1:
        return hits.waveforms[:, rows[0]]
    records = hits.waveforms[:, rows]
    return records[np.arange(len(records)), _magnitude(records).max(axis=2).argmax(axis=1)]


def _magnitude(records: np.ndarray) -> np.ndarray:
    # In int16 the magnitude of -32768 wraps around; read as unsigned, it is right.
    size = np.abs(records)
    return size.view(np.uint16) if size.dtype == np.int16 else size
