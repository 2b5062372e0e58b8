"""The content of the live page."""

import sqlite3
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from edge.node import store
from edge.node.commands import reading
from edge.views.charts import Chart, from_zero, number_ticks, round_up, time_ticks
from edge.views.deafness import Deafness
from edge.views.markup import Markup, alert_list, card, joined, note, table, tag
from edge.views.plate_map import Spot, plate_map
from edge.views.snapshot import Snapshot, take_snapshot
from edge.views.words import moment
from firmware_bridge.stream import hits_from

_RECENT_HITS, _LISTED_HITS = 300, 8
_SLOT_S, _DAY_S = 5, 86_400
_ACTIVITY_CHARTS = (("hits in 5 s", 36, _SLOT_S), ("hits in a minute", 60, 60), ("hits in an hour", 24, 3600))
_SCAN_ROWS = 50_000
_TRACE_COLUMNS = 400


class LivePage:
    """It reads each hit once, so that a page left open costs the node little."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._inode = folder, -1

    def render(self) -> Markup:
        with reading(self._folder) as database:
            if (inode := (self._folder / store.FILE_NAME).stat().st_ino) != self._inode:
                self._inode, self._counted, self._deafness = inode, 0, Deafness()
                self._by_slot: Counter[int] = Counter()
            now = take_snapshot(database, self._folder)
            cursor = database.execute("SELECT * FROM hits ORDER BY number DESC LIMIT ?", (_RECENT_HITS,))
            names = [column[0] for column in cursor.description]
            hits = [dict(zip(names, row, strict=True)) for row in cursor]
            cards = (
                card("Recent hits", _map(now, hits)),
                card("Activity", self._activity(database, now)),
                card("Alerts", alert_list(now.alerts)),
                card("Last waveform", _waveform(database, hits)),
                card("Latest hits", _latest(hits)),
                card("Health", table((), now.facts())),
            )
        level, headline = now.headline
        return joined(
            (
                tag("header", tag("h1", now.drawing.node), note(f"{moment(now.time_s)} UTC")),
                tag("div", headline, (tag("p", text) for text in now.problems), class_=f"banner {level}"),
                tag("div", cards, class_="cards"),
            )
        )

    def _activity(self, database: sqlite3.Connection, now: Snapshot) -> list[Markup]:
        self._count(database, now.time_s - _DAY_S)
        gaps = self._deafness.gaps(database, now, now.time_s - _DAY_S, now.time_s)
        charts = []
        starts_s, weights = _SLOT_S * np.array(list(self._by_slot)), np.array(list(self._by_slot.values()))
        for label, bins, step_s in _ACTIVITY_CHARTS:
            edges_s = (now.time_s // step_s + np.arange(1 - bins, 2)) * step_s
            counts = np.histogram(starts_s, edges_s, weights=weights)[0]
            span_s = (edges_s[0], edges_s[-1])
            chart = Chart(label, span_s, from_zero(counts.max()), 120)
            chart.shade(gap[:2] for gap in gaps if gap.end_s > span_s[0])
            chart.bars(edges_s, counts)
            charts.append(chart.draw(time_ticks(span_s), x_label="UTC"))
        return [*charts, note("Grey: not listening.")]

    def _count(self, database: sqlite3.Connection, since_s: float) -> None:
        """Backwards from the newest hit, to those already counted or too old to show."""
        query = (
            f"SELECT CAST(time_s / {_SLOT_S} AS INTEGER), count(*) FROM hits "
            "WHERE number > ? AND number <= ? AND time_s >= ? GROUP BY 1"
        )
        newest = store.scalar(database, "SELECT max(number) FROM hits")
        fresh: Counter[int] = Counter()
        for top in range(newest, self._counted, -_SCAN_ROWS):
            rows = database.execute(query, (max(top - _SCAN_ROWS, self._counted), top, since_s)).fetchall()
            if not rows:
                break
            fresh.update(dict(rows))
        totals, self._counted = self._by_slot + fresh, newest
        self._by_slot = Counter({slot: n for slot, n in totals.items() if _SLOT_S * slot >= since_s})


def _map(now: Snapshot, hits: list[dict[str, Any]]) -> list[Markup]:
    shown = [hit for hit in hits if hit["kind"] not in now.drawing.kinds_left_out]
    spots = [
        Spot(hit["x_mm"], hit["y_mm"], hit["zone"] is not None, opacity=0.8 - 0.55 * age / len(shown))
        for age, hit in enumerate(shown)
        if hit["x_mm"] is not None
    ]
    counts = Counter(hit["zone"] for hit in shown)
    caption = f"{len(shown)} hits since {moment(shown[-1]['time_s'])}." if shown else "No hits to show."
    key = " Hollow: no zone. Ringed: the newest." * bool(spots) + " ◆ sensor." * bool(now.drawing.site)
    newest = spots[0][:2] if spots else None
    return [plate_map(now.drawing, now.levels, counts, spots, newest), note(caption, key)]


def _waveform(database: sqlite3.Connection, hits: list[dict[str, Any]]) -> list[Markup]:
    found = next(((hit, kept) for hit in hits if (kept := store.read_record(database, hit["number"]))), None)
    if found is None:
        return [note("None is stored.")]
    hit, record = found
    acquisition = record.description.acquisition
    channels = np.nan_to_num(hits_from(record.description, [record.payload]).waveforms[0].astype(float))
    loudest = int(np.abs(channels).max(axis=1).argmax())
    millivolts = channels[loudest] * (1e3 * acquisition.volts_per_count)
    # Each column's extremes, so that thinning hides no peak.
    starts = np.arange(0, len(millivolts), max(1, len(millivolts) // _TRACE_COLUMNS))
    extremes = np.stack([np.minimum.reduceat(millivolts, starts), np.maximum.reduceat(millivolts, starts)])
    times_us = (
        np.append(starts, len(millivolts)) - (acquisition.pretrigger or 0)
    ) / acquisition.sample_rate_hz
    times_us *= 1e6
    peak, span_us = round_up(float(np.abs(millivolts).max()) or 1), (times_us[0], times_us[-1])
    chart = Chart("mV", span_us, (-peak, peak), 220)
    chart.line(times_us[:-1].repeat(2), extremes.T.ravel(), "stroke-width:.7")
    channel = f", channel {loudest + 1}" * (len(channels) > 1)
    caption = f"{moment(hit['time_s'])}{channel}: {hit['amplitude_db']:.0f} dB, {hit['counts']} counts"
    return [chart.draw(number_ticks(span_us, 6), x_label="µs"), note(caption)]


def _latest(hits: list[dict[str, Any]]) -> Markup:
    rows = (
        (
            moment(hit["time_s"], "%H:%M:%S"),
            hit["zone"] or "–",
            "–" if hit["confidence"] is None else f"{hit['confidence']:.2f}",
            hit["kind"] or "–",
            f"{hit['amplitude_db']:.0f}",
        )
        for hit in hits[:_LISTED_HITS]
    )
    return table(("UTC", "Zone", "Conf.", "Kind", "dB"), rows) if hits else note("None yet.")
