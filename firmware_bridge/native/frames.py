"""Frames: writing them, and finding the intact ones in a stream of bytes."""

import math
import struct
from typing import Any, NamedTuple
from zlib import crc32

from firmware_bridge.hits import MAX_CHANNELS, MAX_SAMPLES, Acquisition
from firmware_bridge.stream import Description, Losses

VERSION = 1
SYNC = b"\xae\x5a\xc3\x96"
MAX_PAYLOAD_BYTES = MAX_CHANNELS * (8 + 4 * MAX_SAMPLES)

_FIELDS = struct.Struct("<4sBB2xIIIQI")
_CRC = struct.Struct("<I")
_HEADER = struct.Struct(f"{_FIELDS.format}I")  # the fields and their checksum
HEADER_BYTES = _HEADER.size
_DESCRIPTION = struct.Struct("<7diIBB2x")
_FLOAT_SAMPLES, _DELAYS, _PULSER = 1, 2, 4


class Kind:
    """Plain numbers: looking up an enum's members would be a fifth of the decoder's time."""

    DESCRIPTION = 1
    HIT = 2
    HEARTBEAT = 3
    PULSE = 4
    ASK_DESCRIPTION = 129
    ASK_PULSE = 130


class Frame(NamedTuple):
    kind: int
    boot_id: int = 0
    settings_id: int = 0
    sequence: int = 0  # the hits before this frame, since the boot
    ticks: int = 0
    payload: bytes = b""
    version: int = VERSION


def encode(frame: Frame) -> bytes:
    kind, boot_id, settings_id, sequence, ticks, payload, version = frame
    fields = _FIELDS.pack(SYNC, version, kind, boot_id, settings_id, sequence % 2**32, ticks, len(payload))
    fields_crc = crc32(fields)
    return b"".join((fields, _CRC.pack(fields_crc), payload, _CRC.pack(crc32(payload, fields_crc))))


class FrameFinder:
    """Bytes in, intact frames out. It holds at most one frame and the latest bytes."""

    def __init__(self, losses: Losses) -> None:
        self._losses = losses
        self._buffer = bytearray()
        self._suspect_bytes = 0  # how much of the buffer lay inside a frame that failed its check

    def feed(self, chunk: bytes) -> list[Frame]:
        """An empty `chunk` says that the line is quiet, so that a frame cut short holds up no others."""
        buffer = self._buffer
        buffer += chunk
        frames, position, used = [], 0, 0
        with memoryview(buffer) as view:
            while header := self._find_header(view, position, len(buffer)):
                start, (_, version, kind, boot_id, settings_id, sequence, ticks, size, fields_crc) = header
                body = start + HEADER_BYTES
                end = body + size + _CRC.size
                # Searching suspect bytes first keeps a run of false lengths from costing a checksum each.
                doubted = not chunk or start < self._suspect_bytes
                if not (doubted and self._find_header(view, start + 1, end)):
                    if end > len(buffer):
                        position = start
                        break
                    payload = view[body : body + size].tobytes()
                    if crc32(payload, fields_crc) == _CRC.unpack_from(view, body + size)[0]:
                        frames.append(Frame(kind, boot_id, settings_id, sequence, ticks, payload, version))
                        position, used = end, used + end - start
                        continue
                # Lost bytes pull the next frame into this one, so look inside it.
                self._losses.damaged_frames += 1
                self._suspect_bytes = max(self._suspect_bytes, min(end, len(buffer)))
                position = start + 1
            else:
                position = max(position, len(buffer) - HEADER_BYTES + 1)
        self._drop(position, position - used)
        return frames

    def reset(self) -> None:
        """Forget the frame in progress, whose rest will never come."""
        self._drop(len(self._buffer), len(self._buffer))

    def _drop(self, count: int, junk: int) -> None:
        del self._buffer[:count]
        self._suspect_bytes = max(0, self._suspect_bytes - count)
        self._losses.junk_bytes += junk

    def _find_header(self, view: memoryview, start: int, end: int) -> tuple[int, tuple[Any, ...]] | None:
        """Where the first whole and valid header starts, and what it holds."""
        while 0 <= (start := self._buffer.find(SYNC, start, end)) <= len(view) - HEADER_BYTES:
            header = _HEADER.unpack_from(view, start)
            if crc32(view[start : start + _FIELDS.size]) == header[-1] and header[-2] <= MAX_PAYLOAD_BYTES:
                return start, header
            start += 1
        return None


def pack_description(description: Description, tick_hz: float) -> bytes:
    acquisition = description.acquisition
    return _DESCRIPTION.pack(
        tick_hz,
        acquisition.sample_rate_hz,
        acquisition.volts_per_count,
        description.full_scale_counts,
        math.nan if acquisition.threshold_db is None else acquisition.threshold_db,
        *(acquisition.band_hz or (math.nan, math.nan)),
        -1 if acquisition.pretrigger is None else acquisition.pretrigger,
        description.shortest_samples,
        description.channels,
        _FLOAT_SAMPLES * (description.sample_type == "float32")
        | _DELAYS * description.has_delays
        | _PULSER * description.has_pulser,
    )


def unpack_description(payload: bytes) -> tuple[Description, float]:
    """The description and the ticks per second. Raises `ValueError`, naming the field at fault."""
    if len(payload) < _DESCRIPTION.size:
        raise ValueError("length")
    fields = _DESCRIPTION.unpack_from(payload)
    tick_hz, rate_hz, scale, full_scale, threshold_db, low_hz, high_hz = fields[:7]
    pretrigger, shortest, channels, flags = fields[7:]
    has_band = not (math.isnan(low_hz) and math.isnan(high_hz))
    checks = {
        "tick rate": 1 <= tick_hz <= 1e12,
        "sample rate": 1 <= rate_hz <= 1e12,
        "scale": 1e-30 <= scale <= 1e12,
        "full scale": 0 <= full_scale < math.inf,
        "threshold": not abs(threshold_db) > 300,
        "band": not has_band or 0 <= low_hz < high_hz < math.inf,
        "pretrigger": -1 <= pretrigger < MAX_SAMPLES,
        "shortest record": shortest <= MAX_SAMPLES,
        "channel count": 1 <= channels <= MAX_CHANNELS,
    }
    for name, is_valid in checks.items():
        if not is_valid:
            raise ValueError(name)
    acquisition = Acquisition(
        rate_hz,
        scale,
        None if pretrigger < 0 else pretrigger,
        None if math.isnan(threshold_db) else threshold_db,
        (low_hz, high_hz) if has_band else None,
    )
    description = Description(
        acquisition,
        channels,
        "float32" if flags & _FLOAT_SAMPLES else "int16",
        has_delays=bool(flags & _DELAYS),
        shortest_samples=shortest,
        full_scale_counts=full_scale,
        has_pulser=bool(flags & _PULSER),
    )
    return description, tick_hz
