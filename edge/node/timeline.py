"""The rules' clock. It runs on the front end's ticks, and never reads the time of day, which may jump."""

import math
from pathlib import Path
from typing import Any

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_DRIFT = 0.02  # the most that the front end's clock may lose against the host's: it may have no crystal
_RESTART_STEP_S = 2.0  # ticks that fall back further have started afresh, or wrapped around


def boot_id() -> str:
    """Readings of the monotonic clock compare only within one boot of the system."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else ""


class Timeline:
    def __init__(self, saved: dict[str, Any], boot: str, now_s: float) -> None:
        self.clock_s: float = saved.get("clock_s", 0.0)
        self.lag_s = 0.0  # how long the latest event waited in the front end
        self._boot = boot
        # Across a reboot nothing trustworthy says how long the node was off. Taking it as no time at all
        # keeps hits in their windows, which errs towards an alert.
        self._received_s: float = saved["received_s"] if boot and saved.get("boot") == boot else now_s
        self._device_s = math.inf
        self._offset_s = self._skew_s = 0.0

    def saved(self) -> dict[str, Any]:
        return {"clock_s": self.clock_s, "received_s": self._received_s, "boot": self._boot}

    def restart(self) -> None:
        self._device_s = math.inf

    def place(self, device_s: float, received_s: float) -> float:
        """The clock's reading for an event, from the front end's clock and the host's monotonic one."""
        elapsed_s = received_s - self._received_s if received_s > self._received_s else 0.0
        if device_s < self._device_s - _RESTART_STEP_S:
            self._offset_s, self._skew_s = self.clock_s + elapsed_s - device_s, math.inf
        self._device_s, self._received_s = device_s, received_s
        self._skew_s += _DRIFT * elapsed_s
        if received_s - device_s < self._skew_s:
            self._skew_s = received_s - device_s
        self.lag_s = received_s - device_s - self._skew_s
        if device_s + self._offset_s > self.clock_s:
            self.clock_s = device_s + self._offset_s
        return self.clock_s
