"""What an emulated front end hears: the hits of some files, on a schedule."""

import math
from collections.abc import Sequence

import numpy as np

from firmware_bridge.hits import Hits

_QUIET_SAMPLES = 32
_DETACHED_GAIN = 0.05


class Replay:
    def __init__(self, files: Sequence[Hits], rate_hz: float = 10, repeat: int = 1) -> None:
        """A `rate_hz` of 0 has a hit ready whenever one is taken. A `repeat` of 0 never ends."""
        self.files, self.rate_hz = files, rate_hz
        self.played = 0
        self.hold_at = math.inf  # no more are played than this, until a fault has had its turn
        self.is_detached = False  # the sensor has come off: no hits, less noise, a faint pulse
        self._order = [(number, row) for number, hits in enumerate(files) for row in range(len(hits))]
        self._total = len(self._order) * repeat or math.inf
        self._next_s = 0.0
        self._noise_counts = [_noise_counts(hits) for hits in files]

    @property
    def is_finished(self) -> bool:
        return self.played >= self._total or self.is_detached

    @property
    def due_s(self) -> float:
        """When the next hit happens."""
        return math.inf if self.is_finished or self.played >= self.hold_at else self._next_s

    @property
    def file_number(self) -> int:
        """The file that the latest hit came from."""
        return self._order[max(0, self.played - 1) % len(self._order)][0]

    @property
    def gain(self) -> float:
        return _DETACHED_GAIN if self.is_detached else 1.0

    def noise_counts(self) -> np.ndarray:
        """The RMS of each channel between hits."""
        return self._noise_counts[self.file_number] * self.gain

    def resume(self, now_s: float) -> None:
        """Go on from now, with no backlog for the time when nobody listened."""
        self._next_s = now_s

    def take(self, now_s: float) -> tuple[int, int, float] | None:
        """The file number, row and time of the next hit, if it is due."""
        if self.due_s > now_s:
            return None
        time_s = self._next_s if self.rate_hz else now_s
        self._next_s += 1 / self.rate_hz if self.rate_hz else 0
        self.played += 1
        return *self._order[(self.played - 1) % len(self._order)], time_s


def _noise_counts(hits: Hits) -> np.ndarray:
    spread = np.median(hits.waveforms[:200, :, :_QUIET_SAMPLES].astype(float).std(axis=2), axis=0)
    # A noiseless, simulated file must not look like a dead sensor.
    floor = 0.3 if hits.waveforms.dtype.kind == "i" else 1e-6 * float(np.abs(hits.waveforms[:200]).max())
    return np.maximum(spread, floor)
