"""Points, polygons and line segments in the plane of the plate."""

import numpy as np

Point = tuple[float, float]
Outline = tuple[Point, ...]


def rectangle(left: float, bottom: float, right: float, top: float) -> Outline:
    return ((left, bottom), (right, bottom), (right, top), (left, top))


def circle(centre: Point, diameter: float) -> Outline:
    rim = np.exp(2j * np.pi * np.arange(48) / 48) * diameter / 2
    return tuple((centre[0] + float(point.real), centre[1] + float(point.imag)) for point in rim)


def strip(start: Point, end: Point, width: float) -> Outline:
    first, last = complex(*start), complex(*end)
    across = 0.5j * width * (last - first) / abs(last - first)
    return tuple((z.real, z.imag) for z in (first - across, last - across, last + across, first + across))


def contains(outline: Outline, points: np.ndarray) -> np.ndarray:
    """Which of `points` (… × 2) lie inside, by counting the sides that a ray to the right crosses."""
    x, y = points[..., 0], points[..., 1]
    inside = np.zeros(x.shape, bool)
    for (x0, y0), (x1, y1) in zip(outline, outline[1:] + outline[:1], strict=True):
        if y0 != y1:
            inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
    return inside


def area(outline: Outline) -> float:
    x, y = np.array(outline).T
    return float(abs(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)


def grid_points(size: Point, columns: int, rows: int) -> np.ndarray:
    """The centres of a grid's cells, (rows · columns) × 2, with x running fastest."""
    x, y = np.meshgrid((np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows)
    return np.stack([x.ravel(), y.ravel()], axis=1) * size


def grid_index(size: Point, columns: int, rows: int, points: np.ndarray) -> np.ndarray:
    """The grid's cell at each of `points` (… × 2), or -1 outside. Borders fall as they do in `contains`."""
    column, row = (
        np.searchsorted(np.arange(count + 1) * (size[axis] / count), points[..., axis], "right") - 1
        for axis, count in enumerate((columns, rows))
    )
    inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    return np.where(inside, row * columns + column, -1)


def bilinear(position: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The four lattice points around each position (n × 2, in lattice steps), and their weights.

    The lattice has `counts` columns and rows, and is numbered with x running fastest.
    """
    corner = np.clip(np.floor(position), 0, counts - 2).astype(int)
    x, y = np.clip(position - corner, 0, 1).T
    points = (corner[:, 1] * counts[0] + corner[:, 0])[:, None] + np.array([0, 1, counts[0], counts[0] + 1])
    return points, np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], axis=1)
