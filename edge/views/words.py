"""Times, spans and tables as people read them."""

import math
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from edge.node.messages import printable
from firmware_bridge.errors import UserError

_UNITS_S = {"d": 86_400, "h": 3600, "min": 60, "s": 1}


def unix_s(iso: str) -> float:
    moment = datetime.fromisoformat(iso)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_moment(option: str, text: str | None, otherwise: float) -> float:
    """A date, a date and time, or a span before now."""
    if text is None:
        return otherwise
    if ago := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(d|h|min|s)", text.strip().lower()):
        return max(0.0, time.time() - float(ago[1]) * _UNITS_S[ago[2]])
    try:
        return unix_s(text.strip())
    except ValueError:
        raise UserError(
            f"{option} {text}: write a time as 2027-03-01 or 2027-03-01T14:00, in UTC, or as 24h or 7d"
        ) from None


def moment(time_s: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(form, time.gmtime(time_s))


def span(seconds: float) -> str:
    for unit, unit_s in _UNITS_S.items():
        if seconds >= 2 * unit_s:
            count = seconds / unit_s
            return f"{round(count, 1 if count < 10 and unit != 's' else None):,g} {unit}"
    return f"{max(seconds, 0):.0f} s"


def short(value: float) -> str:
    """Three figures at most, for an axis or a table."""
    return f"{value:.3g}".replace("e+0", "e").replace("e+", "e") if abs(value) >= 1e5 else _plain(value)


def columns(rows: Sequence[Sequence[str]], width: float = math.inf) -> list[str]:
    """Aligned lines for a terminal."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return [line if len(line) <= width else line[: int(width) - 1] + "…" for line in lines]


def _plain(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
