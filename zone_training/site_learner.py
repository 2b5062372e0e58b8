"""A network that maps a site, with what it takes to teach it and to read it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge.conversion import Window
from edge.model_card import Kind, ModelCard
from edge.preprocess import Preprocessing
from edge.site import Site
from firmware_bridge.hits import Acquisition
from zone_training import trainer
from zone_training.augment import Rng
from zone_training.cells import Cells
from zone_training.examples import MIN_CONFIDENCE, Lessons
from zone_training.networks.design import Design
from zone_training.progress import progress_bar
from zone_training.recordings import Recordings


class SiteLearner:
    def __init__(
        self,
        site: Site,
        window: Window,
        acquisition: Acquisition,
        kinds: tuple[Kind, ...],
        design: Design,
        rng: Rng,
    ) -> None:
        self.site, self.window = site, window
        cells = Cells(site)
        self.lessons = Lessons(
            Preprocessing(window, design.normalization), lambda _, xy_mm: cells.targets(xy_mm), kinds
        )
        readout = replace(cells.readout(), kinds=kinds, min_confidence=MIN_CONFIDENCE)
        self.card = ModelCard(tuple(site.zone_outlines_mm), acquisition, self.lessons.settings, readout, site)
        self.network = design.build(window, self.card.score_count, rng).eval()

    def teach(
        self,
        title: str,
        source: Callable[[Rng], trainer.Examples],
        plan: trainer.Plan,
        effort: float,
        rng: Rng,
    ) -> None:
        # More sensors make each step dearer and the task easier.
        steps = max(20, round(plan.steps * effort / len(self.window.channels)))
        with progress_bar(title, steps) as bar:
            trainer.train(
                self.network,
                source,
                replace(plan, steps=steps, kinds=len(self.lessons.kinds)),
                rng,
                bar.update,
            )

    def scores(self, volts: np.ndarray) -> np.ndarray:
        return trainer.hit_scores(self.network, volts, self.lessons.settings)

    def in_zone(self, zone_index: np.ndarray) -> np.ndarray:
        """hits × (cells + 1): which scores stand for each hit's zone."""
        return np.array([*self.card.readout.cell_zones, np.nan]) == zone_index[:, None]

    def placed(self, recordings: Recordings) -> Recordings:
        """A hit with a zone alone goes where the network finds it likeliest within that zone."""
        in_zone = self.in_zone(recordings.zone_index)[:, :-1]
        cell = np.where(in_zone, self.scores(recordings.volts)[:, : in_zone.shape[1]], -np.inf).argmax(axis=1)
        # A cell on a border lies in both zones; a step towards the zone's middle settles which.
        middles = self.site.zone_middles_mm
        found_mm = 0.95 * np.array(self.card.readout.cell_xy_mm)[cell] + 0.05 * middles[recordings.zone_index]
        unplaced = np.isnan(recordings.xy_mm) & ~recordings.is_noise[:, None]
        return replace(recordings, xy_mm=np.where(unplaced, found_mm, recordings.xy_mm))
