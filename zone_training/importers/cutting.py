"""Cutting hits out of a continuous record, as a front end's trigger would."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edge.schema import require
from firmware_bridge.hits import volts_from_db
from zone_training.importers.capture import Capture, ImportOptions
from zone_training.progress import say

DEFAULT_SAMPLES = 2048
_BLOCK_SAMPLES = 1 << 16
_PROBES, _PROBE_SAMPLES = 64, 256
_MARGIN_DB = 17.0  # over the noise's RMS; Gaussian noise passes it about once in 10^12 samples


def cut(capture: Capture, options: ImportOptions, name: str) -> Iterator[Capture]:
    """`capture` has settled settings. A hit starts where any chosen channel crosses the threshold."""
    stated = capture.settings
    require(not stated.is_triggered, "its instrument has already cut it into hits; leave --cut out")
    assert stated.sample_rate_hz is not None and stated.volts_per_count is not None
    samples = options.samples or DEFAULT_SAMPLES
    pretrigger = samples // 8 if options.pretrigger is None else options.pretrigger
    require(pretrigger < samples, f"--pretrigger must be below --samples, which is {samples}")
    rows = [row for row, channel in enumerate(stated.channels) if channel in (options.channels or (channel,))]
    offsets, noise_counts = _background(capture, rows)
    threshold_db = options.threshold_db
    if threshold_db is None:
        require(noise_counts > 0, "it has no noise to set a threshold by; give --threshold-db")
        threshold_db = round(20 * math.log10(noise_counts * stated.volts_per_count / 1e-6) + _MARGIN_DB, 1)
    threshold = volts_from_db(threshold_db) / stated.volts_per_count
    settings = replace(stated, pretrigger=pretrigger, threshold_db=threshold_db)
    quiet = round(options.rearm_s * stated.sample_rate_hz)
    whole_offsets = np.rint(offsets).astype(np.int64)
    whole = partial = 0
    for at in _triggers(capture, rows, offsets, threshold, quiet, samples - pretrigger):
        start = at - pretrigger
        if start < 0 or start + samples > capture.length:
            partial += 1
            continue
        whole += 1
        record = capture.read(start, start + samples)
        record = record - (offsets if record.dtype.kind == "f" else whole_offsets)
        yield Capture(record, settings, at / stated.sample_rate_hz, labels=dict(capture.labels or {}))
    at_ends = f"; left out {partial} that the start or the end cuts short" if partial else ""
    say(f"{name}: {whole} hits cross {threshold_db:g} dB{at_ends}")


def _background(capture: Capture, rows: list[int]) -> tuple[np.ndarray, float]:
    """Each channel's offset, and the RMS of the noisiest one, from the quieter of some stretches."""
    size = min(_PROBE_SAMPLES, capture.length)
    starts = np.linspace(0, capture.length - size, _PROBES).astype(int).tolist()
    probes = np.stack([capture.read(start, start + size) for start in starts]).astype(float)
    noise_counts = np.quantile(probes.std(axis=2), 0.25, axis=0)[rows].max(initial=0)
    return np.median(probes.mean(axis=2), axis=0)[:, None], float(noise_counts)


def _triggers(
    capture: Capture, rows: list[int], offsets: np.ndarray, threshold: float, quiet: int, shortest: int
) -> Iterator[int]:
    """Crossings after `quiet` samples with none, and at least `shortest` samples after the last trigger."""
    last_crossing, last_trigger = -quiet - 2, -shortest
    for start in range(0, capture.length, _BLOCK_SAMPLES):
        block = capture.read(start, start + _BLOCK_SAMPLES)[rows] - offsets[rows]
        require(np.isfinite(block).all(), "it has NaN or infinite samples")
        crossings = start + np.flatnonzero((np.abs(block) >= threshold).any(axis=0))
        for at in crossings[np.diff(crossings, prepend=last_crossing) > quiet + 1].tolist():
            if at - last_trigger >= shortest:
                last_trigger = at
                yield at
        last_crossing = crossings[-1] if len(crossings) else last_crossing
