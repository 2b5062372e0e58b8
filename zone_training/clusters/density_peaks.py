"""Clustering by density peaks (CFSFDP; Rodriguez and Laio, Science, 2014).

As published, each point has a density and a distance to the nearest denser point, and joins that point's
cluster unless it is a centre. Two things differ. Densities come from nearest neighbours, so nothing takes
points × points of memory. And centres are ranked by the depth of the valley that parts them from denser
ground, not by the distance: along a ring or an arc, chance peaks lie far apart, but no valley parts them.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

_NEIGHBOURS = (5, 40)  # fewest and most; a cluster needs about that many points to be seen
_BLOCK_POINTS = 4096


@dataclass(frozen=True, eq=False)
class Peaks:
    log_density: np.ndarray
    denser: np.ndarray  # the point whose cluster each one joins; the densest has itself
    distance: np.ndarray  # to the nearest denser point
    centres: np.ndarray  # every local peak, the most distinct first
    suggested: int  # how many of them stand out from chance

    def clusters(self, count: int) -> np.ndarray:
        """Each point's cluster, from 0. There are no more clusters than local peaks."""
        return _follow(self.denser, self.centres[:count])


def find_peaks(points: np.ndarray) -> Peaks:
    count = min(int(np.clip(round(0.8 * math.sqrt(len(points))), *_NEIGHBOURS)), len(points) - 1)
    # Replayed or duplicated hits coincide, which would make densities infinite.
    points = points + np.random.default_rng(0).normal(0, 1e-6 * (points.std() or 1), points.shape)
    tree = KDTree(points)
    log_density, close = _log_density(tree, count)
    close = close[:, : max(6, count // 2)].copy()  # further neighbours would reach across narrow gaps
    rank = np.argsort(np.argsort(-log_density, kind="stable"))  # 0 is the densest
    is_denser = rank[close] < rank[:, None]
    rows = np.arange(len(points))
    denser = np.where(is_denser.any(axis=1), close[rows, is_denser.argmax(axis=1)], rows)
    tops = np.flatnonzero(denser == rows)
    depths, sizes, joins = _valleys(_follow(denser, tops), tops, close, log_density, rank)
    denser[tops] = [_nearest_denser(tree, rank, top) for top in tops.tolist()]
    distance = np.linalg.norm(points - points[denser], axis=1)
    distance[rank.argmin()] = np.linalg.norm(points - points[rank.argmin()], axis=1).max()
    # Over its pass, which on a curved cluster is not the way to the nearest denser point.
    denser[tops[joins >= 0]] = tops[joins[joins >= 0]]
    # Many points show up ripples that are real, but too slight to be worth a name.
    least_depth = max(_chance_depth(len(points), count), 0.1 * math.log(len(points)))
    is_distinct = ((depths > least_depth) & (sizes > count)) | (rank[tops] == 0)
    order = np.lexsort((rank[tops], -depths, ~is_distinct))
    return Peaks(log_density, denser, distance, tops[order], int(is_distinct.sum()))


def _follow(denser: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each point, the number of the centre that it leads to."""
    leads_to = denser.copy()
    leads_to[centres] = centres
    while (leads_to[leads_to] != leads_to).any():
        leads_to = leads_to[leads_to]
    numbers = np.zeros(len(leads_to), int)
    numbers[centres] = np.arange(len(centres))
    return numbers[leads_to]


def _log_density(tree: KDTree, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbours per volume, in as many dimensions as the points fill, averaged; and those neighbours."""
    neighbours = np.empty((tree.n, count), np.int32)
    log_radius, log_typical, sums = np.empty((3, tree.n))
    # In the tree's order, each search finds the points of the one before still in the CPU's cache.
    blocks = np.array_split(tree.indices, 1 + tree.n // _BLOCK_POINTS)
    for rows in blocks:
        distances, neighbours[rows] = (part[:, 1:] for part in tree.query(tree.data[rows], count + 1))
        log_radius[rows], log_typical[rows] = np.log(distances[:, -1]), np.log(distances[:, :-1]).mean(axis=1)
    log_density = -np.clip(1 / np.median(log_radius - log_typical), 1, tree.m) * log_radius
    for rows in blocks:
        sums[rows] = log_density[rows] + log_density[neighbours[rows]].sum(axis=1)
    # A stray point between two clusters must not borrow their density, or it would bridge them.
    return np.minimum(sums / (1 + count), log_density + 1 / math.sqrt(count)), neighbours


def _nearest_denser(tree: KDTree, rank: np.ndarray, row: int) -> int:
    """The densest point has itself. Most have one close by, so the search starts small."""
    count = 8
    while rank[row] > count:
        count *= 8
        near = tree.query(tree.data[row], min(count, tree.n))[1]
        if len(denser := near[rank[near] < rank[row]]):
            return int(denser[0])
    denser = np.flatnonzero(rank < rank[row])
    return (
        int(denser[np.linalg.norm(tree.data[denser] - tree.data[row], axis=1).argmin()]) if rank[row] else row
    )


def _chance_depth(points: int, neighbours: int) -> float:
    """The deepest valley to expect on level ground: a log density errs by about 1 / sqrt(neighbours)."""
    return math.sqrt(2 * math.log(points / neighbours + 2)) * 1.1 / math.sqrt(neighbours)


def _valleys(
    basin: np.ndarray, tops: np.ndarray, neighbours: np.ndarray, log_density: np.ndarray, rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge basins over their passes, highest first.

    For each top: how far below it lies the pass to a higher top, how many points it had gathered by then,
    and the basin beyond that pass (-1 for an island, whose valley is bottomless).
    """
    inner, column = np.nonzero(basin[neighbours] != basin[:, None])
    outer = neighbours[inner, column]
    heights = np.minimum(log_density[inner], log_density[outer])
    order = np.argsort(-heights, kind="stable")
    highest = order[
        np.sort(np.unique((basin[inner] * len(tops) + basin[outer])[order], return_index=True)[1])
    ]
    depths, sizes, joins = np.full(len(tops), np.inf), np.bincount(basin), np.full(len(tops), -1)
    owner = np.arange(len(tops))
    for edge in highest:
        high, low = sorted(
            (owner[basin[inner[edge]]], owner[basin[outer[edge]]]), key=lambda top: rank[tops[top]]
        )
        if high != low:
            depths[low] = log_density[tops[low]] - heights[edge]
            joins[low] = basin[inner[edge]] if owner[basin[inner[edge]]] == high else basin[outer[edge]]
            sizes[high] += sizes[low]
            owner[owner == low] = high
    return depths, sizes, joins
