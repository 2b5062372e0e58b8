"""`edge-hits cluster`."""

import csv
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edge.schema import require
from firmware_bridge.hit_file import read_hits
from firmware_bridge.hits import Hits
from zone_training.clusters import space
from zone_training.clusters.density_peaks import find_peaks
from zone_training.clusters.picture import Evidence, save_clusters
from zone_training.hit_tool import measures
from zone_training.hit_tool.sheets import write_csv
from zone_training.hit_tool.summary import counted, duration, tally
from zone_training.importers.mapped import open_hits
from zone_training.progress import say

FEWEST_HITS, MOST_HITS, MOST_CLUSTERS = 6, 1_000_000, 100
_HEADER = ["cluster", "kind", "hit"]


def cluster(
    file: Path,
    method: str = "density-peaks",
    count: int | None = None,
    uses_labels: bool = True,
    seed: int = 0,
    output: Path = Path("clusters"),
) -> None:
    table, picture = output / "labels.csv", output / "clusters.png"
    require(count is None or 1 <= count <= MOST_CLUSTERS, f"--clusters must be 1 to {MOST_CLUSTERS}")
    require(0 <= seed < 1 << 32, "--seed must be 0 to 4294967295")
    require(_is_unnamed(table), f"{table} has been edited; move it away, or give another folder with -o")
    total = len(read_hits(file, None))
    require(
        FEWEST_HITS <= total <= MOST_HITS,
        f"{file} has {counted(total, 'hit')}; clustering takes {FEWEST_HITS} to {MOST_HITS:,}",
    )
    with open_hits(file, picture) as hits:
        kinds = hits.kind if uses_labels else None
        if names := space.steering_kinds(kinds):
            say(f"LDA on the {len(names)} known kinds steers the clusters; --no-lda turns that off")
        points = space.reduce(space.describe(hits), kinds)
        clusters, suggested, evidence = _sort(points, method, count, seed)
        found = int(clusters.max()) + 1
        if count and found < count:
            hint = "; try --method k-means" * (method != "k-means")
            say(f"These hits give only {counted(found, 'cluster')}{hint}")
        typical = [_typical(points, np.flatnonzero(clusters == number)) for number in range(found)]
        save_clusters(picture, hits, points, clusters, typical, evidence)
        write_csv(table, _HEADER, _rows(hits, clusters))
        print(f"{file}: {counted(total, 'hit')} in {counted(found, 'cluster')} (suggested: {suggested})")
        print("\n".join(_account(hits, clusters, typical)))
    print(f"\nLook at {picture}. In {table}, type each cluster's kind into its row at the top. Then:")
    print(f"  edge-hits import {shlex.quote(str(file))} --labels {shlex.quote(str(table))} -o named.npz")
    print("  edge-train fit --hits named.npz")


def _sort(points: np.ndarray, method: str, count: int | None, seed: int) -> tuple[np.ndarray, int, Evidence]:
    """Each point's cluster, with the largest first; the number of clusters suggested; and why."""
    evidence: Evidence
    if method == "k-means":
        from zone_training.clusters import k_means

        evidence = k_means.silhouettes(points, seed)
        suggested = k_means.suggested_count(evidence)
        clusters = k_means.k_means(points, count or suggested, seed)
    else:
        evidence = find_peaks(points)
        suggested = min(evidence.suggested, MOST_CLUSTERS)
        clusters = evidence.clusters(count or suggested)
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters], suggested, evidence


def _is_unnamed(table: Path) -> bool:
    """Whether an earlier table is as `_rows` left it, so that replacing it loses no work."""
    if not table.exists():
        return True
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.reader(file)
        return next(rows, _HEADER) == _HEADER and not any(row[1:2] != [""] for row in rows)


def _rows(hits: Hits, clusters: np.ndarray) -> Iterator[tuple[object, ...]]:
    """A row to name each cluster in, then the hits. One that has a kind keeps it, and is not listed."""
    yield from ((number + 1, None, None) for number in range(clusters.max() + 1))
    rows = np.arange(len(hits)) if hits.kind is None else np.flatnonzero(hits.kind == "")
    yield from (
        (number + 1, None, row + 1)
        for number, row in zip(clusters[rows].tolist(), rows.tolist(), strict=True)
    )


def _typical(points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The hit nearest the cluster's middle, and two further out, which show how much the cluster varies."""
    order = np.argsort(np.linalg.norm(points[rows] - np.median(points[rows], axis=0), axis=1))
    return rows[order[[0, len(rows) // 2, 9 * len(rows) // 10]]]


def _account(hits: Hits, clusters: np.ndarray, typical: list[np.ndarray]) -> Iterator[str]:
    features = measures.features(hits)
    mark = "" if hits.acquisition.calibrated else " (uncalibrated)"
    kinds = hits.kind if hits.kind is not None and (hits.kind != "").any() else None
    for number, rows in enumerate(typical):
        members = clusters == number
        line = (
            f"  Cluster {number + 1}: {counted(members.sum(), 'hit')}, like no. {rows[0] + 1}; median "
            f"{np.median(features.amplitude_db[members]):.0f} dB{mark}, "
            f"{duration(float(np.median(features.duration_s[members])))} long"
        )
        yield line if kinds is None else f"{line}; {tally(kinds[members])}"
