"""What show, export and cluster measure on each hit, a batch at a time."""

from collections.abc import Iterator
from dataclasses import fields, replace

import numpy as np

from edge import noise
from edge.features import Features, measure
from firmware_bridge.hits import Hits

_BATCH_VALUES = 1 << 18
_SURVEY_HITS = 500
_FRAMES, _BANDS = 16, 16
_RANGE = 1e-5  # of a spectrogram's power that counts: 50 dB


def batches(hits: Hits, rows: np.ndarray | None = None) -> Iterator[Hits]:
    """All hits, or those in `rows`."""
    size = max(1, _BATCH_VALUES // (hits.channels * hits.samples))
    for start in range(0, len(hits if rows is None else rows), size):
        yield hits[slice(start, start + size) if rows is None else rows[start : start + size]]


def spread_over(hits: Hits, count: int = _SURVEY_HITS) -> Hits:
    return hits[:: -(-len(hits) // count)]


def loudest(hits: Hits) -> np.ndarray:
    """Each hit's loudest record, in counts."""
    swing = hits.waveforms.max(axis=2).astype(np.float32) - hits.waveforms.min(axis=2)
    return hits.waveforms[np.arange(len(hits)), swing.argmax(axis=1)]


def threshold_db(hits: Hits) -> float:
    """As stated, or else from the noise of channels that hold a signal."""
    if hits.acquisition.threshold_db is not None:
        return hits.acquisition.threshold_db
    survey = spread_over(hits)
    if (np.ptp(survey.waveforms, axis=2) == 0).any():
        survey = replace(survey, waveforms=loudest(survey)[:, None])
    return noise.threshold_db(survey)


def features(hits: Hits) -> Features:
    level_db = threshold_db(hits)
    parts = [measure(batch, level_db) for batch in batches(hits)]
    return Features(
        *(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(Features))
    )


def signal_band(hits: Hits) -> float:
    """The share of the spectrum, from 0 Hz, that holds nearly all the power of a usual hit."""
    records = loudest(spread_over(hits, 200))[:, : 1 << 16].astype(np.float32)
    power = np.abs(np.fft.rfft(records - records.mean(axis=1, keepdims=True))).astype(float) ** 2
    shares = (power / (power.sum(axis=1, keepdims=True) + 1e-300)).mean(axis=0).cumsum()
    return min(1.0, 1.25 * (np.searchsorted(shares, 0.98 * shares[-1]) + 1) / len(shares))


def coarse_spectrograms(records: np.ndarray, band: float) -> np.ndarray:
    """Power by frame and band, along the last two axes. Each record's sums to 1, so loudness drops out."""
    size = max(2, records.shape[-1] // _FRAMES)
    frames = records[..., : records.shape[-1] // size * size].astype(np.float32)
    frames -= frames.mean(axis=-1, keepdims=True)
    frames /= np.abs(frames).max(axis=-1, keepdims=True) + 1e-30
    frames = frames.reshape(*records.shape[:-1], -1, size) * np.hanning(size + 2)[1:-1].astype(np.float32)
    spectra = np.fft.rfft(frames)[..., : max(2, round(band * (size // 2 + 1)))]
    edges = np.unique(np.linspace(0, spectra.shape[-1], _BANDS + 1)[:-1].astype(int))
    power = np.add.reduceat(spectra.real**2 + spectra.imag**2, edges, axis=-1)
    return power / (power.sum(axis=(-2, -1), keepdims=True) + 1e-30) + np.float32(_RANGE)
