"""The times when a node was not watching its structure, and why."""

import json
import math
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from edge.node.rules import CLEAR
from edge.views.snapshot import Snapshot

# The front end was heard, but no crack could have raised its zone's alert.
_CAUSES = {
    "maintenance": "maintenance: hits raised no alerts",
    "sensor": "the sensor was dead, detached or deafened",
    "coupling": "the sensor failed its pulse check",
    "mismatch": "hits did not fit the model, and got no zone",
}
_UNHEARD = "the node was off, or its front end silent"


class Gap(NamedTuple):
    start_s: float
    end_s: float
    cause: str


class Deafness:
    """Remembers the alerts that it has read, so that asking again is cheap."""

    def __init__(self) -> None:
        self._last_alert = 0
        self._ended: list[Gap] = []
        self._begun_s: dict[str, float] = {}

    def gaps(self, database: sqlite3.Connection, now: Snapshot, start_s: float, end_s: float) -> list[Gap]:
        self._read_alerts(database)
        query = "SELECT start_s, end_s FROM listening WHERE end_s >= ? AND start_s <= ? ORDER BY start_s"
        heard = database.execute(query, (start_s, end_s)).fetchall()
        if now.is_heard:
            # The present span is written only with each commit.
            latest = database.execute("SELECT end_s FROM listening ORDER BY rowid DESC LIMIT 1").fetchone()
            heard = sorted([*heard, (latest[0], now.time_s)]) if latest else heard
        gaps, covered_s = [], start_s
        for begin_s, finish_s in [*heard, (end_s, end_s)]:
            gaps.append(Gap(covered_s, begin_s, _UNHEARD))
            covered_s = max(covered_s, finish_s)
        gaps += self._ended + [Gap(since_s, math.inf, _CAUSES[key]) for key, since_s in self._begun_s.items()]
        clipped = (Gap(max(gap.start_s, start_s), min(gap.end_s, end_s), gap.cause) for gap in gaps)
        return sorted(gap for gap in clipped if gap.end_s > gap.start_s)

    def _read_alerts(self, database: sqlite3.Connection) -> None:
        query = "SELECT number, time_s, json FROM alerts WHERE number > ? ORDER BY number"
        for number, time_s, text in database.execute(query, (self._last_alert,)):
            self._last_alert = number
            if (cause := (alert := json.loads(text)).get("cause")) not in _CAUSES:
                continue
            if alert["level"] != CLEAR:
                self._begun_s.setdefault(cause, time_s)
            elif cause in self._begun_s:
                self._ended.append(Gap(self._begun_s.pop(cause), time_s, _CAUSES[cause]))


def total_s(gaps: Iterable[Gap]) -> float:
    """Gaps come in order, and may overlap."""
    total, covered_s = 0.0, -math.inf
    for gap in gaps:
        total += max(0.0, gap.end_s - max(gap.start_s, covered_s))
        covered_s = max(covered_s, gap.end_s)
    return total
