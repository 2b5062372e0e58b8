"""Small SVG charts, which need no library and no script."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from edge.views.markup import Markup, tag
from edge.views.words import moment, short

Span = tuple[float, float]
Ticks = list[tuple[float, str]]

COLOURS = ("#1f77d0", "#e0701a", "#2a9d5c", "#d6336c", "#8a5cd6", "#12a0ad", "#a8860b", "#9c6644")
GREY = "#868e96"
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 360, 46, 10, 18, 20
_TIME_STEPS_S = (1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400)


class Chart:
    def __init__(self, label: str, x_span: Span, y_span: Span, height: int = 170) -> None:
        self._label, self._x_span, self._y_span, self._height = label, x_span, y_span, height
        self._marks: list[Markup] = []

    def shade(self, spans: Iterable[Span]) -> None:
        """Even the briefest span stays visible."""
        edges = {(round(self._x(start)), round(self._x(end))) for start, end in spans}
        height = self._height - _TOP - _BOTTOM
        boxes = (f"M{left} {_TOP}v{height}H{max(right, left + 1)}V{_TOP}z" for left, right in sorted(edges))
        self._marks.append(tag("path", d="".join(boxes), class_="deaf"))

    def bars(self, edges: np.ndarray, values: np.ndarray, floor: float = 0.0) -> None:
        base = self._y(floor)
        for start, end, value in zip(edges.tolist(), edges[1:].tolist(), values.tolist(), strict=False):
            if value > floor:
                left, height = self._x(start), max(base - self._y(value), 1.0)
                width = 0.85 * (self._x(end) - left)
                self._marks.append(
                    tag("rect", x=left, y=base - height, width=width, height=height, class_="bar")
                )

    def line(self, x: Sequence[float] | np.ndarray, y: Sequence[float] | np.ndarray, style: str = "") -> None:
        points = " ".join(f"{self._x(a):.1f},{self._y(b):.1f}" for a, b in zip(x, y, strict=True))
        self._marks.append(tag("polyline", points=points, class_="trace", style=style))

    def draw(self, x_ticks: Ticks, y_ticks: Ticks | None = None, x_label: str = "") -> Markup:
        axes: list[Any] = [tag("text", self._label, x=0, y=10)]
        for value, text in y_ticks or number_ticks(self._y_span):
            y = self._y(value)
            axes.append(tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y, y2=y, class_="rule"))
            axes.append(tag("text", text, x=_LEFT - 4, y=y + 4, text_anchor="end"))
        bottom = self._height - _BOTTOM
        for value, text in x_ticks:
            x = self._x(value)
            anchor = "end" if x + 3.3 * len(text) > _WIDTH else "middle"
            axes.append(tag("line", x1=x, x2=x, y1=bottom, y2=bottom + 4, class_="rule"))
            axes.append(
                tag("text", text, x=_WIDTH if anchor == "end" else x, y=bottom + 15, text_anchor=anchor)
            )
        axes.append(tag("text", x_label, x=_WIDTH - _RIGHT, y=10, text_anchor="end"))
        box = f"0 0 {_WIDTH} {self._height}"
        return tag("svg", axes, self._marks, viewBox=box, role="img", aria_label=self._label)

    def _x(self, value: float) -> float:
        return _LEFT + _share(value, self._x_span) * (_WIDTH - _LEFT - _RIGHT)

    def _y(self, value: float) -> float:
        return self._height - _BOTTOM - _share(value, self._y_span) * (self._height - _TOP - _BOTTOM)


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(max(value, 1e-30)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)


def from_zero(highest: float) -> Span:
    step = round_up(max(highest, 4) / 4)
    return 0.0, step * math.ceil(max(highest, 4) / step)


def number_ticks(span: Span, most: int = 4) -> Ticks:
    return [(value, short(value)) for value in _multiples(span, round_up((span[1] - span[0]) / most))]


def time_ticks(span: Span) -> Ticks:
    least_s = (span[1] - span[0]) / 4.5
    step_s = next((step for step in _TIME_STEPS_S if step >= least_s), math.ceil(least_s / 86_400) * 86_400)
    forms = ((60, "%H:%M:%S"), (43_200, "%H:%M"), (86_400, "%d %b %Hh"), (60 * 86_400, "%d %b"))
    form = next((form for below_s, form in forms if step_s < below_s), "%b %Y")
    return [(value, moment(value, form)) for value in _multiples(span, step_s)]


def _multiples(span: Span, step: float) -> list[float]:
    return [n * step for n in range(math.ceil(span[0] / step - 1e-9), math.floor(span[1] / step + 1e-9) + 1)]


def _share(value: float, span: Span) -> float:
    return min(max((float(value) - span[0]) / (span[1] - span[0]), 0.0), 1.0)
