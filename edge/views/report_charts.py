"""The report's charts: hits and energy over time, and amplitudes."""

import math
from collections.abc import Sequence

import numpy as np

from edge.views import tally
from edge.views.charts import COLOURS, GREY, Chart, Span, from_zero, number_ticks, time_ticks
from edge.views.deafness import Gap
from edge.views.markup import Markup, note, tag
from edge.views.snapshot import UNLOCATED
from edge.views.tally import Tally, b_value
from edge.views.words import short


def cumulative(counted: Tally, period_s: Span, gaps: Sequence[Gap]) -> list[Markup]:
    """The zones with most hits and those with most energy get lines of their own."""
    zones = {zone: totals for zone, totals in counted.zones.items() if zone is not None}
    rankings = (
        sorted(zones, key=lambda zone: -zones[zone].hits.sum()),
        sorted(zones, key=lambda zone: -zones[zone].energy_eu.sum()),
    )
    named = list(dict.fromkeys(zone for pair in zip(*rankings, strict=True) for zone in pair))[: len(COLOURS)]
    lines = [(zone, colour, "", [zones[zone]]) for zone, colour in zip(named, COLOURS, strict=False)]
    if others := [totals for zone, totals in zones.items() if zone not in named]:
        lines.append((f"{len(others)} more, together" if others[1:] else "1 more", GREY, "", others))
    if None in counted.zones:
        lines.append((f"({UNLOCATED})", GREY, ";stroke-dasharray:3 3", [counted.zones[None]]))
    charts, edges_s = [], np.linspace(*period_s, tally.TIME_BINS + 1)
    for label, field in (("hits", "hits"), ("energy in eu", "energy_eu")):
        curves = [
            np.append(0, np.sum([getattr(part, field) for part in line[3]], axis=0).cumsum())
            for line in lines
        ]
        chart = Chart(label, period_s, from_zero(max((curve[-1] for curve in curves), default=0)))
        chart.shade(gap[:2] for gap in gaps)
        for curve, (_, colour, dashes, _) in zip(curves, lines, strict=True):
            chart.line(edges_s, curve, f"stroke:{colour}{dashes}")
        charts.append(chart.draw(time_ticks(period_s), x_label="UTC"))
    keys = (
        (tag("span", tag("b", "┅ " if dashes else "━ ", style=f"color:{colour}"), name, class_="key"), " ")
        for name, colour, dashes, _ in lines
    )
    return [*charts, note(keys, "Grey ground: not listening.")]


def amplitudes(counted: Tally) -> list[Markup]:
    if not counted.zones:
        return [note("No hits.")]
    counts = np.sum([totals.by_amplitude for totals in counted.zones.values()], axis=0)
    low, high = np.flatnonzero(counts)[[0, -1]].tolist()
    edges_db, shown = np.arange(low, high + 2), counts[low : high + 1]
    span_db, decades = (low - 2.0, high + 3.0), math.ceil(math.log10(counts.sum() + 1))
    chart = Chart("hits", span_db, (-0.3, decades), 290)
    chart.bars(edges_db, np.log10(np.maximum(shown, 0.1)), floor=-0.3)
    chart.line(edges_db[:-1], np.log10(shown[::-1].cumsum()[::-1]), "stroke:var(--ink)")
    finding = "No b-value: that takes 50 hits, over 10 dB, above the commonest amplitude."
    if fit := b_value(counts):
        start = math.log10(fit.hits)
        end_db = min(high + 1, fit.from_db + 20 * start / fit.value)
        ends = [start, start - fit.value * (end_db - fit.from_db) / 20]
        chart.line([fit.from_db, end_db], ends, f"stroke:{COLOURS[1]};stroke-dasharray:5 3;stroke-width:2")
        finding = (
            f"b-value {fit.value:.2f} ± {fit.error:.2f}, from {fit.hits:,} hits of {fit.from_db} dB or more"
        )
    y_ticks = [(float(decade), short(10**decade)) for decade in range(decades + 1)]
    return [
        chart.draw(number_ticks(span_db, 7), y_ticks, "amplitude in dB"),
        tag("p", finding),
        note("Bars: hits in each dB. Line: hits that loud or louder.", " Dashed: the fit." * bool(fit)),
    ]
