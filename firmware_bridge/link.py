"""A link that heals: a thread that reads the front end, and opens the port again after any fault.

Reading has a thread of its own because a serial line does not wait while an SD card stalls.
"""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from firmware_bridge.port import LinkError, Port, stable_name
from firmware_bridge.stream import BareHit, Event, Fault, Losses, Record

_RETRY_S = 0.2
_MAX_WAITING_BYTES = 3 << 19
_EVENT_OVERHEAD_BYTES = 256


class Driver(Protocol):
    """One protocol. Each call returns within a few seconds, or raises `LinkError`."""

    def start(self, port: Port) -> list[Event]: ...
    def read(self, port: Port) -> list[Event]: ...
    def pulse(self, port: Port) -> list[Event]: ...
    def stop(self, port: Port) -> list[Event]: ...


class Arrival(NamedTuple):
    events: list[Event]
    received_s: float  # on the monotonic clock
    size_bytes: int


class Link:
    def __init__(self, path: Path, baud: int, driver: Driver, losses: Losses) -> None:
        self.path, self.losses = path, losses
        self.hits = 0
        self.progress_s = time.monotonic()  # when the thread last came round
        self.saturated_s = -float("inf")  # when it last had to wait for the node
        self._baud, self._driver = baud, driver
        self._port: Port | None = None
        self._arrivals: queue.SimpleQueue[Arrival | Exception] = queue.SimpleQueue()
        self._errands: queue.SimpleQueue[Callable[[Port], list[Event]]] = queue.SimpleQueue()
        self._next_driver: Driver | None = None
        self._put_bytes = self._taken_bytes = 0  # each has one writer, so they need no lock
        self._hits_wanted = float("inf")
        self._room, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="link", daemon=True)

    @property
    def is_connected(self) -> bool:
        return self._port is not None

    @property
    def waiting_bytes(self) -> int:
        return self._put_bytes - self._taken_bytes

    def connect(self) -> None:
        """Open the port and set the front end going, or raise `LinkError`."""
        self._driver = self._next_driver or self._driver
        port = Port(self.path, self._baud)
        try:
            self._put(self._driver.start(port))
        except BaseException:
            port.close()
            raise
        self._port, self.path = port, stable_name(self.path)

    def start(self, max_hits: int | None = None) -> None:
        """Read until stopped, or until `max_hits` have come, which leaves the rest to the next reader."""
        self._hits_wanted = max_hits or float("inf")
        self._thread.start()

    def take(self, timeout_s: float, max_events: int) -> list[Arrival]:
        """Whatever is waiting, up to about `max_events`; else the first to come within `timeout_s`."""
        arrivals: list[Arrival] = []
        most_bytes = self._taken_bytes + _MAX_WAITING_BYTES // 4  # long records must not add to the memory
        with suppress(queue.Empty):
            while max_events > 0 and self._taken_bytes < most_bytes:
                arrival = self._arrivals.get(block=not arrivals, timeout=max(0, timeout_s))
                if isinstance(arrival, Exception):
                    if not arrivals:
                        raise arrival
                    self._arrivals.put(arrival)  # it is the last in the queue; what came before is kept
                    break
                arrivals.append(arrival)
                max_events -= len(arrival.events)
                self._taken_bytes += arrival.size_bytes
        if arrivals and self.waiting_bytes < _MAX_WAITING_BYTES // 2 and not self._room.is_set():
            self._room.set()
        return arrivals

    def fire_pulser(self) -> None:
        self._errands.put(lambda port: self._driver.pulse(port))

    def change_driver(self, driver: Driver) -> None:
        """Set the front end up anew, as for another bundle."""
        self._next_driver = driver

    def stop(self) -> None:
        """Close the port. What was already read can still be taken."""
        self._stopping.set()
        self._room.set()
        if self._thread.is_alive():
            self._thread.join(timeout=5)
        else:
            self._close()

    def _run(self) -> None:
        try:
            while not self._stopping.is_set() and self.hits < self._hits_wanted:
                self.progress_s = time.monotonic()
                self._step()
            self._close()
        except Exception as error:  # a thread that died quietly would look like a quiet structure
            self._arrivals.put(error)

    def _step(self) -> None:
        try:
            if self._port is None:
                self.connect()
            elif self.waiting_bytes > _MAX_WAITING_BYTES:
                self._room.clear()
                self._room.wait(_RETRY_S)
                self.saturated_s = time.monotonic()
            elif self._next_driver not in (None, self._driver):
                self._close()
            elif self._errands.empty():
                self._put(self._driver.read(self._port))
            else:
                self._put(self._errands.get()(self._port))
        except LinkError as error:
            if self._port is not None:
                self.losses.disconnects += 1
                self._port.close()
                self._port = None
            self._put([Fault(str(error))])
            self._stopping.wait(_RETRY_S)

    def _close(self) -> None:
        if self._port is not None:
            with suppress(LinkError):
                self._put(self._driver.stop(self._port))
            self._port.close()
            self._port = None

    def _put(self, events: list[Event]) -> None:
        if not events:
            return
        size = _EVENT_OVERHEAD_BYTES * len(events)
        for event in events:
            if type(event) is Record:
                size += len(event.payload)
                self.hits += 1
            elif type(event) is BareHit:
                self.hits += 1
        self._put_bytes += size
        self._arrivals.put(Arrival(events, time.monotonic(), size))
