"""The one map, for the live page and the report: the plate, its zones and hits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from edge import geometry
from edge.geometry import Outline, Point
from edge.node.drawing import Drawing
from edge.node.rules import CLEAR
from edge.site import MAX_ZONES, Site
from edge.views.markup import Markup, joined, note, tag

_WIDTH, _MOST_HEIGHT, _MARGIN = 360.0, 420.0, 14.0
_LETTER_WIDTH = 7.0
_TILE_HEIGHT = 54.0


class Spot(NamedTuple):
    x_mm: float
    y_mm: float
    is_located: bool
    radius: float = 2.6  # where the map is 360 wide
    opacity: float = 0.7


def plate_map(
    drawing: Drawing,
    levels: Mapping[str, str],
    counts: Mapping[str, int],
    spots: Sequence[Spot],
    newest: Point | None = None,
) -> Markup:
    """A model without a site has no plate to draw, so its zones become tiles."""
    parts = []
    if drawing.corners_mm is not None:
        parts.append(_Plan(*drawing.corners_mm).draw(drawing.site, levels, counts, spots, newest))
    if drawing.site is None and levels:
        parts += [_tiles(levels, counts), note("The model has no site file, so tiles stand for its zones.")]
    return joined(parts or note("The model knows kinds of hit, but no places."))


class _Plan:
    def __init__(self, low_mm: Point, high_mm: Point) -> None:
        self._low_mm, self._high_mm = low_mm, high_mm
        width_mm, height_mm = np.subtract(high_mm, low_mm).tolist()
        self._scale = min((_WIDTH - 2 * _MARGIN) / width_mm, _MOST_HEIGHT / height_mm)
        self._left, self._height = (_WIDTH - width_mm * self._scale) / 2, height_mm * self._scale

    def draw(
        self,
        site: Site | None,
        levels: Mapping[str, str],
        counts: Mapping[str, int],
        spots: Sequence[Spot],
        newest: Point | None,
    ) -> Markup:
        outlines = site.zone_outlines_mm if site else {}
        layers: list[Any] = [self._polygon(geometry.rectangle(*self._low_mm, *self._high_mm), "plate")]
        # Zones with an alert come last, so that their borders lie on top.
        for zone in sorted(outlines, key=lambda zone: levels.get(zone, CLEAR) != CLEAR):
            level = levels.get(zone, CLEAR)
            layers.append(self._polygon(outlines[zone], f"zone {level}", _title(zone, level, counts)))
        if site is not None:
            layers += [self._polygon(fitting.outline_mm, "fitting") for fitting in site.fittings]
            layers += [self._polygon(hole.outline_mm, "hole") for hole in site.holes]
        for spot in sorted(spots, key=lambda spot: spot.is_located):
            style = "hit" if spot.is_located else "unsure"
            layers.append(self._circle(spot[:2], spot.radius, style, opacity=spot.opacity))
        if newest is not None:
            layers.append(self._circle(newest, 7.0, "newest"))
        layers += [self._sensors(site), (self._label(zone, outlines[zone], counts) for zone in outlines)]
        bottom = self._height + 2 * _MARGIN
        for corner, y, anchor in ((self._low_mm, bottom, "start"), (self._high_mm, _MARGIN - 4, "end")):
            text = "x {:.0f}, y {:.0f} mm".format(*corner)
            layers.append(tag("text", text, x=self._place(corner)[0], y=y, text_anchor=anchor))
        return _svg(layers, bottom + 3, "Map of the plate")

    def _place(self, xy_mm: Sequence[float]) -> Point:
        x = self._left + (xy_mm[0] - self._low_mm[0]) * self._scale
        return x, _MARGIN + (self._high_mm[1] - xy_mm[1]) * self._scale

    def _polygon(self, outline: Outline, style: str, *children: Markup) -> Markup:
        points = " ".join("{:.1f},{:.1f}".format(*self._place(corner)) for corner in outline)
        return tag("polygon", children, points=points, class_=style)

    def _circle(self, xy_mm: Sequence[float], radius: float, style: str, **more: float) -> Markup:
        x, y = self._place(xy_mm)
        return tag("circle", cx=x, cy=y, r=radius, class_=style, **more)

    def _sensors(self, site: Site | None) -> Iterator[Markup]:
        for number, sensor in enumerate(site.sensors if site else (), 1):
            x, y = self._place(sensor.position_mm)
            diamond = f"M{x:.1f} {y - 7:.1f}l7 7-7 7-7-7z"
            yield tag("path", tag("title", f"sensor {number}"), d=diamond, class_="sensor")

    def _label(self, zone: str, outline: Outline, counts: Mapping[str, int]) -> Markup:
        corner_mm, room_mm = _label_place(outline)
        (x, y), room = self._place(corner_mm), room_mm * self._scale
        text = _fitted(zone, counts.get(zone, 0), room)
        return tag("text", text, x=x + 1, y=y + 10, class_="name")


@lru_cache(maxsize=MAX_ZONES)
def _label_place(outline: Outline) -> tuple[list[float], float]:
    """A zone's upper left, which for a slanted zone is not that of the box around it; and the room there."""
    low, size = np.min(outline, axis=0), np.ptp(outline, axis=0)
    points = low + geometry.grid_points(tuple(size), 40, 40)
    inside = points[geometry.contains(outline, points)]
    corner = inside[(inside[:, 1] - inside[:, 0]).argmax()] if len(inside) else low + size / 2
    return corner.tolist(), float(low[0] + size[0] - corner[0])


def _tiles(levels: Mapping[str, str], counts: Mapping[str, int]) -> Markup:
    columns = min(math.ceil(math.sqrt(len(levels))), 6)
    width, most, tiles = _WIDTH / columns, max([1, *(counts.get(zone, 0) for zone in levels)]), []
    for number, (zone, level) in enumerate(levels.items()):
        x, y, count = number % columns * width + 2, number // columns * _TILE_HEIGHT + 2, counts.get(zone, 0)
        box = {"x": x, "y": y, "width": width - 4, "height": _TILE_HEIGHT - 4}
        tiles += [
            tag("rect", **box, class_="plate"),
            tag("rect", _title(zone, level, counts), **box, class_=f"zone {level}"),
            tag("text", _fitted(zone, 0, width - 12), x=x + 5, y=y + 15, class_="name"),
            tag("text", f"{count:,}", x=x + 5, y=y + 31),
            tag("rect", x=x + 5, y=y + 38, width=(width - 14) * count / most, height=6, class_="bar"),
        ]
    return _svg(tiles, math.ceil(len(levels) / columns) * _TILE_HEIGHT, "Hits by zone")


def _title(zone: str, level: str, counts: Mapping[str, int]) -> Markup:
    return tag("title", f"{zone}: {level}, {counts.get(zone, 0):,} hits")


def _fitted(zone: str, count: int, room: float) -> str:
    letters = max(3, int(room / _LETTER_WIDTH))
    if count and len(with_count := f"{zone} ({count:,})") <= letters:
        return with_count
    return zone if len(zone) <= letters else zone[: letters - 1] + "…"


def _svg(layers: Any, height: float, label: str) -> Markup:
    return tag("svg", layers, viewBox=f"0 0 {_WIDTH:g} {height:.0f}", role="img", aria_label=label)
