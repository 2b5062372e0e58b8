"""k-means, and its number of clusters by the silhouette."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

_MOST_TRIED = 10
_SAMPLE_POINTS = 3000
_LEAST_SILHOUETTE = 0.25  # below it, the points are one cloud


def k_means(points: np.ndarray, count: int, seed: int) -> np.ndarray:
    count = min(count, len(np.unique(points, axis=0)))
    return KMeans(count, n_init=4, random_state=seed).fit_predict(points)


def silhouettes(points: np.ndarray, seed: int) -> dict[int, float]:
    """By number of clusters, on a sample."""
    sample = points[np.random.default_rng(seed).permutation(len(points))[:_SAMPLE_POINTS]]
    counts = range(2, min(_MOST_TRIED, len(np.unique(sample, axis=0)), len(sample) // 2) + 1)
    return {count: float(silhouette_score(sample, k_means(sample, count, seed))) for count in counts}


def suggested_count(scores: dict[int, float]) -> int:
    return max(scores, key=scores.__getitem__) if max(scores.values(), default=0) >= _LEAST_SILHOUETTE else 1
