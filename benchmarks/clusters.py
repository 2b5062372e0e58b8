"""How well clusters follow the true kinds of a simulated plate's field hits, with no labels and with a few.

python -m benchmarks.clusters DATA, where DATA/simulated holds plain-plate and riveted-plate.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from aezone import Hits, load_hits
from zone_training.clusters import k_means, space
from zone_training.clusters.density_peaks import find_peaks

FILES = ("field-lead-break", "field-impact", "field-crack", "field-noise")
ONE_LABEL_IN = 20


def cells(kinds: np.ndarray, clusters: np.ndarray) -> str:
    """The number of clusters, the share of hits of their cluster's commonest kind, and the Rand index."""
    purity = contingency_matrix(kinds, clusters).max(axis=0).sum() / len(kinds)
    return f"{clusters.max() + 1} | {purity:.0%} | {adjusted_rand_score(kinds, clusters):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    simulated = parser.parse_args().data / "simulated"
    print("| Plate | Labels | Method | Clusters | Purity | Adjusted Rand index |\n" + "|---" * 6 + "|")
    for plate in ("plain-plate", "riveted-plate"):
        files = [load_hits(simulated / plate / f"{name}.npz") for name in FILES]
        kinds = np.concatenate([hits.kind for hits in files])
        pooled = Hits(np.concatenate([hits.waveforms for hits in files]), files[0].acquisition)
        descriptions, some = space.describe(pooled), np.where(np.arange(len(kinds)) % ONE_LABEL_IN, "", kinds)
        for title, known in (("none", None), (f"1 in {ONE_LABEL_IN}", some)):
            points = space.reduce(descriptions, known)
            peaks = find_peaks(points)
            count = k_means.suggested_count(k_means.silhouettes(points, 0))
            by_peaks = peaks.clusters(peaks.suggested)
            print(f"| {plate} | {title} | density-peaks | {cells(kinds, by_peaks)} |")
            print(f"| {plate} | {title} | k-means | {cells(kinds, k_means.k_means(points, count, 0))} |")


if __name__ == "__main__":
    main()
