"""A period's hits, added up in one pass whose memory does not depend on their number."""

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
        self.cells: dict[tuple[int, int, int], np.ndarray] = defaultdict(lambda: np.zeros(3))
        self._drawing, self._start_s, self._end_s = drawing, start_s, end_s
        query = (
            "SELECT zone, kind, time_s, amplitude_db, energy_eu, x_mm, y_mm FROM hits "
            "WHERE number >= ? AND number < ? AND time_s >= ? AND time_s <= ?"
        )
        first, last = (store.scalar(database, f"SELECT {end}(number) FROM hits") for end in ("min", "max"))
        for low in range(first, last + 1, _CHUNK_ROWS):
            rows = database.execute(query, (low, low + _CHUNK_ROWS, start_s, end_s)).fetchall()
            self.kinds.update(row[1] for row in rows)
            left_out = drawing.kinds_left_out
            if rows := [row for row in rows if row[0] is not None or row[1] not in left_out]:
                zones, _, *numbers = zip(*rows, strict=True)
                self._add(zones, *np.array(numbers, float))

    def _add(self, zones: tuple[str | None, ...], times_s: np.ndarray, *columns: np.ndarray) -> None:
        amplitudes_db, energies_eu = np.nan_to_num(columns[:2])
        shares = (times_s - self._start_s) / (self._end_s - self._start_s)
        time_bins = np.minimum(shares * TIME_BINS, TIME_BINS - 1).astype(int)
        numbers = {zone: number for number, zone in enumerate(set(zones))}
        zone_numbers = np.array([numbers[zone] for zone in zones])
        for zone, number in numbers.items():
            own = zone_numbers == number
            self.zones[zone].add(time_bins[own], amplitudes_db[own], energies_eu[own])
        xy_mm = np.stack(columns[2:], axis=1)
        placed = np.isfinite(xy_mm).all(axis=1)
        if self._drawing.corners_mm is not None and placed.any():
            self._add_places(xy_mm[placed], zone_numbers[placed] != numbers.get(None, -1))

    def _add_places(self, xy_mm: np.ndarray, is_located: np.ndarray) -> None:
        """Each cell of the map gathers a count and the sums of x and y, for located hits and for others."""
        low_mm, high_mm = np.array(self._drawing.corners_mm)
        cells = np.clip((xy_mm - low_mm) / (high_mm - low_mm).max() * MAP_CELLS, 0, MAP_CELLS).astype(int)
        shape = (MAP_CELLS + 1, MAP_CELLS + 1, 2)
        keys, owners = np.unique(np.ravel_multi_index((*cells.T, is_located), shape), return_inverse=True)
        sums = np.stack([np.bincount(owners, weights) for weights in (None, *xy_mm.T)], axis=1)
        for (column, row, kind), added in zip(
            np.transpose(np.unravel_index(keys, shape)).tolist(), sums, strict=True
        ):
            self.cells[column, row, kind] += added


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
