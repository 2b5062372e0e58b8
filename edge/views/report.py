"""edge-node report: a period as one HTML file."""

import json
import math
import sqlite3
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

from edge.node.commands import reading
from edge.node.rules import CLEAR, CRITICAL, WARNING
from edge.schema import require
from edge.views.charts import Span
from edge.views.deafness import Deafness, Gap, total_s
from edge.views.markup import Markup, alert_list, badge, card, document, note, table, tag
from edge.views.plate_map import Spot, plate_map
from edge.views.report_charts import amplitudes, cumulative
from edge.views.snapshot import UNLOCATED, Snapshot, take_snapshot
from edge.views.tally import Tally, Totals, b_value
from edge.views.words import moment, parse_moment, short, span
from firmware_bridge.files import write_whole

_MOST_ALERTS, _MOST_GAPS = 1000, 200
_SEVERITY = (CLEAR, WARNING, CRITICAL)


def write_report(folder: Path, output: Path, since: str | None = None, until: str | None = None) -> str:
    require(output.suffix.lower() in (".html", ".htm"), f"-o {output}: a report's name must end in .html")
    with reading(folder) as database:
        now = take_snapshot(database, folder)
        first_s, last_s = _extent(database, now)
        start_s = parse_moment("--since", since, first_s)
        end_s = min(parse_moment("--until", until, last_s), last_s)
        require(
            start_s < end_s,
            f"the period from {moment(start_s)} to {moment(end_s)} UTC is empty; check --since and --until",
        )
        counted = Tally(database, now.drawing, start_s, end_s)
        gaps = Deafness().gaps(database, now, start_s, end_s)
        alerts, raised, worst = _read_alerts(database, start_s, end_s)
        oldest = database.execute("SELECT number, time_s FROM hits ORDER BY number LIMIT 1").fetchone()
    period_s, hits, deaf_s = (start_s, end_s), counted.kinds.total(), total_s(gaps)
    share = math.floor(1000 * (1 - deaf_s / (end_s - start_s))) / 10
    summary = (
        f"{hits:,} hits; alerts: {raised[WARNING]:,} warning, {raised[CRITICAL]:,} critical; "
        f"listening for {share:g}% of the period"
    )
    remarks = [f"As this was written, at {moment(now.time_s)}: {now.headline[1]}."]
    if oldest and oldest[0] > 1 and oldest[1] > start_s:
        remarks.append(f"Hits before {moment(oldest[1])} are missing here: the store no longer holds them.")
    level = max(
        CLEAR if share >= 99 else WARNING,
        *worst.values(),
        now.headline[0] if not until else CLEAR,
        key=_SEVERITY.index,
    )
    levels = {zone: worst.get(zone, CLEAR) for zone in (*now.zones, *counted.zones) if zone is not None}
    cards = (
        card("Where", _map(now, counted, levels)),
        card("Cumulative hits and energy by zone", cumulative(counted, period_s, gaps)),
        card("Amplitude distribution", amplitudes(counted)),
        card("Zones", _zones(counted, levels, worst.get(None, CLEAR)), _kinds(now, counted), is_wide=True),
        card("Not listening", _gaps(gaps, deaf_s), is_wide=True),
        card("Alerts", _alerts(alerts, sum(raised.values())), is_wide=True),
    )
    title = f"{now.drawing.node} acoustic emission report".strip()
    page = document(
        title,
        tag("header", tag("h1", title), note(f"{moment(start_s)} to {moment(end_s)} UTC")),
        tag("div", summary, (tag("p", remark) for remark in remarks), class_=f"banner {level}"),
        tag("div", cards, class_="cards"),
    )
    with write_whole(output) as file:
        file.write(page.encode())
    return f"{output}: {summary}"


def _extent(database: sqlite3.Connection, now: Snapshot) -> Span:
    """From the first thing stored until now; or later, where the clock has been set back since."""
    query = (
        "SELECT min(a), max(b) FROM (SELECT min(time_s) AS a, max(time_s) AS b FROM hits UNION ALL "
        "SELECT min(time_s), max(time_s) FROM alerts UNION ALL "
        "SELECT min(start_s), max(end_s) FROM listening)"
    )
    first_s, last_s = database.execute(query).fetchone()
    return now.time_s - 1 if first_s is None else first_s, max(now.time_s, last_s or 0)


