"""Labels that the waveforms contradict."""

import numpy as np

from firmware_bridge.hits import Hits
from zone_training.hit_tool import measures

_MOST_REFERENCES = 3000
_DIMENSIONS = 48
_LEAST_AGREEMENT = 0.75  # below it, unlike neighbours are the rule and prove nothing
_FURTHER = 1.2  # how much further the nearest hit of its own label must be
_BLOCK_HITS = 100  # their distances to the references fit in the CPU's cache


def likelier_labels(hits: Hits, labels: np.ndarray) -> dict[int, str] | None:
    """By row, the label that a hit's two nearest neighbours share. None if neighbours seldom agree here."""
    rows = np.flatnonzero(labels != "")
    names, classes = np.unique(labels[rows], return_inverse=True)
    if len(rows) < 4:
        return None
    picked = np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_REFERENCES])
    points = _points(hits, rows, picked)
    references, sizes = points[picked], (points[picked] ** 2).sum(axis=1)
    likelier, agreeing = {}, 0
    for start in range(0, len(rows), _BLOCK_HITS):
        at = np.arange(start, min(start + _BLOCK_HITS, len(rows)))
        squares = (points[at] ** 2).sum(axis=1)[:, None] + sizes - 2 * points[at] @ references.T
        squares[at[:, None] == picked] = np.inf
        own = np.where(classes[at, None] == classes[picked], squares, np.inf).min(axis=1)
        nearest = squares.argmin(axis=1)
        squares[np.arange(len(at)), nearest] = np.inf
        first, second = classes[picked[nearest]], classes[picked[squares.argmin(axis=1)]]
        agreeing += int((first == classes[at]).sum())
        is_apart = np.isfinite(own) & (own > _FURTHER**2 * squares.min(axis=1))
        for row in np.flatnonzero((first == second) & (first != classes[at]) & is_apart):
            likelier[int(rows[at[row]])] = str(names[first[row]])
    return likelier if agreeing >= _LEAST_AGREEMENT * len(rows) else None


def _points(hits: Hits, rows: np.ndarray, picked: np.ndarray) -> np.ndarray:
    """Log spectrograms of every channel, on their leading principal axes."""
    band = measures.signal_band(hits)

    def described(wanted: np.ndarray) -> np.ndarray:
        parts = (batch.waveforms for batch in measures.batches(hits, wanted))
        return np.concatenate(
            [np.log(measures.coarse_spectrograms(part, band)).reshape(len(part), -1) for part in parts]
        )

    sample = described(rows[picked[:: -(-len(picked) // 500)]])
    centre = sample.mean(axis=0)
    axes = np.linalg.svd(sample - centre, full_matrices=False)[2][:_DIMENSIONS].T
    blocks = range(0, len(rows), _BLOCK_HITS)
    return np.concatenate(
        [(described(rows[start : start + _BLOCK_HITS]) - centre) @ axes for start in blocks]
    )
