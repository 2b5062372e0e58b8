"""The map that a network predicts: a lattice over the plate, with a cell for each point and zone it touches.

A source's target is spread over the four points around it, but only within its own zone. So the sum over a
zone's cells is that zone's probability, sharp up to its border, and their weighted mean is the position.
"""

import math

import numpy as np

from edge import geometry
from edge.model_card import Readout
from edge.site import Site

_LATTICE_SQUARES = 225


class Cells:
    def __init__(self, site: Site) -> None:
        self._site = site
        size_mm = np.array(site.plate.size_mm)
        zones = np.array(site.zones.grid or (1, 1))  # a grid's borders fall on the lattice
        squares = zones * np.maximum(
            np.rint(size_mm / math.sqrt(size_mm.prod() / _LATTICE_SQUARES) / zones), 1
        )
        self._counts, self._pitch_mm = squares.astype(int) + 1, size_mm / squares
        probes = geometry.grid_points(site.plate.size_mm, *(8 * squares.astype(int)))
        probes = np.vstack([probes, site.zone_middles_mm])
        points, _ = geometry.bilinear(probes / self._pitch_mm, self._counts)
        used = np.zeros((len(site.zone_outlines_mm) + 1, self._counts.prod()), bool)  # the last row: no zone
        used[site.zone_index(probes)[:, None], points] = True
        self._zone, self._point = np.nonzero(used)
        self.count = len(self._zone)
        # A sliver that the probes missed falls back on another cell at the same point.
        number = np.cumsum(used).reshape(used.shape) - 1
        self._number = np.where(used, number, np.where(used, number, 0).max(axis=0))

    def readout(self) -> Readout:
        row, column = np.divmod(self._point, self._counts[0])
        xy_mm = np.round(np.stack([column, row], axis=1) * self._pitch_mm, 2)
        zones = np.where(self._zone == len(self._site.zone_outlines_mm), -1, self._zone)
        return Readout(
            cell_zones=tuple(zones.tolist()),
            cell_xy_mm=tuple(map(tuple, xy_mm.tolist())),
            cell_pitch_mm=float(self._pitch_mm.max()),
            has_unknown=True,
        )

    def targets(self, xy_mm: np.ndarray) -> np.ndarray:
        """hits × (cells + 1). A position of NaN is an unknown hit."""
        known = np.isfinite(xy_mm).all(axis=1)
        points, weights = geometry.bilinear(xy_mm[known] / self._pitch_mm, self._counts)
        cells = self._number[self._site.zone_index(xy_mm[known])[:, None], points]
        targets = np.zeros((len(xy_mm), self.count + 1), np.float32)
        targets[np.flatnonzero(known)[:, None], cells] = weights
        targets[~known, -1] = 1
        return targets
