"""Events as one hit file: one length, one pretrigger, one scale."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edge.schema import require
from firmware_bridge.hit_file import MAX_UNPACKED_BYTES, save_in_parts
from firmware_bridge.hits import MAX_SAMPLES, TEXT_COLUMNS, Acquisition, Hits
from zone_training.importers.capture import ImportOptions, Settings, numbered, require_few_channels
from zone_training.importers.settle import RATE_TOLERANCE
from zone_training.importers.spool import Event, Piece, Spool
from zone_training.progress import say

_BLOCK_VALUES = 1 << 20
_MOST_PADDING = 4  # a few very long records must not multiply the size of all the others
_LABEL_BYTES = 1 << 28  # room in the file's limit for all but the waveforms


def save_events(path: Path, spool: Spool, events: list[Event], options: ImportOptions) -> Hits:
    """Write the file, and return it without its waveforms' values."""
    pieces = [piece for event in events for piece in event.pieces]
    sources = {id(piece.settings): piece for piece in reversed(pieces)}  # few, since readers share settings
    channels = _channels(
        events, {channel for piece in sources.values() for channel in piece.settings.channels}
    )
    pretrigger = _pretrigger(pieces, options.pretrigger)
    samples = _length(pieces, pretrigger, options.samples)
    require(
        (pretrigger or 0) < samples,
        f"the pretrigger is {pretrigger} samples, and the records have {samples}; check --pretrigger",
    )
    acquisition, is_one_scale = _acquisition(list(sources.values())[::-1], pretrigger)
    dtype = np.dtype(
        np.int16 if is_one_scale and all(piece.dtype == np.int16 for piece in pieces) else np.float32
    )
    shape = (len(events), len(channels), samples)
    require(
        math.prod(shape) * dtype.itemsize <= MAX_UNPACKED_BYTES - _LABEL_BYTES,
        f"{shape[0]:,} hits of {shape[1]} channels and {samples:,} samples pass a hit file's "
        f"{MAX_UNPACKED_BYTES >> 30} GiB; use --samples, --channel or --complete",
    )
    outline = Hits(np.broadcast_to(np.zeros((), dtype), shape), acquisition, **_columns(events, channels))
    save_in_parts(path, outline, _waveforms(spool, events, channels, outline))
    return outline


def _channels(events: list[Event], present: set[int]) -> dict[int, int]:
    """The row of each of the instrument's channels."""
    numbers = tuple(sorted(present))
    require_few_channels(len(numbers))
    if numbers != numbered(len(numbers)):
        say(
            "Channels are renumbered: "
            + ", ".join(f"{old} is now {new}" for new, old in enumerate(numbers, 1))
        )
    if partial := sum(len(event.channels) < len(numbers) for event in events):
        say(
            f"{partial} of {len(events)} hits lack a record of some channel, which is filled with zeros; "
            "--complete leaves them out, and --channel takes one sensor's hits"
        )
    return {number: row for row, number in enumerate(numbers)}


def _pretrigger(pieces: list[Piece], wanted: int | None) -> int | None:
    counts = Counter(piece.settings.pretrigger for piece in pieces)
    if len(counts) > 1 and None in counts:
        path = next(piece.path for piece in pieces if piece.settings.pretrigger is None)
        require(False, f"{path} states no pretrigger, and other files do; give --pretrigger")
    pretrigger = counts.most_common(1)[0][0] if wanted is None else wanted
    if shifted := len(pieces) - counts[pretrigger]:
        say(f"Records shifted to a pretrigger of {pretrigger} samples: {shifted}")
    return pretrigger


def _shift(settings: Settings, pretrigger: int | None) -> int:
    return (pretrigger or 0) - (settings.pretrigger or 0)


def _length(pieces: list[Piece], pretrigger: int | None, wanted: int | None) -> int:
    ends = np.array([piece.length + _shift(piece.settings, pretrigger) for piece in pieces])
    fitting = ends[ends <= min(MAX_SAMPLES, _MOST_PADDING * ends.mean())]
    longest = max(piece.length for piece in pieces)
    samples = wanted or min(longest, int(fitting.max(initial=1)))
    if short := int((ends < samples).sum()):
        say(f"Records padded with zeros to {samples} samples: {short}")
    if not wanted and (long := int((ends > samples).sum())):
        say(f"Records cut to {samples} samples: {long}; --samples {ends.max()} keeps them whole")
    return samples


def _acquisition(sources: list[Piece], pretrigger: int | None) -> tuple[Acquisition, bool]:
    first = sources[0]
    rate_hz = first.settings.sample_rate_hz or math.nan
    for piece in sources:
        require(
            math.isclose(piece.settings.sample_rate_hz or 0, rate_hz, rel_tol=RATE_TOLERANCE),
            f"{piece.path} has records at {piece.settings.sample_rate_hz:,.0f} Hz, and {first.path} at "
            f"{rate_hz:,.0f} Hz; a hit file has one sample rate, so take them separately",
        )
        require(
            piece.settings.gain_db == first.settings.gain_db,
            f"only one of {first.path} and {piece.path} has a known gain; import the other alone first",
        )
    settings = [piece.settings for piece in sources]
    scale = _shared(each.volts_per_count for each in settings)
    threshold_db = _shared(each.threshold_db for each in settings)
    band_hz = _shared(each.band_hz for each in settings)
    is_calibrated = first.settings.gain_db is not None
    acquisition = Acquisition(float(rate_hz), scale or 1.0, pretrigger, threshold_db, band_hz, is_calibrated)
    return acquisition, bool(scale)


def _shared(values: Iterable[Any]) -> Any:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _columns(events: list[Event], channels: dict[int, int]) -> dict[str, np.ndarray]:
    columns = {}
    for name, unknown in (dict.fromkeys(TEXT_COLUMNS, "") | {"xy_mm": (math.nan, math.nan)}).items():
        if any(name in event.labels for event in events):
            columns[name] = np.array([event.labels.get(name, unknown) for event in events])
    times_s = np.array([event.time_s for event in events], float)
    if np.isfinite(times_s).any():
        columns["time_s"] = times_s
    delays_s = np.zeros((len(events), len(channels)))
    for row, event in zip(delays_s, events, strict=True):
        for piece in event.pieces:
            delay_s = (
                piece.time_s - event.time_s
                if piece.delays_s is None
                else piece.delays_s - piece.delays_s.min()
            )
            if piece.delays_s is not None or piece.time_s > event.time_s:
                row[[channels[channel] for channel in piece.settings.channels]] = delay_s
    if delays_s.any():
        columns["channel_delay_s"] = delays_s.round(12)
    return columns


def _waveforms(
    spool: Spool, events: list[Event], channels: dict[int, int], outline: Hits
) -> Iterator[np.ndarray]:
    acquisition, count = outline.acquisition, max(1, _BLOCK_VALUES // (outline.channels * outline.samples))
    for start in range(0, len(events), count):
        block = np.zeros_like(outline.waveforms[start : start + count], order="C")
        for hit, event in zip(block, events[start : start + count], strict=True):
            for piece in event.pieces:
                shift = _shift(piece.settings, acquisition.pretrigger)
                values = spool.read(piece)[:, max(0, -shift) : outline.samples - shift]
                if (scale := piece.settings.volts_per_count or 1) != acquisition.volts_per_count:
                    values = values * scale
                for channel, record in zip(piece.settings.channels, values, strict=True):
                    hit[channels[channel], max(0, shift) :][: len(record)] = record
        yield block
