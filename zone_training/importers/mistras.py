"""Mistras DTA files: a run of messages, each a 16-bit length and then an id.

MistrasDTA, which the tests use as the reference, holds every waveform in memory as float64, leaves the
preamplifier's gain in, and stops at hit features that it does not know. So the messages are read here.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np

from edge.schema import require
from zone_training.importers.capture import Capture, ImportOptions, Settings
from zone_training.progress import say

_HITS, _CONTINUED, _SETUP, _WAVEFORM = (1, 10), 8, 42, 173
_FEATURES, _PREAMPLIFIER, _THRESHOLD, _GAIN = 5, 20, 22, 23  # within a setup
_AMPLITUDE = 6
_FEATURE_BYTES = {1: 2, 2: 2, 3: 2, 4: 2, 5: 4}  # of those that come before the amplitude
_TICK_S = 0.25e-6
_VOLTS_PER_COUNT = 10 / 32768
_CHECKED_HITS = 200
_AMPLITUDE_TOLERANCE_DB = 3


@dataclass
class _Setup:
    amplitude_at: int | None = None  # in a hit message
    levels_db: dict[tuple[int, int], int] = field(default_factory=dict)  # by id and channel
    timing: dict[int, tuple[int, int]] = field(
        default_factory=dict
    )  # rate in kHz and trigger delay, by channel

    def update(self, message: bytes) -> None:
        for part in _messages(BytesIO(message[4:])):
            if part[0] in (_PREAMPLIFIER, _THRESHOLD, _GAIN):
                self.levels_db[part[0], part[1]] = part[2]
            elif part[:2] == bytes((_WAVEFORM, _SETUP)):
                self.timing[part[9]] = struct.unpack_from("<H4xh", part, 14)
            elif part[0] == _FEATURES:
                before, amplitude, _ = part[2 : 2 + part[1]].partition(bytes([_AMPLITUDE]))
                is_known = amplitude and set(before) <= set(_FEATURE_BYTES)
                self.amplitude_at = 8 + sum(map(_FEATURE_BYTES.__getitem__, before)) if is_known else None

    def settings(self, channel: int, has_scale: bool) -> Settings:
        require(channel in self.timing, f"it has no waveform setup for channel {channel}")
        levels = (self.levels_db.get((key, channel)) for key in (_GAIN, _PREAMPLIFIER, _THRESHOLD))
        return _settings(channel, has_scale, *self.timing[channel], *levels)


def read(path: Path, options: ImportOptions) -> Iterator[Capture]:
    has_scale = options.volts_per_count is None
    if has_scale:
        _check_scale(path)
    for setup, message in _data(path, tells_of_cut=True):
        if message[0] == _WAVEFORM:
            time_s = int.from_bytes(message[2:8], "little") * _TICK_S
            yield Capture(_counts(message)[None], setup.settings(message[8], has_scale), time_s, path)


@lru_cache(maxsize=4096)
def _settings(
    channel: int,
    has_scale: bool,
    rate_khz: int,
    delay: int,
    gain_db: int | None,
    preamplifier_db: int | None,
    threshold_db: int | None,
) -> Settings:
    return Settings(
        1000.0 * rate_khz or None,
        _VOLTS_PER_COUNT / 10 ** (gain_db / 20) if has_scale and gain_db is not None else None,
        preamplifier_db if has_scale else None,
        -delay if delay <= 0 else None,
        threshold_db if has_scale and preamplifier_db is not None else None,
        channels=(channel,),
        is_triggered=True,
    )


def _check_scale(path: Path) -> None:
    """The file does not state its converter's range, but its hits state their amplitudes."""
    stated_db: dict[bytes, int] = {}  # by time and channel
    peaks_db: dict[bytes, float] = {}
    scale = math.nan
    for setup, message in _data(path):
        if message[0] in _HITS and setup.amplitude_at is not None:
            stated_db[message[1:8]] = message[setup.amplitude_at]
        elif message[0] == _WAVEFORM:
            settings = setup.settings(message[8], has_scale=True)
            if settings.volts_per_count is None or settings.gain_db is None or len(peaks_db) == _CHECKED_HITS:
                break
            scale = settings.volts_per_count / 10 ** (settings.gain_db / 20)
            peak_counts = np.abs(_counts(message).astype(int)).max(initial=1)
            peaks_db[message[2:9]] = 20 * math.log10(peak_counts * scale / 1e-6)
    if excess := [peak_db - stated_db[key] for key, peak_db in peaks_db.items() if key in stated_db]:
        # A record may end before its hit's peak, so the high side counts. Stated amplitudes are rounded down.
        excess_db = float(np.quantile(excess, 0.9)) - 0.5
        require(
            abs(excess_db) <= _AMPLITUDE_TOLERANCE_DB,
            "this Mistras instrument's scale is not supported: with the usual 10 V range, its waveforms "
            f"differ by {excess_db:+.0f} dB from the amplitudes in its hits. Give its scale; "
            f"those amplitudes fit --volts-per-count {scale / 10 ** (excess_db / 20):.2g} --gain-db 0",
        )


def _data(path: Path, tells_of_cut: bool = False) -> Iterator[tuple[_Setup, bytes]]:
    """Every message, with the setup in force."""
    setup, end = _Setup(), 0
    with path.open("rb") as file:
        for message in _messages(file):
            end = file.tell()
            if message[0] == _SETUP:
                setup.update(message)
            yield setup, message
    require(
        setup.timing, "it holds no waveform setup: it is no Mistras DTA file, or waveforms were switched off"
    )
    if tells_of_cut and end < path.stat().st_size - 2:
        say(f"{path}: it is cut short within a message; everything before that was read")


def _messages(file: BinaryIO) -> Iterator[bytes]:
    while len(head := file.read(2)) == 2:
        length = int.from_bytes(head, "little")
        message = file.read(length)
        if message[:1] == bytes([_CONTINUED]) and not isinstance(file, BytesIO):
            file.seek(9 - len(message), 1)  # after its date come ordinary messages, which repeat the setup
        elif message and len(message) == length:
            yield message


def _counts(message: bytes) -> np.ndarray:
    return np.frombuffer(message, "<i2", offset=10)
