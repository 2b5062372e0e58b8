"""The plate, its zones and located hits, drawn in characters."""

from collections.abc import Collection

import numpy as np

from edge import geometry
from edge.site import Site

LEGEND = "S sensor    . one hit    o two to four    # five or more    ! zone with an alert"
_COLUMNS = 60
_CHARACTER_ASPECT = 2.2  # height over width


def draw_map(site: Site, hits_mm: np.ndarray, alerted: Collection[str]) -> list[str]:
    """Lines of text, with y upwards as on the drawing. `hits_mm` is hits × 2."""
    size_mm = np.array(site.plate.size_mm)
    rows = int(np.clip(round(_COLUMNS * size_mm[1] / size_mm[0] / _CHARACTER_ASPECT), 9, 24))
    zones = site.zone_index(geometry.grid_points(site.plate.size_mm, _COLUMNS, rows)).reshape(rows, _COLUMNS)
    ends_right, ends_above = np.diff(zones, axis=1, append=-2) != 0, np.diff(zones, axis=0, append=-2) != 0
    canvas = np.select([ends_right & ends_above, ends_right, ends_above], ["+", "|", "-"], " ")

    def cells(xy_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        column, row = np.clip(xy_mm / size_mm * (_COLUMNS, rows), 0, (_COLUMNS - 1, rows - 1)).astype(int).T
        return row, column

    counts = np.zeros(zones.shape, int)
    np.add.at(counts, cells(hits_mm.reshape(-1, 2)), 1)
    canvas = np.select([counts >= 5, counts >= 2, counts == 1], ["#", "o", "."], canvas)
    for number, name in enumerate(site.zone_outlines_mm):
        inside = np.argwhere((zones == number) & ~ends_above & ~ends_right)
        if len(inside):
            row, column = min(inside.tolist(), key=lambda cell: (-cell[0], cell[1]))
            label = f"[{name}{'!' * (name in alerted)}]"[: _COLUMNS - column]
            canvas[row, column : column + len(label)] = list(label)
    canvas[cells(np.array([sensor.position_mm for sensor in site.sensors]))] = "S"
    lines = [("+" if line[-1] == "+" else "|") + "".join(line) for line in canvas[::-1]]
    return [*lines, "+" + "".join(np.where(ends_right[0], "+", "-"))]
