"""One acquisition of an emulated spotWave: its clock, and the buffers that the host empties."""

import math
from collections import deque

import numpy as np

from firmware_bridge.replay import Replay
from firmware_bridge.spotwave.protocol import BUFFER_SAMPLES, CLOCK_HZ, MAX_RECORD_SAMPLES, Setup
from firmware_bridge.spotwave.signals import Measured, measure, trigger

_MAX_LINES = 10_000
_UNPACED_HITS_PER_POLL = 50
_MAX_STEPS_PER_COMMAND = 100_000


class Recorder:
    def __init__(self, replay: Replay, setup: Setup, start_s: float) -> None:
        self.setup, self._replay, self._start_s = setup, replay, start_s
        self.lines: deque[bytes] = deque(maxlen=_MAX_LINES)
        self.waveforms: list[bytes] = []
        self.pulses_left, self.pulse_interval_s, self.next_pulse_s = 0.0, 1.0, start_s
        self._samples = self._index = 0
        self._hit_ticks = -1
        self._status_ticks = self._continuous_ticks = 0
        self._peak = self._energy = 0  # of the hits since the last status record
        self._measured: dict[tuple[int, int], Measured | None] = {}
        self._rng = np.random.default_rng(0)
        replay.resume(start_s)

    def change(self, setup: Setup) -> None:
        self.setup, self._measured = setup, {}

    def take_waveforms(self) -> list[bytes]:
        waveforms, self.waveforms, self._samples = self.waveforms, [], 0
        return waveforms

    def noise(self, samples: int) -> np.ndarray:
        counts = self._rng.normal(0, self._replay.noise_counts()[0], samples)
        return np.rint(counts).clip(-32768, 32767).astype(np.int16)

    def advance(self, now_s: float, is_poll: bool) -> None:
        """Record all that has happened by now. Unpaced hits happen only as the host polls for them."""
        for _ in range(_MAX_STEPS_PER_COMMAND):
            hit_s = self._replay.due_s if self._replay.rate_hz else math.inf
            if self.setup.cont:
                hit_s = self._time_s(self._continuous_ticks + self._continuous_step)
            pulse_s = self.next_pulse_s if self.pulses_left else math.inf
            interval = self.setup.status_interval * CLOCK_HZ // 1000
            status_s = self._time_s(self._status_ticks + interval) if interval else math.inf
            first_s = min(hit_s, pulse_s, status_s)
            if first_s > now_s:
                break
            if first_s == status_s:
                self._record_status(interval)
            elif first_s == pulse_s:
                self._record_pulse()
            elif self.setup.cont:
                self._record_continuous()
            else:
                self._record_due_hit(now_s)
        if is_poll and not self._replay.rate_hz and not self.setup.cont:
            for _ in range(_UNPACED_HITS_PER_POLL):
                if self._samples >= BUFFER_SAMPLES - MAX_RECORD_SAMPLES or not self._record_due_hit(now_s):
                    break

    @property
    def _continuous_step(self) -> int:
        return max(self.setup.ddt, 1) * CLOCK_HZ // 1_000_000

    def _time_s(self, ticks: int) -> float:
        return self._start_s + ticks / CLOCK_HZ

    def _record_due_hit(self, now_s: float) -> bool:
        if not (due := self._replay.take(now_s)):
            return False
        number, row, time_s = due
        if (number, row) not in self._measured:
            self._measured[number, row] = trigger(self._replay.files[number], row, self.setup)
        self._record_at(time_s, self._measured[number, row])
        return True

    def _record_pulse(self) -> None:
        if not self._replay.is_detached:
            self._record_at(self.next_pulse_s, trigger(self._replay.files[0], 0, self.setup))
        self.pulses_left -= 1
        self.next_pulse_s += self.pulse_interval_s

    def _record_continuous(self) -> None:
        step = self.setup.tr_decimation
        samples = min(self._continuous_step // step, MAX_RECORD_SAMPLES)
        self._record(self._continuous_ticks, measure(self.noise(samples), 0, samples, math.inf, step))
        self._continuous_ticks += self._continuous_step

    def _record_at(self, time_s: float, hit: Measured | None) -> None:
        if hit is not None:
            self._hit_ticks = max(self._hit_ticks + 1, round((time_s - self._start_s) * CLOCK_HZ))
            self._record(self._hit_ticks, hit)

    def _record(self, ticks: int, hit: Measured) -> None:
        index, count = 0, len(hit.samples) // 2
        if self.setup.tr_enabled and self._samples + count <= BUFFER_SAMPLES:
            self._samples += count
            index = self._index = self._index + 1
            self.waveforms.append(b"TRAI=%d T=%d NS=%d\n%b" % (index, ticks, count, hit.samples))
        self.lines.append(b"H temp=25 T=%d %b TRAI=%d flags=0\n" % (ticks, hit.fields, index))
        self._peak, self._energy = max(self._peak, hit.peak), self._energy + hit.energy

    def _record_status(self, interval: int) -> None:
        self._status_ticks += interval
        noise = float(self._replay.noise_counts()[0])
        peak, energy = max(self._peak, math.ceil(4 * noise)), self._energy + round(noise**2 * interval)
        fields = (self._status_ticks, peak, interval, energy)
        self.lines.append(b"S temp=25 T=%d A=%d R=0 D=%d C=0 E=%d TRAI=0 flags=0\n" % fields)
        self._peak = self._energy = 0
