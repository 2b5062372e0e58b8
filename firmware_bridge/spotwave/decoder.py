"""Joining a spotWave's hits to their waveforms, and checking each against the other, with no I/O."""

import math
from collections import deque
from itertools import accumulate, islice

import numpy as np

from firmware_bridge.spotwave.parser import Line, ReplyParser, Waveform
from firmware_bridge.spotwave.protocol import CLOCK_HZ, Setup
from firmware_bridge.stream import BareHit, Description, Event, Heartbeat, Losses, Record

_PATIENCE_REPLIES = 6  # a waveform comes in the round of its hit or next to it, and a round is two replies
_MAX_WAITING = 20_000
_MAX_WAITING_BYTES = 4 << 20
_MAX_INDEX_GAP = 1_000_000
_TOLERANCE = 0.02
_DECIMATED_TOLERANCE = 0.5  # the device measures at its full rate, and a thinned waveform misses the peaks
_LEAD_IN_SAMPLES = 32
_ROUNDING_NOISE_COUNTS = 0.3
_TRUSTED_RUN, _LONGEST_RUN = 3, 32

_Measured = tuple[bytes, int, float]  # a waveform's samples, peak and energy


class SpotWaveDecoder:
    """Serves one acquisition. Events keep the order of the hit lines, which is that of the device's clock."""

    def __init__(self, description: Description, setup: Setup, losses: Losses) -> None:
        self._description, self._setup, self._losses = description, setup, losses
        self.parser = ReplyParser(losses)
        self._lines: deque[tuple[Line, int]] = deque()  # each with the count of replies when it came
        self._waveforms: dict[tuple[int, int], _Measured] = {}  # by index and ticks, which must both agree
        self._waveform_bytes = 0
        self._last_index = self._counted_since = 0
        self._sure_ticks = self._status_ticks = 0
        self._exact_run = 0
        self._lead_ins: deque[bytes] = deque(maxlen=4)

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that these bytes complete. An empty `chunk` says that the line is quiet."""
        items = self.parser.feed(chunk)
        self._lines += [(item, self.parser.replies) for item in items if type(item) is Line]
        waveforms = [item for item in items if type(item) is Waveform]
        for (trai, ticks, samples), peak, energy in zip(waveforms, *_measure(waveforms), strict=True):
            if (trai, ticks) not in self._waveforms:
                self._waveforms[trai, ticks] = samples, peak, energy
                self._waveform_bytes += len(samples)
        events = self._release(_PATIENCE_REPLIES)
        while self._waveform_bytes > _MAX_WAITING_BYTES or len(self._waveforms) > _MAX_WAITING:
            self._take_waveform(next(iter(self._waveforms)))
        return events

    def finish(self) -> list[Event]:
        """Give up on what is still unjoined, and count it."""
        events = self.feed(b"") + self._release(0)
        unclaimed = sum(index > self._last_index for index, _ in self._waveforms)
        self._losses.lost_hits += max(0, unclaimed - self._counted_since)
        self._waveforms.clear()
        return events

    def _release(self, patience: int) -> list[Event]:
        events: list[Event] = []
        while self._lines:
            line, came_at = self._lines[0]
            if not line.is_hit:
                events.append(self._heartbeat(line))
            elif line.trai == 0:
                events += self._bare_hit(line)
            elif (line.trai, line.ticks) in self._waveforms:
                events += self._join(line, *self._take_waveform((line.trai, line.ticks)))
            elif self._is_overdue(came_at, patience):
                self._lose_hit()
            else:
                break
            self._lines.popleft()
        return events

    def _is_overdue(self, came_at: int, patience: int) -> bool:
        if self.parser.replies - came_at >= patience or len(self._lines) > _MAX_WAITING:
            return True
        # Waveforms come in order, so once a later hit has its own, this one's is not coming.
        return bool(self._waveforms) and any(
            (line.trai, line.ticks) in self._waveforms for line, _ in islice(self._lines, 8)
        )

    def _take_waveform(self, key: tuple[int, int]) -> _Measured:
        waveform = self._waveforms.pop(key)
        self._waveform_bytes -= len(waveform[0])
        return waveform

    def _lose_hit(self) -> None:
        self._losses.lost_hits += 1
        self._counted_since += 1

    def _join(self, line: Line, samples: bytes, peak: int, energy: float) -> list[Event]:
        if not self._agrees(line, samples, peak, energy * self._setup.tr_decimation):
            self._losses.damaged_frames += 1
            self._lose_hit()
            return []
        if self._setup.tr_pre_trig >= _LEAD_IN_SAMPLES:
            self._lead_ins.append(samples)
        gap = line.trai - self._last_index - 1
        if self._counted_since < gap <= _MAX_INDEX_GAP:
            self._losses.lost_hits += gap - self._counted_since
        self._last_index, self._counted_since, self._sure_ticks = line.trai, 0, line.ticks
        while self._waveforms and (oldest := next(iter(self._waveforms)))[0] < line.trai:
            self._take_waveform(oldest)
        return [Record(self._description, line.ticks / CLOCK_HZ, samples)]

    def _agrees(self, line: Line, samples: bytes, peak: int, energy: float) -> bool:
        # Where a device's figures have been matching its records to the count, any difference is damage.
        is_exact = energy == line.energy and peak == line.peak
        was_trusted = self._exact_run >= _TRUSTED_RUN
        self._exact_run = min(self._exact_run + 1, _LONGEST_RUN) if is_exact else max(self._exact_run - 1, 0)
        if is_exact or was_trusted:
            return is_exact
        # Otherwise the energy lies between that of the hit's duration and that of the whole record.
        step, start, counts = self._setup.tr_decimation, self._setup.tr_pre_trig, _counts(samples)
        tolerance = _TOLERANCE if step == 1 else _DECIMATED_TOLERANCE
        within = counts[start : start + line.duration_ticks // step].astype(float)
        holds_peak = start + line.rise_ticks // step < len(counts)
        holds_end = start + line.duration_ticks // step <= len(counts)
        return bool(
            peak <= line.peak * (1 + tolerance) + 1
            and (peak >= line.peak * (1 - tolerance) - 1 or not holds_peak)
            and within @ within * step * (1 - tolerance) <= line.energy
            and (energy >= line.energy * (1 - tolerance) or not holds_end)
        )

    def _heartbeat(self, line: Line) -> Heartbeat:
        follows_last = line.ticks - self._status_ticks == line.duration_ticks > 0
        self._status_ticks, lead_ins = line.ticks, list(self._lead_ins)
        self._lead_ins.clear()
        if not follows_last:  # a wrong digit would throw the rules' clock far ahead
            return Heartbeat(None, None)
        self._sure_ticks = max(self._sure_ticks, line.ticks)
        scale = self._description.acquisition.volts_per_count
        if line.peak * scale * 1e6 < self._setup.thr:
            noise_counts = math.sqrt(line.energy / line.duration_ticks)
        elif lead_ins:  # the interval's energy is mostly that of its hits, so listen just ahead of them
            quietest = min(float(_counts(samples)[:_LEAD_IN_SAMPLES].std()) for samples in lead_ins)
            noise_counts = max(quietest, _ROUNDING_NOISE_COUNTS)
        else:
            return Heartbeat(line.ticks / CLOCK_HZ, None)
        return Heartbeat(line.ticks / CLOCK_HZ, (noise_counts * scale,))

    def _bare_hit(self, line: Line) -> list[Event]:
        if not 0 < line.peak <= 32768:
            self._losses.damaged_frames += 1
            self._lose_hit()
            return []
        self._losses.lost_waveforms += 1
        # Nothing vouches for this line's time, but it cannot be later than the next status record.
        latest = self._sure_ticks + self._setup.status_interval * CLOCK_HZ // 1000
        scale = self._description.acquisition.volts_per_count
        features = {
            "amplitude_db": round(20 * math.log10(line.peak * scale / 1e-6), 3),
            "rise_time_s": line.rise_ticks / CLOCK_HZ,
            "duration_s": line.duration_ticks / CLOCK_HZ,
            "counts": min(line.counts, 2**31),
            "energy_eu": round(line.energy * scale**2 * 1e14 / CLOCK_HZ, 6),
        }
        return [BareHit(min(max(line.ticks, self._sure_ticks), latest) / CLOCK_HZ, features)]


def _counts(samples: bytes) -> np.ndarray:
    return np.frombuffer(samples, "<i2")


def _measure(waveforms: list[Waveform]) -> tuple[list[int], list[float]]:
    """Each one's peak and its sum of squares, in a few passes over all of them."""
    if not waveforms:
        return [], []
    records = [waveform.samples for waveform in waveforms]
    starts = np.array([0, *accumulate(map(len, records[:-1]))]) // 2
    size = np.abs(_counts(b"".join(records))).view("<u2")  # unsigned, so that -32768 comes out right
    energies = np.add.reduceat(np.square(size, dtype=float), starts)  # exact: it stays under 2^53
    return np.maximum.reduceat(size, starts).tolist(), energies.tolist()