def _read_alerts(
    database: sqlite3.Connection, start_s: float, end_s: float
) -> tuple[list[dict[str, Any]], dict[str, int], dict[str | None, str]]:
    """The alerts to list, the count at each level, and each zone's worst level, with that at the start."""
    kept: dict[bool, deque[tuple[int, dict[str, Any]]]] = defaultdict(lambda: deque(maxlen=_MOST_ALERTS))
    raised = dict.fromkeys(_SEVERITY, 0)
    worst: dict[str | None, str] = {}
    query = "SELECT number, time_s, json FROM alerts WHERE time_s <= ? ORDER BY number"
    for number, time_s, text in database.execute(query, (end_s,)):
        alert = json.loads(text)
        level, before = alert["level"], worst.get(alert["zone"], CLEAR)
        if alert["type"] != "system":
            worst[alert["zone"]] = level if time_s < start_s else max(level, before, key=_SEVERITY.index)
        if time_s >= start_s:
            raised[level] += 1
            kept[level == CRITICAL].append((number, alert))
    return [alert for _, alert in sorted([*kept[True], *kept[False]], reverse=True)], raised, worst


def _map(now: Snapshot, counted: Tally, levels: dict[str, str]) -> list[Markup]:
    most = max([1.0, *(count for *_, count in counted.spots)])
    growth = min(4.5, 1 + most / 4)
    spots = [
        Spot(x, y, is_located, 1 + growth * math.sqrt(count / most))
        for x, y, is_located, count in counted.spots
    ]
    counts = {zone: int(totals.hits.sum()) for zone, totals in counted.zones.items() if zone}
    key = f" Larger dots hold more hits, up to {most:,.0f}. Hollow: no zone." * bool(spots)
    return [plate_map(now.drawing, levels, counts, spots), note("Zones show their worst level.", key)]


def _zones(counted: Tally, levels: dict[str, str], unlocated_level: str) -> Markup:
    rows = []
    for zone, level in (*levels.items(), (None, unlocated_level)):
        totals = counted.zones.get(zone) or Totals()
        hits, fit = int(totals.hits.sum()), b_value(totals.by_amplitude)
        figures = (f"{hits:,}", short(totals.energy_eu.sum()), f"{totals.peak_db:.0f}" if hits else "–")
        slope = f"{fit.value:.2f} ± {fit.error:.2f}" if fit else "–"
        rows.append((zone or f"({UNLOCATED})", badge(level), *figures, slope))
    return table(("Zone", "Worst level", "Hits", "Energy (eu)", "Peak (dB)", "b-value"), rows)


def _kinds(now: Snapshot, counted: Tally) -> Markup | None:
    left_out = now.drawing.kinds_left_out
    kinds = [
        f"{count:,} {kind}" + " (left out of the charts)" * (kind in left_out)
        for kind, count in counted.kinds.most_common()
        if kind is not None
    ]
    return note(f"By kind: {'; '.join(kinds)}.") if kinds else None


def _gaps(gaps: list[Gap], deaf_s: float) -> list[Markup]:
    if not gaps:
        return [note("The node listened throughout.")]
    longest = sorted(sorted(gaps, key=lambda gap: gap.start_s - gap.end_s)[:_MOST_GAPS])
    rows = ((moment(start), moment(end), span(end - start), cause) for start, end, cause in longest)
    cut = f" These are the longest {_MOST_GAPS} of {len(gaps):,}." * (len(gaps) > _MOST_GAPS)
    return [table(("From", "To", "Length", "Why"), rows), note(f"{span(deaf_s)} in all.", cut)]


def _alerts(alerts: list[dict[str, Any]], total: int) -> list[Markup]:
    cut = f"Of {total:,}, these are the latest {_MOST_ALERTS:,} critical ones and {_MOST_ALERTS:,} others."
    return [note(cut)] * (len(alerts) < total) + [alert_list(alerts)]
