"""What a reader gives: samples, and all that the file says about them."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from edge.schema import require
from firmware_bridge.hit_arrays import blocks
from firmware_bridge.hit_file import MAX_UNPACKED_BYTES
from firmware_bridge.hits import MAX_CHANNELS, MAX_SAMPLES, TEXT_COLUMNS, Hits

Labels = dict[str, Any]  # by zone, kind, group and xy_mm; only those that are known


@dataclass(frozen=True)
class ImportOptions:
    """`None` leaves a setting to the file."""

    sample_rate_hz: float | None = None
    volts_per_count: float | None = None
    gain_db: float | None = None
    pretrigger: int | None = None
    threshold_db: float | None = None
    samples: int | None = None
    channels: tuple[int, ...] = ()
    event_window_s: float = 5e-4
    complete: bool = False
    cut: bool = False
    rearm_s: float = 1e-3
    variable: str | None = None
    axes: str | None = None
    encoding: str = "utf-8-sig"
    labels: Path | None = None
    folder_labels: str | None = None
    keep_unlabelled: bool = False
    drop: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, lowest, highest in (
            ("sample_rate_hz", 1e-3, 1e12),
            ("volts_per_count", 1e-18, 1e12),
            ("gain_db", -100, 200),
            ("pretrigger", 0, (self.samples or MAX_SAMPLES) - 1),
            ("threshold_db", -100, 300),
            ("samples", 2, MAX_SAMPLES),
            ("event_window_s", 0, 1),
            ("rearm_s", 0, 60),
        ):
            value = getattr(self, name)
            require(
                value is None or lowest <= value <= highest,
                f"--{name.replace('_', '-')} {value}: it must be from {lowest:g} to {highest:.7g}",
            )
        require(all(channel >= 1 for channel in self.channels), "--channel counts from 1")


@dataclass(frozen=True)
class Settings:
    """`None` is what the file does not say."""

    sample_rate_hz: float | None = None
    volts_per_count: float | None = None
    gain_db: float | None = None  # between the sensor and those volts
    pretrigger: int | None = None
    threshold_db: float | None = None  # at the sensor
    band_hz: tuple[float, float] | None = None
    channels: tuple[int, ...] = (1,)  # the instrument's numbers
    is_triggered: bool = False  # the instrument has already cut the hit out


@dataclass(frozen=True)
class OnDisk:
    """Samples that may be too many for memory."""

    length: int
    read: Callable[[int, int], np.ndarray]  # channels × samples, from a start to a stop


@dataclass(slots=True)
class Capture:
    """One record of one or more channels."""

    samples: np.ndarray | OnDisk  # channels × samples
    settings: Settings
    time_s: float = math.nan  # of the trigger
    test: Hashable = None  # captures of one test that are close in time make one event; None stands alone
    delays_s: np.ndarray | None = None
    labels: Labels | None = None

    @property
    def length(self) -> int:
        return self.samples.length if isinstance(self.samples, OnDisk) else self.samples.shape[1]

    def read(self, start: int, stop: int) -> np.ndarray:
        if isinstance(self.samples, OnDisk):
            return self.samples.read(start, min(stop, self.length))
        return self.samples[:, start:stop]


def require_short(samples: int) -> None:
    require(
        samples <= MAX_SAMPLES,
        f"its record is past the limit of {MAX_SAMPLES:,} samples; take hits out with --cut",
    )


def require_room(size_bytes: int) -> None:
    require(
        size_bytes <= MAX_UNPACKED_BYTES,
        f"the records pass a hit file's {MAX_UNPACKED_BYTES >> 30} GiB; take fewer, or use --samples",
    )


def require_few_channels(count: int) -> None:
    require(
        count <= MAX_CHANNELS,
        f"there are {count} channels, and the limit is {MAX_CHANNELS}; see --channel and --axes",
    )


def numbered(channels: int) -> tuple[int, ...]:
    return tuple(range(1, channels + 1))


def captures_of(hits: Hits) -> Iterator[Capture]:
    stated = hits.acquisition
    settings = Settings(
        stated.sample_rate_hz,
        stated.volts_per_count,
        0.0 if stated.calibrated else None,
        stated.pretrigger,
        stated.threshold_db,
        stated.band_hz,
        numbered(hits.channels),
    )
    texts = {name: column.tolist() for name in TEXT_COLUMNS if (column := getattr(hits, name)) is not None}
    for row, samples in enumerate(chain.from_iterable(blocks(hits.waveforms))):
        labels = {name: column[row] for name, column in texts.items() if column[row]}
        if hits.xy_mm is not None and np.isfinite(hits.xy_mm[row]).all():
            labels["xy_mm"] = tuple(hits.xy_mm[row].tolist())
        time_s = math.nan if hits.time_s is None else float(hits.time_s[row])
        delays_s = None if hits.channel_delay_s is None else hits.channel_delay_s[row].copy()
        yield Capture(samples, settings, time_s, None, delays_s, labels)
