"""The host's side of the native protocol."""

import time

from firmware_bridge.native.decoder import NativeDecoder
from firmware_bridge.native.frames import Frame, Kind, encode
from firmware_bridge.port import LinkError, Port
from firmware_bridge.stream import Event, Losses

_QUIET_S = 0.2
_ASK_EVERY_S = 0.25
_LULL_S = 1.5  # longer than a heartbeat's interval
_REOPEN_AFTER_S = 10.0  # long enough for a board that reboots when its port is opened


class NativeDriver:
    def __init__(self, losses: Losses) -> None:
        self._decoder = NativeDecoder(losses)
        self._heard_s = self._asked_s = 0.0

    def start(self, port: Port) -> list[Event]:
        self._decoder.reset()
        self._heard_s = time.monotonic()
        self._ask_description(port)
        return []

    def read(self, port: Port) -> list[Event]:
        chunk = port.read(_QUIET_S)
        events = self._decoder.feed(chunk)
        now = time.monotonic()
        if events:
            self._heard_s = now
        if not chunk and now - self._heard_s > _REOPEN_AFTER_S:
            raise LinkError("it sends no valid frames; check its power, the protocol and the baud rate")
        is_unsure = self._decoder.wants_description or now - self._heard_s > _LULL_S
        if is_unsure and now - self._asked_s > _ASK_EVERY_S:
            self._ask_description(port)
        return events

    def pulse(self, port: Port) -> list[Event]:
        port.write(encode(Frame(Kind.ASK_PULSE)))
        return []

    def stop(self, port: Port) -> list[Event]:
        return self._decoder.feed(b"")

    def _ask_description(self, port: Port) -> None:
        self._asked_s = time.monotonic()
        port.write(encode(Frame(Kind.ASK_DESCRIPTION)))
