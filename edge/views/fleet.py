"""All the nodes on a broker, from their retained messages. No I/O."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from edge.node.rules import CLEAR, CRITICAL, WARNING
from edge.views.words import columns, span, unix_s

MAX_NODES = 100_000
_LATE_S = 15.0


@dataclass
class NodeRow:
    status: str = "down"
    problems: list[str] = field(default_factory=list)
    levels: dict[str, str] = field(default_factory=dict)
    heard_s: float | None = None  # Unix time
    interval_s: float = 30.0
    hits: str = ""
    noise: str = ""

    def status_at(self, now_s: float) -> str:
        """A broker that restarts keeps a dead node's last "up", and sends no last will."""
        is_late = self.heard_s is not None and now_s - self.heard_s > 3 * self.interval_s + _LATE_S
        return "overdue" if is_late and self.status != "down" else self.status

    def raised(self, level: str) -> list[str]:
        return [name for name, own in self.levels.items() if own == level]


class Fleet:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeRow] = {}  # by the name in its topics

    def hear(self, topic: str, payload: bytes, is_retained: bool, now_s: float) -> str | None:
        """Returns a topic to subscribe to, where a last will has wiped out the levels of a node's zones."""
        _, node, *rest = topic.split("/")
        if rest != ["health"]:
            self._hear_zone(node, unquote(rest[-1]), payload)
        elif not payload:
            self.nodes.pop(node, None)
        elif node in self.nodes or len(self.nodes) < MAX_NODES:
            row = self.nodes.setdefault(node, NodeRow())
            try:
                if not _take_health(row, json.loads(payload), is_retained, now_s):
                    return f"aezone/{node}/zone/+"
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                row.status, row.problems = "unreadable", ["its health message is not a node's"]
        return None

    def table(self, now_s: float, width: float = math.inf) -> list[str]:
        """A summary, a header, and the nodes, worst first."""
        rows, down, alerting, degraded = [], 0, 0, 0
        for node, row in self.nodes.items():
            status, critical, warning = row.status_at(now_s), row.raised(CRITICAL), row.raised(WARNING)
            is_down = status not in ("up", "degraded")
            down, alerting = down + is_down, alerting + bool(critical or warning)
            degraded += status == "degraded"
            raised = ((CRITICAL.upper(), critical), (WARNING, warning))
            alerts = "; ".join(f"{level} {_some(names)}" for level, names in raised if names)
            heard = "" if row.heard_s is None else f"{span(now_s - row.heard_s)} ago"
            cells = (unquote(node), status.upper() if is_down else status, alerts, heard, row.hits, row.noise)
            order = (not critical, not is_down, not warning, status == "up")
            rows.append((order, (*cells, "; ".join(row.problems))))
        summary = (
            f"{len(rows)} node{'s' * (len(rows) != 1)}: {down} down, {alerting} alerting, {degraded} degraded"
        )
        header = ("NODE", "STATUS", "ALERTS", "HEARD", "HITS", "NOISE", "PROBLEMS")
        return [summary, *columns([header, *(cells for _, cells in sorted(rows))], width)]

    def _hear_zone(self, node: str, zone: str, payload: bytes) -> None:
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            self.nodes[node].levels[zone] = str(json.loads(payload)["level"])


def _take_health(row: NodeRow, health: dict, is_retained: bool, now_s: float) -> bool:
    """Whether the message gave the zones' levels."""
    row.status, row.problems = str(health["status"]), [str(text) for text in health.get("problems", ())]
    # Only a retained message's age needs the node's clock, which may be wrong.
    if not is_retained or "time" in health:
        row.heard_s = min(unix_s(health["time"]), now_s) if is_retained else now_s
    if "levels" not in health:
        return False
    row.levels = {zone: str(level) for zone, level in health["levels"].items()}
    row.levels["(no zone)"] = str(health.get("unlocated_level", CLEAR))
    row.interval_s = float(health.get("interval_s", 30))
    row.hits = f"{health['counters']['hits']:,}" if "counters" in health else ""
    row.noise = "" if health.get("noise_db") is None else f"{health['noise_db']:.0f} dB"
    return True


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
