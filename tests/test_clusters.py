from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as agreement

from firmware_bridge.hit_file import save_hits
from tests import instruments
from tests.models import make_hits
from zone_training.clusters import k_means, space
from zone_training.clusters.density_peaks import find_peaks

tool = instruments.tool
KINDS = ("rubbing", "crack", "=impact")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "shape", [make_moons, lambda *sizes, **more: make_circles(*sizes, factor=0.5, **more)]
)
def test_density_peaks_recover_curved_clusters_that_k_means_cannot(shape, seed):
    points, truth = shape(1500, noise=0.05, random_state=seed)
    peaks = find_peaks(points)
    assert peaks.suggested == 2 and agreement(truth, peaks.clusters(2)) > 0.98
    assert agreement(truth, k_means.k_means(points, 2, 0)) < 0.4


def test_both_methods_suggest_the_number_of_plain_clusters():
    for count in (1, 3, 5):
        points = make_blobs(600, centers=12 * np.eye(5)[:count], random_state=0)[0]
        assert find_peaks(points).suggested == count
        assert k_means.suggested_count(k_means.silhouettes(points, 0)) == count


def test_every_point_gets_one_of_the_clusters_asked_for_and_its_true_distance():
    rng = np.random.default_rng(0)
    for _ in range(30):
        points = rng.normal(size=(rng.integers(6, 300), rng.integers(1, 6))).round(rng.integers(3))
        peaks, count = find_peaks(points), rng.integers(1, 6)
        assert set(peaks.clusters(count)) == set(range(min(count, len(peaks.centres))))
        distances = np.linalg.norm(points[:, None] - points, axis=2)
        order = np.argsort(-peaks.log_density, kind="stable")
        naive = [distances[row, order[:at]].min() for at, row in enumerate(order) if at]
        np.testing.assert_allclose(peaks.distance[order[1:]], naive, atol=1e-4)


def test_a_few_labels_bring_out_kinds_that_larger_differences_hide():
    rng = np.random.default_rng(0)
    truth = np.arange(600) % 2
    descriptions = rng.normal(size=(600, 8)) * [5, 5, 5, 5, 5, 5, 5, 0.5]
    descriptions[:, 7] += 8 * truth
    kinds = np.where(np.arange(600) < 60, np.array(["a", "b"])[truth], "")
    scores = [
        agreement(truth, find_peaks(space.reduce(descriptions, each)).clusters(2)) for each in (None, kinds)
    ]
    assert scores[0] < 0.5 < 0.95 < scores[1]


@pytest.mark.parametrize("method", ["density-peaks", "k-means"])
def test_clusters_named_in_the_table_become_the_kinds_of_their_hits(tool, method):
    hits = make_hits(150, KINDS)
    known = np.where(np.arange(150) == 149, "mine", "")
    save_hits("field.npz", replace(hits, zone=None, kind=known))
    out = tool.run("cluster", "field.npz", "--method", method)
    assert "150 hits in 3 clusters" in out and imread("clusters/clusters.png").std() > 0.1
    assert "none of its rows has a label" in tool.import_refusal(
        "field.npz", "--labels", "clusters/labels.csv"
    )
    lines = Path("clusters/labels.csv").read_text("utf-8-sig").splitlines()
    for number in (1, 2, 3):
        member = next(int(line.split(",")[2]) for line in lines[4:] if line.startswith(f"{number},"))
        lines[number] = f"{number},{hits.zone[member - 1]},"
    tool.write("clusters/labels.csv", instruments.european("\r\n".join(lines)))
    named = tool.imported("field.npz", "--labels", "clusters/labels.csv")
    assert named.kind.tolist() == [*hits.zone[:149], "mine"]
    assert "has been edited" in tool.refusal("cluster", "field.npz")


def test_identical_hits_are_one_cluster_and_too_few_are_refused(tool, monkeypatch):
    monkeypatch.setattr("zone_training.importers.mapped._LEAST_PARKED_BYTES", 0)
    save_hits("same.npz", make_hits(1)[np.zeros(20, int)])
    assert "in 1 cluster" in tool.run("cluster", "same.npz", "--method", "k-means", "--clusters", 3)
    save_hits("few.npz", make_hits(3))
    assert "clustering takes 6 to" in tool.refusal("cluster", "few.npz")
