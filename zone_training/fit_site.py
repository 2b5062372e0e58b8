"""A model from a drawing: fit the plate to the calibration hits, simulate, pre-train, fine-tune."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from edge.conversion import Window
from edge.model_card import Kind
from edge.schema import require
from edge.site import Site
from firmware_bridge.hits import Acquisition
from zone_training.augment import Rng
from zone_training.cache import cache_path, cached
from zone_training.calibration.plate_fit import PlateFit, fit_plate
from zone_training.examples import kinds_to_learn
from zone_training.networks.design import Design
from zone_training.recordings import Recordings, joined
from zone_training.site_jobs import job_as_drawn, jobs_near_drawing
from zone_training.site_learner import SiteLearner
from zone_training.site_result import SiteResult, conclude, hold_out
from zone_training.synthesis import Synthesizer
from zone_training.trainer import Plan
from zone_training.waves.job import affordable_cost
from zone_training.waves.library import solve
from zone_training.waves.sources import KINDS

_PRETRAINING = Plan(12_000, 256, 1e-2, 0.03, half_precision=True, replay=True)
_FINE_TUNING = Plan(14_000, 256, 8e-3, 0.03, half_precision=True, replay=True)
_NOISE_ONLY_EFFORT = 0.25
_CHECKED_DRAWS = 60
_OWN_HITS_FOR_FULL_EFFORT = 10_000


@dataclass(frozen=True)
class SiteFit:
    site: Site
    window: Window
    acquisition: Acquisition
    effort: float
    seed: int
    design: Design

    def check_cost(self) -> None:
        affordable_cost([job_as_drawn(self.site, self.window, self.effort, self._rng(1))])

    def with_simulation(self, recordings: Recordings | None) -> SiteResult:
        rng = self._rng(2)
        taught, held = hold_out(recordings, rng)
        fit = None
        if taught and not taught.is_noise.all():
            # First, since a plate that cannot be matched should stop the fit before the long part.
            plan = job_as_drawn(self.site, self.window, self.effort, self._rng(1))
            fit = fit_plate(plan, taught[~taught.is_noise], self.window, self.effort, rng)
            taught = _placed(taught, fit)
        learner = self._learner(kinds_to_learn(taught, KINDS))
        learner.network.start_from(self._pretrained())
        plates = [self._fitted_plate(fit)] if fit else self._plates_near_drawing()
        if taught:
            effort = self.effort * (1 if fit else _NOISE_ONLY_EFFORT)
            learner.teach(
                "Fine-tuning",
                lambda rng: learner.lessons.simulated(plates, taught, rng),
                _FINE_TUNING,
                effort,
                rng,
            )
        result = conclude(learner, self._fresh_hits(plates, rng), held, fit.findings if fit else [])
        return replace(result, attachment_strength=fit.attachment_strength if fit else None)

    def with_own_results(self, simulated: Recordings, recordings: Recordings | None) -> SiteResult:
        """Pre-train on the user's own simulations instead of ours."""
        rng = self._rng(2)
        studied, checked = hold_out(simulated, rng)
        require(
            checked and np.isfinite(simulated.xy_mm[~simulated.is_noise]).all(),
            "with --site, every --pretrain hit needs an xy_mm, and they must spread over the plate",
        )
        assert studied and checked
        taught, held = hold_out(recordings, rng)
        learner = self._learner(kinds_to_learn(taught, tuple(sorted(set(studied.kind.tolist()) - {""}))))
        lesson = learner.lessons.recorded_and_strange
        effort = self.effort * float(np.clip(len(studied) / _OWN_HITS_FOR_FULL_EFFORT, 0.1, 1))
        learner.teach("Pre-training", lambda rng: lesson(studied, rng), _PRETRAINING, effort, rng)
        if taught:
            placed = learner.placed(taught)
            learner.teach(
                "Fine-tuning", lambda rng: lesson(studied, rng, placed), _FINE_TUNING, effort / 3, rng
            )
        return conclude(learner, checked, held, [])

    def _rng(self, stage: int) -> Rng:
        """Each stage has its own stream, so a cached stage leaves the later ones unchanged."""
        return np.random.default_rng([self.seed, stage])

    def _learner(self, kinds: tuple[Kind, ...]) -> SiteLearner:
        return SiteLearner(self.site, self.window, self.acquisition, kinds, self.design, self._rng(0))

    def _plates_near_drawing(self) -> list[Synthesizer]:
        libraries = solve(
            jobs_near_drawing(self.site, self.window, self.effort, self._rng(3)), "Simulating the drawing"
        )
        threshold_db = self.site.acquisition.threshold_db
        return [
            Synthesizer(each, len(each.job.probes.xy_mm), self.window, threshold_db, None)
            for each in libraries
        ]

    def _fitted_plate(self, fit: PlateFit) -> Synthesizer:
        assert self.acquisition.threshold_db is not None
        sources = len(fit.library.job.probes.xy_mm) - len(fit.rows)
        return Synthesizer(fit.library, sources, self.window, self.acquisition.threshold_db, fit.hearing)

    def _pretrained(self) -> dict[str, torch.Tensor]:
        """It depends on the drawing alone, so a fit with new calibration hits finds it in the cache."""
        learner = self._learner(kinds_to_learn(None, KINDS))

        def weights() -> dict[str, np.ndarray]:
            plates = self._plates_near_drawing()
            learner.teach(
                "Pre-training",
                lambda rng: learner.lessons.simulated(plates, None, rng),
                _PRETRAINING,
                self.effort,
                self._rng(4),
            )
            return {name: value.numpy() for name, value in learner.network.state_dict().items()}

        window = replace(self.window, channels=(1,), assumed_pretrigger_s=None)
        path = cache_path(
            "network", (self.site, window, self.effort, self.seed, _PRETRAINING, repr(learner.network))
        )
        return {name: torch.from_numpy(value) for name, value in cached(path, weights).items()}

    def _fresh_hits(self, plates: list[Synthesizer], rng: Rng) -> Recordings:
        turns = (plates[number % len(plates)] for number in range(_CHECKED_DRAWS))
        return joined([plate.draw(64, rng).on(self.site) for plate in turns])


def _placed(recordings: Recordings, fit: PlateFit) -> Recordings:
    """Hits with a zone alone take the position that the plate fit found for them, or are left out."""
    xy_mm = recordings.xy_mm.copy()
    rows = np.flatnonzero(~recordings.is_noise)[fit.rows]
    xy_mm[rows] = np.where(np.isnan(xy_mm[rows]), fit.xy_mm, xy_mm[rows])
    return replace(recordings, xy_mm=xy_mm)[recordings.is_noise | np.isfinite(xy_mm[:, 0])]
