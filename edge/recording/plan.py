"""Where to break leads."""

import math
from typing import NamedTuple

import numpy as np

from edge import geometry
from edge.geometry import Outline, Point
from edge.schema import require
from edge.site import Site

CALIBRATION_POINTS = 9
_CHECK_ZONES, _FEWEST_CHECKS = 12, 6
_CLEARANCE_MM = 3.0  # a pencil's tip needs room beside an edge, a fitting or a sensor
_CANDIDATES = 40  # a side of the grid that points are chosen from
_SPREADING_STEPS = 20


class Target(NamedTuple):
    zone: str
    xy_mm: Point | None = None

    def __str__(self) -> str:
        place = "at x {:g}, y {:g} mm".format(*self.xy_mm) if self.xy_mm else "where it was calibrated"
        return f"zone {self.zone}, {place}"


def calibration_plan(site: Site, points: int = CALIBRATION_POINTS) -> list[Target]:
    """The same for the same site, which is what lets a recording resume."""
    return [
        Target(zone, (x, y))
        for zone, outline in site.zone_outlines_mm.items()
        for x, y in _zone_points(site, zone, outline, points).tolist()
    ]


def check_plan(zones: tuple[str, ...], site: Site | None, points: int | None) -> list[Target]:
    """A few of the calibration's points, which are marked on the plate already: those amid their zones."""
    if points is None:
        picks = np.linspace(0, len(zones) - 1, min(len(zones), _CHECK_ZONES)).round().astype(int)
        zones = tuple(zones[pick] for pick in picks)
        points = math.ceil(_FEWEST_CHECKS / len(zones))
    if site is None:
        return [Target(zone) for zone in zones for _ in range(points)]
    plan = []
    for zone in zones:
        marked = _zone_points(site, zone, site.zone_outlines_mm[zone], CALIBRATION_POINTS)
        central = marked[np.linalg.norm(marked - marked.mean(axis=0), axis=1).argsort(kind="stable")]
        plan += [Target(zone, (x, y)) for x, y in np.resize(central, (points, 2)).tolist()]
    return plan


def _zone_points(site: Site, zone: str, outline: Outline, count: int) -> np.ndarray:
    """A square grid, which is easy to mark out, with a blocked point moved aside; or else an even spread."""
    low, size = np.min(outline, axis=0), np.ptp(outline, axis=0)
    decimals = 0 if size.min() >= 15 else 1

    def grid(columns: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        points = (low + geometry.grid_points(tuple(size), columns, rows)).round(decimals)
        return points, geometry.contains(outline, points) & _has_room(site, points)

    points, is_free = grid(math.isqrt(count), math.isqrt(count))
    suits = len(points) == count and size.max() <= 2.5 * size.min() and is_free.mean() >= 0.75
    if not (suits and is_free.all()):
        aspect = math.sqrt(size[0] / size[1])
        fine, is_candidate = grid(math.ceil(_CANDIDATES * aspect), math.ceil(_CANDIDATES / aspect))
        candidates = fine[is_candidate]
        require(len(candidates), f"zone '{zone}' leaves no room for a pencil; redraw it in the site file")
        points = points if suits else _spread(candidates, count)
        nearest = candidates[_distances(candidates, points).argmin(axis=0)]
        points = np.where(is_free[:, None], points, nearest) if suits else nearest[np.lexsort(nearest.T)]
    return np.array(list(dict.fromkeys(map(tuple, points))))


def _has_room(site: Site, points: np.ndarray) -> np.ndarray:
    around = points[:, None] + np.array([(0, 0), *geometry.circle((0, 0), 2 * _CLEARANCE_MM)[::6]])
    is_free = site.on_plate(around)
    for fitting in site.fittings:
        is_free &= ~geometry.contains(fitting.outline_mm, around)
    for sensor in site.sensors:  # its housing is wider than its face
        is_free &= np.linalg.norm(around - sensor.position_mm, axis=-1) > sensor.diameter_mm
    return np.asarray(is_free.all(axis=1))


def _spread(candidates: np.ndarray, count: int) -> np.ndarray:
    """Lloyd's method, from the points farthest apart."""
    points = candidates[:1]
    while len(points) < min(count, len(candidates)):
        points = np.vstack([points, candidates[_distances(candidates, points).min(axis=1).argmax()]])
    for _ in range(_SPREADING_STEPS):
        owner = _distances(candidates, points).argmin(axis=1)
        points = np.array([candidates[owner == number].mean(axis=0) for number in np.unique(owner)])
    return points


def _distances(candidates: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.norm(candidates[:, None] - points, axis=-1))
