"""What an emulated spotWave measures of a file's hits, and the records that it cuts from them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firmware_bridge.errors import UserError
from firmware_bridge.hits import Hits, volts_from_db
from firmware_bridge.spotwave.protocol import MAX_RECORD_SAMPLES, Setup


class Measured(NamedTuple):
    fields: bytes  # the hit line, from A to E
    peak: int
    energy: int
    samples: bytes


def one_channel(files: Sequence[Hits], channel: int | None) -> list[Hits]:
    """The files as a spotWave would take them: one channel of int16, with one scale."""
    if channel is None and any(hits.channels > 1 for hits in files):
        raise UserError("a spotWave has one channel, and these hits have more; choose one with --channel")
    row = (channel or 1) - 1
    if row >= (fewest := min(hits.channels for hits in files)):
        raise UserError(f"--channel is {channel}, but the hits have {fewest}")
    files = [Hits(hits.waveforms[:, row : row + 1], hits.acquisition) for hits in files]
    scales = {hits.acquisition.volts_per_count for hits in files}
    if len(scales) == 1 and all(hits.waveforms.dtype == np.int16 for hits in files):
        return files
    peak_volts = max(
        np.abs(hits.waveforms, dtype=float).max() * hits.acquisition.volts_per_count for hits in files
    )
    scale = float(f"{peak_volts / 32000 or 1e-6:.3g}")
    return [
        Hits(
            np.rint(hits.waveforms * (hits.acquisition.volts_per_count / scale)).astype(np.int16),
            replace(hits.acquisition, volts_per_count=scale),
        )
        for hits in files
    ]


def at_rate(hits: Hits, row: int, rate_hz: float) -> np.ndarray:
    counts, step = hits.waveforms[row, 0], hits.acquisition.sample_rate_hz / rate_hz
    if step == 1:
        return counts
    places = np.arange(min(int((len(counts) - 1) / step) + 1, MAX_RECORD_SAMPLES)) * step
    return np.rint(np.interp(places, np.arange(len(counts)), counts)).astype(np.int16)


def trigger(hits: Hits, row: int, setup: Setup) -> Measured | None:
    """The hit as the device reports it, or `None` if it stays below the threshold."""
    acquisition, step = hits.acquisition, setup.tr_decimation
    counts = at_rate(hits, row, setup.sample_rate_hz)
    threshold = setup.thr * 1e-6 / acquisition.volts_per_count
    above = np.flatnonzero(np.abs(counts.astype(int)) >= threshold)
    if not len(above):
        return None
    first = int(above[0])
    is_own_threshold = acquisition.threshold_db is None or (
        abs(volts_from_db(acquisition.threshold_db) * 1e6 - setup.thr) <= 0.01 * setup.thr
    )
    if acquisition.pretrigger is not None and is_own_threshold:  # the file knows where it triggered
        first = round(acquisition.pretrigger * setup.sample_rate_hz / acquisition.sample_rate_hz)
    duration = max(int(above[-1]) - first, 0)
    # A file holds nothing past its record's end, so the device's record stops there at the latest.
    start, end = first - setup.tr_pre_trig, first + duration + max(setup.tr_post_dur, 1)
    record = np.pad(counts[max(start, 0) : end], (min(max(-start, 0), MAX_RECORD_SAMPLES), 0))
    return measure(record[:MAX_RECORD_SAMPLES], setup.tr_pre_trig, duration, threshold, step)


def measure(record: np.ndarray, start: int, duration: int, threshold: float, step: int) -> Measured:
    counts = record.astype(np.int64) if len(record) else np.zeros(1, np.int64)
    peak_at, positive = int(np.abs(counts).argmax()), counts >= threshold
    peak, energy = abs(int(counts[peak_at])), int(counts @ counts) * step
    crossings = int((positive[1:] > positive[:-1]).sum())
    fields = b"A=%d R=%d D=%d C=%d E=%d" % (
        peak,
        max(peak_at - start, 0) * step,
        duration * step,
        crossings,
        energy,
    )
    return Measured(fields, peak, energy, counts.astype("<i2").tobytes())
