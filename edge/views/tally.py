"""A period's hits, added up in one pass whose memory does not depend on their number."""

import itertools
import math
import sqlite3
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from edge.node import store
from edge.node.drawing import Drawing

TIME_BINS = 300
AMPLITUDE_BINS = 200  # of 1 dB, from 0 dB
MAP_CELLS = 50  # along the longer side
_CHUNK_ROWS = 20_000  # a long read would keep a running node from emptying its journal
_MAP_SHAPE = (MAP_CELLS + 1, MAP_CELLS + 1, 2)  # columns, rows, and whether a hit has a zone
_NUMBERS = ("time_s", "amplitude_db", "energy_eu", "x_mm", "y_mm")
_ROW = np.dtype([("zone", object), ("kind", object), *((name, float) for name in _NUMBERS)])
# Names come as bytes, since decoding each row's would take longer than all the sums.
_QUERY = (
    f"SELECT CAST(zone AS BLOB), CAST(kind AS BLOB), {', '.join(_NUMBERS)} FROM hits "
    "WHERE number >= ? AND number < ? AND time_s >= ? AND time_s <= ?"
)
_FEWEST_B_HITS, _LEAST_B_RANGE_DB = 50, 10
_COMPLETE_ABOVE_MODE_DB = 2


class BValue(NamedTuple):
    value: float
    error: float  # one standard error
    from_db: int
    hits: int


class Totals:
    """Of one zone, or of the hits with none."""

    def __init__(self) -> None:
        self.hits, self.energy_eu = np.zeros(TIME_BINS, int), np.zeros(TIME_BINS)
        self.by_amplitude = np.zeros(AMPLITUDE_BINS, int)
        self.peak_db = -math.inf

    def add(self, time_bins: np.ndarray, amplitudes_db: np.ndarray, energies_eu: np.ndarray) -> None:
        self.hits += np.bincount(time_bins, minlength=TIME_BINS)
        self.energy_eu += np.bincount(time_bins, energies_eu, TIME_BINS)
        bins = np.clip(amplitudes_db, 0, AMPLITUDE_BINS - 1).astype(int)
        self.by_amplitude += np.bincount(bins, minlength=AMPLITUDE_BINS)
        self.peak_db = max(self.peak_db, float(amplitudes_db.max()))


class Tally:
    def __init__(self, database: sqlite3.Connection, drawing: Drawing, start_s: float, end_s: float) -> None:
        self.zones: dict[str | None, Totals] = defaultdict(Totals)  # noise and maintenance are left out
        self.kinds: Counter[str | None] = Counter()
        self._places = np.zeros((3, math.prod(_MAP_SHAPE)))  # by cell: a count, and the sums of x and y
        self._drawing, self._start_s, self._end_s = drawing, start_s, end_s
        first, last = (store.scalar(database, f"SELECT {end}(number) FROM hits") for end in ("min", "max"))
        for low in range(first, last + 1, _CHUNK_ROWS):
            rows = np.fromiter(database.execute(_QUERY, (low, low + _CHUNK_ROWS, start_s, end_s)), _ROW)
            if len(rows):
                self._add(rows)

    @property
    def spots(self) -> list[tuple[float, float, bool, float]]:
        """For each cell of the map, its hits' mean x and y, whether they have a zone, and their number."""
        cells = zip(itertools.cycle((False, True)), *self._places.tolist())
        return [(x / count, y / count, is_located, count) for is_located, count, x, y in cells if count]

    def _add(self, rows: np.ndarray) -> None:
        (zones, zone_of), (kinds, kind_of) = _numbered(rows["zone"]), _numbered(rows["kind"])
        self.kinds.update(dict(zip(kinds, np.bincount(kind_of).tolist(), strict=True)))
        is_located = np.array([zone is not None for zone in zones])[zone_of]
        is_kept = is_located | np.array([kind not in self._drawing.kinds_left_out for kind in kinds])[kind_of]
        order = np.flatnonzero(is_kept)[np.argsort(zone_of[is_kept], kind="stable")]
        shares = (rows["time_s"][order] - self._start_s) / (self._end_s - self._start_s)
        time_bins = np.minimum(shares * TIME_BINS, TIME_BINS - 1).astype(int)
        amplitudes_db, energies_eu = (
            np.nan_to_num(rows[name][order]) for name in ("amplitude_db", "energy_eu")
        )
        ends = np.searchsorted(zone_of[order], range(len(zones) + 1))
        for zone, own in zip(zones, map(slice, ends, ends[1:]), strict=True):
            if own.stop > own.start:
                self.zones[zone].add(time_bins[own], amplitudes_db[own], energies_eu[own])
        xy_mm = np.stack([rows["x_mm"], rows["y_mm"]])
        is_placed = is_kept & np.isfinite(xy_mm).all(axis=0)
        if self._drawing.corners_mm is not None:
            xy_mm, (low_mm, high_mm) = xy_mm[:, is_placed], np.array(self._drawing.corners_mm)[..., None]
            cells = np.clip((xy_mm - low_mm) / (high_mm - low_mm).max() * MAP_CELLS, 0, MAP_CELLS).astype(int)
            keys = np.ravel_multi_index((*cells, is_located[is_placed]), _MAP_SHAPE)
            self._places += [np.bincount(keys, weights, math.prod(_MAP_SHAPE)) for weights in (None, *xy_mm)]


def _numbered(column: np.ndarray) -> tuple[list[str | None], np.ndarray]:
    """The distinct names, and each row's number among them."""
    numbers: dict[bytes | None, int] = defaultdict(itertools.count().__next__)
    of_rows = np.fromiter(map(numbers.__getitem__, column.tolist()), np.int32, len(column))
    return [None if name is None else name.decode(errors="replace") for name in numbers], of_rows


def b_value(by_amplitude: np.ndarray) -> BValue | None:
    """The slope in log10 N = a - b · dB / 20, by maximum likelihood for binned amplitudes.

    Weak hits are missed, so only those a little above the commonest amplitude count.
    """
    from_db = int(by_amplitude.argmax()) + _COMPLETE_ABOVE_MODE_DB
    tail = by_amplitude[from_db:]
    hits = int(tail.sum())
    if hits < _FEWEST_B_HITS or np.flatnonzero(tail)[-1] < _LEAST_B_RANGE_DB:
        return None
    mean_steps = float(tail @ np.arange(len(tail))) / hits
    value = 20 * math.log10(1 + 1 / mean_steps)
    return BValue(value, value / math.sqrt(hits), from_db, hits)
