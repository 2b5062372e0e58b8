"""An emulated front end that speaks the native protocol, with no I/O."""

import math
import secrets
from dataclasses import replace
from zlib import crc32

from firmware_bridge.hits import Hits
from firmware_bridge.native.frames import Frame, FrameFinder, Kind, encode, pack_description
from firmware_bridge.replay import Replay
from firmware_bridge.stream import Description, Losses, payload_of

_TICK_HZ = 10e6
_HEARTBEAT_S = 1.0
_PASSIVE_WAIT_S = 1.0  # pyserial empties its input as it opens a port
_BURST_BYTES = 16 << 10


def describe(hits: Hits, has_pulser: bool = False) -> Description:
    is_integer = hits.waveforms.dtype.kind == "i"
    return Description(
        hits.acquisition,
        hits.channels,
        "int16" if is_integer else "float32",
        has_delays=hits.channel_delay_s is not None,
        shortest_samples=hits.samples,
        full_scale_counts=32767 if is_integer else 0,
        has_pulser=has_pulser,
    )


class NativeDevice:
    is_bus_powered = False  # it keeps counting while it is unplugged
    holds_hits = False

    def __init__(self, replay: Replay, has_pulser: bool = False, clock_speed: float = 1.0) -> None:
        self._replay, self._clock_speed = replay, clock_speed
        self._descriptions = [describe(hits, has_pulser) for hits in replay.files]
        self._packed = [pack_description(description, _TICK_HZ) for description in self._descriptions]
        self._settings_ids = [crc32(packed) for packed in self._packed]
        self._requests = FrameFinder(Losses())
        self._starts_s: float | None = None  # None while it streams
        self._beat_s = math.inf

    @property
    def due_s(self) -> float:
        return self._starts_s or min(self._replay.due_s, self._beat_s)

    def boot(self, now_s: float) -> None:
        self._boot_id, self._sequence = secrets.randbits(32), 0
        self._boot_s = self._beat_s = now_s
        self._described: int | None = None
        self._replay.resume(now_s)

    def greet_reader(self, now_s: float) -> None:
        self._starts_s = now_s + _PASSIVE_WAIT_S

    def lose_reader(self, received: bytes, now_s: float) -> None:
        self._requests.reset()

    def exchange(self, received: bytes, now_s: float) -> list[bytes]:
        """The frames that answer `received`, then those that are due."""
        kinds = {request.kind for request in self._requests.feed(received)} if received else set()
        if self._starts_s is not None:
            if Kind.ASK_DESCRIPTION not in kinds and now_s < self._starts_s:
                return []
            self._starts_s, self._beat_s = None, now_s
            self._replay.resume(now_s)
        frames = []
        # Ticks never run backwards, so a frame sent ahead of a backlog bears the backlog's time.
        time_s = min(now_s, self._replay.due_s) if self._replay.rate_hz else now_s
        if Kind.ASK_DESCRIPTION in kinds or now_s >= self._beat_s:
            self._beat_s = now_s + _HEARTBEAT_S
            noise = self._replay.noise_counts().astype("<f4").tobytes()
            frames += [self._description(time_s), self._frame(Kind.HEARTBEAT, time_s, noise)]
        if Kind.ASK_PULSE in kinds and self._descriptions[0].has_pulser:
            frames.append(self._frame(Kind.PULSE, time_s, self._pulse_response()))
        size = 0
        while size < _BURST_BYTES and (due := self._replay.take(now_s)):
            number, row, time_s = due
            if self._settings_ids[number] != self._described:
                frames.append(self._description(time_s))
            payload = payload_of(self._descriptions[number], self._replay.files[number], row)
            frames.append(self._frame(Kind.HIT, time_s, payload))
            self._sequence += 1
            size += len(payload)
        return frames

    def _description(self, time_s: float) -> bytes:
        self._described = self._settings_ids[self._replay.file_number]
        return self._frame(Kind.DESCRIPTION, time_s, self._packed[self._replay.file_number])

    def _pulse_response(self) -> bytes:
        number = self._replay.file_number
        hit = self._replay.files[number][:1]
        response = replace(hit, waveforms=hit.waveforms * self._replay.gain)
        return payload_of(self._descriptions[number], response, 0)

    def _frame(self, kind: int, time_s: float, payload: bytes) -> bytes:
        ticks = round((time_s - self._boot_s) * self._clock_speed * _TICK_HZ)
        settings_id = self._settings_ids[self._replay.file_number]
        return encode(Frame(kind, self._boot_id, settings_id, self._sequence, ticks, payload))
