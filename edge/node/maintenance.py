"""A timed period in which someone breaks leads on the structure, so that its hits count towards no rule."""

import math
import time
from pathlib import Path

from edge.node import requests
from edge.node.conditions import Conditions
from edge.node.messages import iso_time
from edge.node.pipeline import Pipeline
from edge.schema import require

CAUSE = "maintenance"
LEASE = "maintenance.lock"  # whoever asked for the period holds it
MAX_MINUTES = 240


class Maintenance:
    """Nothing of it is saved but its alert: a node that starts again is watching again."""

    def __init__(self, folder: Path, pipeline: Pipeline, conditions: Conditions) -> None:
        self._folder, self._pipeline, self._conditions = folder, pipeline, conditions
        self._ends_s: float | None = None  # on the monotonic clock
        self.end("the node has started again")

    def begin(self, minutes: float, purpose: str) -> None:
        require(0 < minutes <= MAX_MINUTES, f"maintenance may last at most {MAX_MINUTES} minutes")
        self.end("another period follows")
        self._ends_s = time.monotonic() + 60 * minutes
        # Hits that happened earlier, and still wait in a backlog, are the structure's own.
        self._pipeline.maintenance_from_s = now_s = time.time()
        reason = f"under maintenance for {purpose}: hits raise no alerts for up to {minutes:g} min"
        self._conditions.report(CAUSE, reason, until=iso_time(now_s + 60 * minutes))

    def review(self, now_s: float) -> None:
        if self._ends_s is None:
            return
        if now_s >= self._ends_s:
            self.end("its time is up")
        elif not self._is_leased():
            self.end("edge-node record has ended")

    def end(self, why: str) -> None:
        self._ends_s, self._pipeline.maintenance_from_s = None, math.inf
        self._conditions.report(CAUSE, None, ended_because=why)

    def _is_leased(self) -> bool:
        try:
            return requests.is_held(self._folder / LEASE)
        except OSError:
            return False
