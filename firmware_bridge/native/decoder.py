"""From the native protocol's bytes to events, with no I/O."""

from collections import deque

import numpy as np

from firmware_bridge.hits import MAX_SAMPLES
from firmware_bridge.native.frames import VERSION, Frame, FrameFinder, Kind, unpack_description
from firmware_bridge.stream import (
    SAMPLE_DTYPES,
    Description,
    Event,
    Fault,
    Heartbeat,
    Losses,
    Pulse,
    Record,
    Restart,
    hits_from,
)

_MAX_HELD_BYTES = 4 << 20
_HELD_OVERHEAD_BYTES = 256  # what a held frame costs beside its payload


class NativeDecoder:
    def __init__(self, losses: Losses) -> None:
        self._losses = losses
        self._finder = FrameFinder(losses)
        self._boot_id: int | None = None
        self._sequence = 0
        self._description: Description | None = None
        self._settings_id = 0
        self._tick_hz = 1.0
        self._held: deque[Frame] = deque()  # hits whose description has yet to come
        self._held_bytes = 0

    @property
    def wants_description(self) -> bool:
        return self._description is None or bool(self._held)

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that these bytes complete. An empty `chunk` says that the line is quiet."""
        events: list[Event] = []
        for frame in self._finder.feed(chunk):
            if frame.version != VERSION:
                reason = f"it speaks version {frame.version} of the protocol, not {VERSION}; upgrade aezone"
                events.append(Fault(reason))
            elif Kind.DESCRIPTION <= frame.kind <= Kind.PULSE:
                self._count(frame, events)
                self._interpret(frame, events)
        return events

    def reset(self) -> None:
        """Start on a new connection. The sequence carries over, so that hits lost meanwhile are counted."""
        self._finder.reset()

    def _count(self, frame: Frame, events: list[Event]) -> None:
        gap = (frame.sequence - self._sequence) % 2**32
        if self._boot_id is None:
            gap = 0
        elif frame.boot_id != self._boot_id or gap >= 2**31:
            self._losses.restarts += 1
            gap = frame.sequence + len(self._take_held())
            events.append(Restart())
        self._losses.lost_hits += gap
        self._boot_id, self._sequence = frame.boot_id, frame.sequence + (frame.kind == Kind.HIT)

    def _interpret(self, frame: Frame, events: list[Event]) -> None:
        if frame.kind == Kind.DESCRIPTION:
            self._describe(frame, events)
        elif self._description is None or frame.settings_id != self._settings_id:
            if frame.kind == Kind.HIT:
                self._hold(frame)
        elif frame.kind == Kind.HEARTBEAT:
            events.append(Heartbeat(frame.ticks / self._tick_hz, _noise(self._description, frame.payload)))
        elif _is_record(self._description, frame.payload):
            record = Record(self._description, frame.ticks / self._tick_hz, frame.payload)
            events.append(record if frame.kind == Kind.HIT else Pulse(record))
        else:
            self._losses.damaged_frames += 1
            self._losses.lost_hits += frame.kind == Kind.HIT
            events.append(Fault("its records do not fit its description, or hold NaN"))

    def _describe(self, frame: Frame, events: list[Event]) -> None:
        try:
            description, self._tick_hz = unpack_description(frame.payload)
        except ValueError as error:
            self._description = None
            events.append(Fault(f"its description has an impossible {error}"))
            return
        if description != self._description:
            self._description = description
            events.append(description)
        self._settings_id = frame.settings_id
        for held in self._take_held():
            if held.settings_id == frame.settings_id:
                self._interpret(held, events)
            else:
                self._losses.lost_hits += 1

    def _hold(self, frame: Frame) -> None:
        self._held.append(frame)
        self._held_bytes += len(frame.payload) + _HELD_OVERHEAD_BYTES
        while self._held_bytes > _MAX_HELD_BYTES and len(self._held) > 1:
            self._held_bytes -= len(self._held.popleft().payload) + _HELD_OVERHEAD_BYTES
            self._losses.lost_hits += 1

    def _take_held(self) -> deque[Frame]:
        held, self._held, self._held_bytes = self._held, deque(), 0
        return held


def _is_record(description: Description, payload: bytes) -> bool:
    step = description.channels * SAMPLE_DTYPES[description.sample_type].itemsize
    samples, spare = divmod(len(payload) - description.delay_bytes, step)
    if spare or not 1 <= samples <= MAX_SAMPLES:
        return False
    if description.sample_type == "int16" and not description.has_delays:
        return True
    hit = hits_from(description, [payload])
    delays_s = hit.channel_delay_s
    if delays_s is not None and not (np.isfinite(delays_s).all() and (delays_s >= 0).all()):
        return False
    return description.sample_type == "int16" or bool(np.isfinite(hit.waveforms).all())


def _noise(description: Description, payload: bytes) -> tuple[float, ...] | None:
    if len(payload) < 4 * description.channels:
        return None
    counts = np.frombuffer(payload, "<f4", description.channels)
    if not (np.isfinite(counts).all() and (counts >= 0).all()):
        return None
    return tuple(value * description.acquisition.volts_per_count for value in counts.tolist())
