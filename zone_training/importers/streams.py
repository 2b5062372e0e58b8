"""WAV and TDMS files, which may be far larger than memory."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from edge.schema import require, suggestion
from zone_training.importers.capture import Capture, ImportOptions, OnDisk, Settings, numbered
from zone_training.importers.units import VOLTS, seconds_per, tidy_rate_hz
from zone_training.progress import say

_WINDOW_SAMPLES = 1 << 17


def read_wav(path: Path, options: ImportOptions) -> Iterator[Capture]:
    import soundfile

    with soundfile.SoundFile(path) as sound:
        bits = int(match[1]) if (match := re.fullmatch(r"PCM_[SU]?(\d+)", sound.subtype)) else 0
        require(
            bits or sound.subtype in ("FLOAT", "DOUBLE"),
            f"it is compressed ({sound.subtype}); save it as PCM",
        )

        def read(start: int, stop: int) -> np.ndarray:
            sound.seek(start)
            frames = sound.read(stop - start, "int32" if bits else "float32", always_2d=True).T
            return frames >> (32 - bits) if bits else frames

        yield Capture(
            _buffered(sound.frames, read, _WINDOW_SAMPLES),
            Settings(sound.samplerate, channels=numbered(sound.channels)),
        )


def read_tdms(path: Path, options: ImportOptions) -> Iterator[Capture]:
    """Each group is a record."""
    from nptdms import TdmsFile

    with TdmsFile.open(path) as file:
        groups = {group.name: group for group in file.groups()}
        if name := options.variable:
            require(name in groups, f"it has no group '{name}'; {suggestion(name, groups)}")
            groups = {name: groups[name]}
        for group in groups.values():
            channels = [each for each in group.channels() if len(each) > 1 and each.dtype.kind in "iuf"]
            signals = [each for each in channels if each.name.strip().lower() != "time"]
            if signals:
                yield _tdms_capture(path, group.name, signals, options)


def _tdms_capture(path: Path, name: str, channels: list[Any], options: ImportOptions) -> Capture:
    wanted = [n for n in numbered(len(channels)) if n in options.channels] or list(numbered(len(channels)))
    channels = [channels[number - 1] for number in wanted]
    timings = {(len(channel), _interval_s(channel.properties)) for channel in channels}
    require(len(timings) == 1, f"the channels of '{name}' differ in length or rate; choose with --channel")
    length, interval_s = timings.pop()
    units = [
        VOLTS.get(str(channel.properties.get("unit_string", "")).strip().lower()) for channel in channels
    ]
    if any(units) and not all(units):
        require(options.volts_per_count, f"some channels of '{name}' are not in volts; choose with --channel")
        say(f"{path}: the channels of '{name}' that are not in volts keep their own units")
    factors = [unit or 1 for unit in units]

    def read(start: int, stop: int) -> np.ndarray:
        rows = [channel.read_data(start, stop - start) for channel in channels]
        return np.stack([row * factor for row, factor in zip(rows, factors, strict=True)])

    settings = Settings(
        interval_s and tidy_rate_hz(interval_s), 1.0 if all(units) else None, channels=tuple(wanted)
    )
    # npTDMS reads a whole chunk for any part of it, and a file may be one chunk.
    chunk_samples = len(next(channels[0].data_chunks()))
    return Capture(_buffered(length, read, max(_WINDOW_SAMPLES, chunk_samples)), settings)


def _buffered(length: int, read: Callable[[int, int], np.ndarray], size: int) -> OnDisk:
    """Keeps the last few windows of `size` samples, since hits are cut from what has just been searched."""
    window = lru_cache(4)(lambda at: read(at, min(at + size, length)))

    def read_buffered(start: int, stop: int) -> np.ndarray:
        starts = range(start // size * size, stop, size)
        return np.concatenate([window(at)[:, max(0, start - at) : stop - at] for at in starts], axis=1)

    return OnDisk(length, read_buffered)


def _interval_s(properties: dict[str, Any]) -> float | None:
    interval = properties.get("wf_increment", 1)
    unit_s = seconds_per(properties.get("wf_xunit_string") or "s")
    # LabVIEW writes 1 where it was given no timing.
    return interval * unit_s if unit_s and 0 < interval < math.inf and interval != 1 else None
