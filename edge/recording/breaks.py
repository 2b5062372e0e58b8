"""From the hits that one press of the pencil sets off to one sound record, or the reason for none. No I/O."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge.features import measure
from firmware_bridge.hits import Hits, volts_from_db
from firmware_bridge.stream import Record, hits_from

_RINGING_S = 0.02  # a plate rings for longer than a record lasts, and may trigger again
_TOUCH_DB = 20.0  # the lead touching down is weaker than its break by at least this
_LEAST_MARGIN_DB = 6.0
_MOST_BELOW_USUAL_DB = 25.0
_MAX_HITS = 200


class Heard(NamedTuple):
    time_s: float  # of the trigger; only differences matter
    record: Record | None  # None: its waveform was lost


class Break(NamedTuple):
    hit: Hits  # of one row
    amplitude_db: float
    is_clipped: bool = False


class RejectedError(Exception):
    """These hits are no usable lead break."""


class Presses:
    """Gathers hits into presses of the pencil. A press ends with a lull."""

    def __init__(self, lull_s: float, patience_s: float) -> None:
        """`patience_s` is how late a hit may be reported."""
        self._lull_s, self._patience_s = lull_s, patience_s
        self._open: list[Heard] = []
        self._received_s = 0.0

    def feed(self, hits: Sequence[Heard], now_s: float) -> list[list[Heard]]:
        ended = []
        for hit in hits:
            is_apart = self._open and abs(hit.time_s - self._open[-1].time_s) > self._lull_s
            if is_apart or len(self._open) >= _MAX_HITS:
                ended.append(self._open)
                self._open = []
            self._open.append(hit)
            self._received_s = now_s
        if self._open and now_s - self._received_s > self._lull_s + self._patience_s:
            ended.append(self._open)
            self._open = []
        return ended


def amplitudes_db(hits: Hits) -> list[float]:
    return list(measure(hits, 0.0).amplitude_db.tolist())


def pick_break(press: Sequence[Heard], earlier_db: Sequence[float], fewest_samples: int) -> Break:
    """`earlier_db` are the amplitudes of the breaks so far."""
    records = [heard.record for heard in press if heard.record is not None]
    if len(records) < len(press):
        raise RejectedError("the front end lost a waveform")
    hits = [hits_from(record.description, [record.payload]) for record in records]
    levels_db = [amplitudes_db(hit)[0] for hit in hits]
    onsets = [
        row
        for row, level_db in enumerate(levels_db)
        if level_db > max(levels_db) - _TOUCH_DB
        and not (row and press[row].time_s - press[row - 1].time_s < _RINGING_S and _is_ringing(hits[row]))
    ]
    if len(onsets) > 1:
        gap_ms = 1e3 * abs(press[onsets[1]].time_s - press[onsets[0]].time_s)
        raise RejectedError(f"a double hit, {gap_ms:.0f} ms apart; keep the pencil's tip off the plate")
    if not onsets or _is_ringing(hits[onsets[0]]):
        raise RejectedError("a double hit: the plate was still ringing when this one began")
    hit, level_db = hits[onsets[0]], levels_db[onsets[0]]
    least_db = (hit.acquisition.threshold_db or 0) + _LEAST_MARGIN_DB
    if len(earlier_db) >= 3:
        least_db = max(least_db, statistics.median(earlier_db) - _MOST_BELOW_USUAL_DB)
    if level_db < least_db:
        raise RejectedError(f"{level_db:.0f} dB is too weak for a lead break, which needs {least_db:.0f} dB")
    if hit.samples < fewest_samples:
        raise RejectedError(
            f"{hit.samples} samples are under the {fewest_samples} needed; lengthen the records"
        )
    limit = records[onsets[0]].description.clipping_counts
    return Break(hit, level_db, bool(limit and np.abs(hit.waveforms.astype(float)).max() >= limit))


def _is_ringing(hit: Hits) -> bool:
    """Ahead of a fresh hit's trigger there is only noise; ahead of an echo's, a wave near the threshold."""
    acquisition = hit.acquisition
    lead_in = hit.waveforms[0, :, : (acquisition.pretrigger or 0) // 2]
    if not lead_in.size or acquisition.threshold_db is None:
        return False
    spread_volts = lead_in.astype(float).std(axis=1).min() * acquisition.volts_per_count
    return bool(spread_volts > volts_from_db(acquisition.threshold_db) / 3)
