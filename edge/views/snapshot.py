"""How a node stands now, from its store."""

import json
import sqlite3
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from edge.node import drawing, requests, store
from edge.node.commands import subject
from edge.node.drawing import Drawing
from edge.node.rules import CLEAR, CRITICAL, WARNING
from edge.schema import build
from edge.views.words import short, span, unix_s

_RECENT_ALERTS = 8
_LATE_S = 15.0
UNLOCATED = "no zone"


@dataclass(frozen=True)
class Snapshot:
    time_s: float
    drawing: Drawing
    status: str  # up, degraded, down, or stalled: running, but its health is overdue
    problems: list[str]
    health: dict[str, Any]  # the latest message; empty if there has been none
    zones: dict[str, dict[str, Any]]  # level and totals
    unlocated: dict[str, Any]
    alerts: list[dict[str, Any]]  # the critical ones that stand, then the latest
    last_hit_s: float | None
    is_heard: bool  # the front end, just now

    @property
    def is_running(self) -> bool:
        return self.status in ("up", "degraded")

    @property
    def levels(self) -> dict[str, str]:
        return {zone: saved["level"] for zone, saved in self.zones.items()}

    @property
    def headline(self) -> tuple[str, str]:
        """The worst level, and what is behind it. A node that cannot hear is never all clear."""
        raised = [(f"zone {zone}", level) for zone, level in self.levels.items()]
        raised.append(("hits with no zone", self.unlocated["level"]))
        parts, worst = [], CLEAR if self.status == "up" else WARNING
        for level in (CRITICAL, WARNING):
            if names := [name for name, own in raised if own == level]:
                parts.append(f"{level.capitalize()}: {', '.join(names)}")
                worst = CRITICAL if CRITICAL in (worst, level) else WARNING
        if not self.is_running:
            return CRITICAL, ". ".join([f"Not listening: the node is {self.status}", *parts])
        if not self.is_heard:
            return CRITICAL, ". ".join(["Not listening: the front end is not heard", *parts])
        if self.status == "degraded":
            parts.append("The node needs attention")
        return worst, ". ".join(parts) or "Listening; all zones are clear"

    def facts(self) -> list[tuple[str, str]]:
        facts = [("Last hit", f"{span(self.time_s - self.last_hit_s)} ago" if self.last_hit_s else "none")]
        if not (health := self.health):
            return facts
        counters, disk, age_s = health["counters"], health["disk"], self.time_s - unix_s(health["time"])
        unsent = health["backlog"]["alerts"]
        return [
            ("Node", f"{self.status}; it last reported {span(age_s)} ago"),
            ("Uptime", span(health["uptime_s"] + age_s * self.is_running)),
            *facts,
            ("Noise", "unknown" if health["noise_db"] is None else f"{health['noise_db']:.0f} dB"),
            ("Coupling", f"{health['coupling']}: {health['coupling_note']}"),
            ("This run", "{hits:,} hits; {lost_hits:,} lost, {clipped_hits:,} clipped".format(**counters)),
            ("Outbox", f"{unsent:,} unsent alert{'s' * (unsent != 1)}"),
            (
                "Store",
                f"{short(disk['store_mb'])} of {disk['limit_mb']:,.0f} MB; {disk['free_mb']:,.0f} MB free",
            ),
            ("Model", f"{health['model_version']} on {health['runtime']}"),
        ]


def take_snapshot(database: sqlite3.Connection, folder: Path) -> Snapshot:
    state, now_s = store.read_state(database, {}), time.time()
    drawn = _drawing(json.dumps(state.get(drawing.KEY, {})))
    health = state.get("health", {})
    status, problems = health.get("status", "down"), health.get("problems", [])
    if not requests.is_running(folder):
        problems = problems if status == "down" else ["it ended without stopping properly", *problems]
        status = "down"
    elif status == "down":
        status, problems = "starting", []
    elif (age_s := now_s - unix_s(health["time"])) > 2 * health.get("interval_s", 30) + _LATE_S:
        status, problems = "stalled", [f"it has stored nothing for {span(age_s)}", *problems]
    blank = {"level": CLEAR, "total_hits": 0, "total_energy_eu": 0.0, "peak_amplitude_db": 0.0}
    saved = {key.removeprefix("zone/"): value for key, value in state.items() if key.startswith("zone/")}
    zones = {
        zone: {key: saved.get(zone, blank)[key] for key in blank} for zone in (*drawn.zones, *sorted(saved))
    }
    unlocated = {key: state.get("unlocated", blank)[key] for key in blank}
    latest = database.execute("SELECT json FROM alerts ORDER BY number DESC LIMIT ?", (_RECENT_ALERTS,))
    alerts = state.get("critical", {}) | {
        alert["id"]: alert for alert in (json.loads(row[0]) for row in latest)
    }
    last_hit_s = store.scalar(database, "SELECT time_s FROM hits ORDER BY number DESC LIMIT 1") or None
    is_heard = status in ("up", "degraded") and health.get("listening", False)
    return Snapshot(
        now_s, drawn, status, problems, health, zones, unlocated, [*alerts.values()], last_hit_s, is_heard
    )


def about(alert: dict[str, Any]) -> str:
    return f"zone {alert['zone']}" if alert["zone"] else subject(alert)


@lru_cache(maxsize=1)
def _drawing(text: str) -> Drawing:
    """Checking a site of many polygons takes longer than all the rest of a page."""
    return build(Drawing, json.loads(text))
