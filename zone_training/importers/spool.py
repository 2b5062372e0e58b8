"""Captures parked on disk, so that an import's memory does not grow with its waveforms; and their events."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import numpy as np

from edge.schema import require
from zone_training.importers.capture import (
    Capture,
    ImportOptions,
    Labels,
    Settings,
    require_few_channels,
    require_room,
    require_short,
)


@dataclass(slots=True)
class Piece:
    """A capture whose samples are in the spool."""

    path: Path
    clock: Hashable  # pieces that share it have times on one axis
    settings: Settings
    time_s: float
    delays_s: np.ndarray | None
    offset: int
    length: int
    dtype: np.dtype


@dataclass(slots=True)
class Event:
    """What becomes one hit: at most one record of each channel. The earliest piece comes first."""

    pieces: list[Piece]
    labels: Labels = field(default_factory=dict)

    @property
    def time_s(self) -> float:
        return self.pieces[0].time_s

    @property
    def channels(self) -> list[int]:
        return [channel for piece in self.pieces for channel in piece.settings.channels]


class Spool:
    def __init__(self, file: BinaryIO, options: ImportOptions) -> None:
        self._file, self._options, self._size = file, options, 0
        self._entries: list[Event | list[Piece]] = []  # in the order of the files; a list is a test
        self._tests: dict[Hashable, list[Piece]] = {}
        self.channels_seen: set[int] = set()

    def add(self, path: Path, capture: Capture) -> None:
        self.channels_seen.update(capture.settings.channels)
        rows, settings = _chosen(capture.settings, self._options.channels)
        if not rows or not capture.length:
            return
        length = capture.length
        if self._options.samples:
            length = min(length, self._options.samples + (settings.pretrigger or 0))
        require_short(length)
        require_few_channels(len(rows))
        samples = capture.read(0, length)
        samples = _narrowed(samples if len(rows) == len(samples) else samples[rows])
        delays_s = None if capture.delays_s is None else capture.delays_s[rows]
        clock = capture.test or path
        piece = Piece(path, clock, settings, capture.time_s, delays_s, self._size, length, samples.dtype)
        self._size += self._file.write(samples.tobytes())
        require_room(self._size)
        if capture.test is None:
            self._entries.append(Event([piece], capture.labels or {}))
        elif capture.test in self._tests:
            self._tests[capture.test].append(piece)
        else:
            self._entries.append(self._tests.setdefault(capture.test, [piece]))

    def read(self, piece: Piece) -> np.ndarray:
        self._file.seek(piece.offset)
        size = len(piece.settings.channels) * piece.length * piece.dtype.itemsize
        return np.frombuffer(self._file.read(size), piece.dtype).reshape(-1, piece.length)

    def peak_volts(self, event: Event) -> float:
        return max(
            float(np.abs(self.read(piece), dtype=float).max()) * (piece.settings.volts_per_count or 1)
            for piece in event.pieces
        )

    def events(self) -> list[Event]:
        window_s = self._options.event_window_s
        return [
            event
            for entry in self._entries
            for event in ([entry] if isinstance(entry, Event) else group(entry, window_s))
        ]


@contextmanager
def open_spool(output: Path, options: ImportOptions) -> Iterator[Spool]:
    # Beside the output, since the system's temporary folder is often in memory.
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=output.parent) as file:
        yield Spool(file, options)


def group(pieces: list[Piece], window_s: float) -> list[Event]:
    """An event takes each channel's first record in the window. A channel that repeats starts the next."""
    events: list[Event] = []
    taken: set[int] = set()
    for piece in sorted(pieces, key=lambda piece: 0 if math.isnan(piece.time_s) else piece.time_s):
        if (
            not events
            or piece.time_s - events[-1].time_s > window_s
            or taken.intersection(piece.settings.channels)
        ):
            events.append(Event([]))
            taken.clear()
        events[-1].pieces.append(piece)
        taken.update(piece.settings.channels)
    return events


@lru_cache(maxsize=4096)
def _chosen(settings: Settings, wanted: tuple[int, ...]) -> tuple[list[int], Settings]:
    rows = [row for row, channel in enumerate(settings.channels) if not wanted or channel in wanted]
    return rows, replace(settings, channels=tuple(settings.channels[row] for row in rows))


def _narrowed(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.int16:
        return samples
    lowest, highest = float(samples.min()), float(samples.max())
    require(max(-lowest, highest) < 1e38, "it has NaN or infinite samples; remove those records")
    is_short = samples.dtype.kind in "iu" and lowest >= -32768 and highest <= 32767
    return samples.astype(np.int16 if is_short else np.float32, copy=False)
