"""An emulated front end on a real pseudo-terminal (docs/front-ends.md)."""

import os
import random
import select
import time
import tty
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from firmware_bridge.errors import UserError
from firmware_bridge.faults import Faults
from firmware_bridge.replay import Replay

_IDLE_S = 0.02
_PACE_S = 0.005
_BITS_PER_BYTE = 10  # with the start and stop bits
_MAX_UNREAD_BYTES = 1 << 16


class Device(Protocol):
    is_bus_powered: bool

    @property
    def due_s(self) -> float: ...
    @property
    def holds_hits(self) -> bool: ...
    def boot(self, now_s: float) -> None: ...
    def greet_reader(self, now_s: float) -> None: ...
    def lose_reader(self, received: bytes, now_s: float) -> None: ...
    def exchange(self, received: bytes, now_s: float) -> list[bytes]: ...


class Terminal:
    """A raw pseudo-terminal, and a symlink to it."""

    def __init__(self, link: Path) -> None:
        if link.exists() and not link.is_symlink():
            raise UserError(f"--link {link} exists and is no symlink; choose another path")
        self._link = link
        self.fd, reader_fd = os.openpty()
        tty.setraw(reader_fd)
        self.name = os.ttyname(reader_fd)
        os.close(reader_fd)  # so that a hang-up shows when there is no reader
        os.set_blocking(self.fd, False)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(self.name)

    def wait(self, timeout_s: float, wanted: int) -> int:
        poll = select.poll()
        poll.register(self.fd, wanted)
        return next((ready for _, ready in poll.poll(max(0, timeout_s) * 1000)), 0)

    def read(self) -> bytes:
        with suppress(OSError):  # the reader has just left
            return os.read(self.fd, 4096)
        return b""

    def write(self, content: bytes | bytearray) -> int:
        with suppress(OSError):
            return os.write(self.fd, content)
        return 0

    def close(self) -> None:
        if self.fd < 0:
            return
        if self._link.is_symlink() and str(self._link.readlink()) == self.name:
            self._link.unlink()
        os.close(self.fd)
        self.fd = -1


class Emulator:
    def __init__(
        self, device: Device, replay: Replay, link: Path, faults: Faults, say: Callable[[str], None]
    ) -> None:
        self._device, self._replay, self._link, self._faults, self._say = device, replay, link, faults, say
        self._rng = random.Random(faults.seed)
        self._received, self._unsent = bytearray(), bytearray()
        self._line_free_s = 0.0
        self._has_reader = self._said_finished = False
        replay.hold_at, replay.is_detached = faults.next_after(0), faults.detach_after == 0

    def run(self) -> None:
        """Serve until interrupted."""
        self._device.boot(time.monotonic())
        self._terminal = Terminal(self._link)
        try:
            self._say(f"ready on {self._link} ({self._terminal.name})")
            while True:
                self._step()
        finally:
            self._terminal.close()

    def _step(self) -> None:
        ready = self._wait()
        if ready & select.POLLIN:
            self._received += self._terminal.read()
        if ready & select.POLLHUP:
            self._device.lose_reader(bytes(self._received), time.monotonic())
            self._lose_reader()
            time.sleep(_IDLE_S)
            return
        if not self._has_reader:
            self._has_reader = True
            self._device.greet_reader(time.monotonic())
        if not self._unsent:
            frames = self._device.exchange(bytes(self._received), time.monotonic())
            self._received.clear()
            self._unsent += b"".join([self._faults.spoil(frame, self._rng) for frame in frames])
        self._send()
        if not self._unsent and not self._device.holds_hits:
            self._between_hits()

    def _wait(self) -> int:
        now_s = time.monotonic()
        wanted = select.POLLIN if len(self._received) < _MAX_UNREAD_BYTES else 0
        if not self._has_reader:
            return self._terminal.wait(0, wanted)
        if not self._unsent:
            return self._terminal.wait(0 if self._received else min(self._device.due_s - now_s, 1), wanted)
        if self._line_free_s > now_s:
            return self._terminal.wait(self._line_free_s - now_s, wanted)
        return self._terminal.wait(1, wanted | select.POLLOUT)

    def _send(self) -> None:
        now_s, bytes_per_s = time.monotonic(), self._faults.baud / _BITS_PER_BYTE
        if not self._unsent or self._line_free_s > now_s:
            return
        size = max(1, int(bytes_per_s * _PACE_S)) if bytes_per_s else 1 << 16
        written = self._terminal.write(self._unsent[:size])
        del self._unsent[:written]
        if bytes_per_s:
            self._line_free_s = max(self._line_free_s, now_s - _PACE_S) + written / bytes_per_s

    def _lose_reader(self) -> None:
        self._has_reader = False
        self._received.clear()
        self._unsent.clear()

    def _between_hits(self) -> None:
        replay, faults = self._replay, self._faults
        played = replay.played
        if played == replay.hold_at:
            replay.hold_at = faults.next_after(played)
            if played == faults.detach_after:
                self._say(f"the sensor comes off after {played} hits")
                replay.is_detached = True
            if not replay.is_finished:
                self._interrupt(played)
        if replay.is_finished and not self._said_finished:
            self._said_finished = True
            self._say(f"sent {played} hits; staying up until stopped")

    def _interrupt(self, played: int) -> None:
        faults = self._faults
        if faults.stall_every and played % faults.stall_every == 0:
            self._say(f"stalled after {played} hits")
            time.sleep(faults.outage_s)
        if faults.unplug_every and played % faults.unplug_every == 0:
            self._say(f"unplugged after {played} hits")
            self._terminal.close()
            self._lose_reader()
            time.sleep(faults.outage_s)
            if self._device.is_bus_powered:
                self._device.boot(time.monotonic())
            self._terminal = Terminal(self._link)
            self._say(f"plugged in again ({self._terminal.name})")
        if faults.restart_every and played % faults.restart_every == 0:
            self._say(f"restarted after {played} hits")
            self._device.boot(time.monotonic())
