"""Telling systemd that the node is ready, and that it is still making progress (sd_notify)."""

import math
import os
import socket
from contextlib import suppress


class Watchdog:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self._interval_s = int(microseconds) / 4e6 if microseconds.isdecimal() else math.inf
        self._fed_s = -math.inf

    def notify(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def feed(self, now_s: float, link_progress_s: float) -> None:
        """The node's loop calls this; it counts only if the link's thread has come round since last time."""
        if (
            self._interval_s < math.inf
            and now_s - self._fed_s >= self._interval_s
            and link_progress_s > self._fed_s
        ):
            self._fed_s = now_s
            self.notify("WATCHDOG=1")
