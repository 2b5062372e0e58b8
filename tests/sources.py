"""Hits of several kinds and places, for the tests of kinds, architectures and the study."""

from dataclasses import replace
from functools import cache

import numpy as np

from edge.bundle import load_bundle
from edge.locator import Locator
from export.cli import main as export
from firmware_bridge.hit_file import save_hits
from firmware_bridge.hits import Hits
from tests.plates import lead_breaks, small_site
from zone_training.cli import main as train
from zone_training.waves.specimen import Specimen

POINTS = np.array([[40.0, 25], [110, 35], [45, 95], [115, 85]])
PLATE = Specimen.as_drawn(small_site())


@cache
def _eight_at_each_point(seed):
    return lead_breaks(PLATE, np.tile(POINTS, (8, 1)), seed)


def at_points(repeats, seed=0, kind=None):
    hits = _eight_at_each_point(seed)[np.arange(len(POINTS) * repeats)]
    return hits if kind is None else replace(hits, kind=np.full(len(hits), kind))


def unplaced(kinds, repeats, seed=0):
    """Recorded as `at_points` are. The kinds take these shapes in turn: spikes, hiss, and a low tone."""
    rng, time = np.random.default_rng(seed), np.arange(384) - 48
    shapes = (
        lambda: (time % rng.integers(60, 200) == 0) * 1.0,
        lambda: rng.normal(0, 0.3, len(time)),
        lambda: np.sin(time * rng.uniform(0.1, 0.15)) * np.exp(-np.abs(time) / 90) * (time > 0),
    )
    records = np.array([shapes[number]() for _ in range(repeats) for number in range(len(kinds))])[:, None]
    records = records * rng.uniform(2000, 20000, (len(records), 1, 1)) + rng.normal(0, 5, records.shape)
    return Hits(records.astype(np.int16), at_points(1).acquisition, kind=np.tile(kinds, repeats))


class Bench:
    """Runs the commands on hits that it saves in one folder."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def saved(self, name, hits):
        save_hits(self.folder / f"{name}.npz", hits)
        return self.folder / f"{name}.npz"

    def run(self, *arguments):
        self._capsys.readouterr()
        return train(list(map(str, arguments))), *self._capsys.readouterr()

    def fit(self, files, *options):
        paths = [self.saved(f"hits-{number}", hits) for number, hits in enumerate(files)]
        return self.run("fit", "--hits", *paths, *options, "-o", self.folder / "model")

    def locators(self, *formats):
        """One for each int8 format."""
        model, bundle = self.folder / "model", self.folder / "model.aez"
        assert (
            export(["--int8", str(model), "-o", str(bundle), *(f"--format={each}" for each in formats)]) == 0
        )
        return [Locator(load_bundle(bundle), each) for each in formats]


def column(located, field):
    return np.array([hit[field] for hit in located])
