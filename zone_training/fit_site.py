"""A model from a drawing: simulate, pre-train, fit the plate to the calibration hits, fine-tune."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from edge.conversion import Window
from edge.decision import Decider
from edge.model_card import ModelCard
from edge.preprocess import Preprocessing
from edge.site import Site
from export.model_folder import FloatModel
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Acquisition
from zone_training import estimate, trainer
from zone_training.augment import Rng
from zone_training.cache import cache_path, cached
from zone_training.calibration.plate_fit import MISMATCH_MEND, PlateFit, fit_plate
from zone_training.cells import Cells
from zone_training.examples import MIN_CONFIDENCE, Lessons
from zone_training.progress import progress_bar, say
from zone_training.recordings import NO_ZONE, Recordings, as_hits
from zone_training.strided import StridedNetwork
from zone_training.synthesis import Drawn, Synthesizer
from zone_training.waves.library import Job, affordable_cost, joined, solve
from zone_training.waves.sources import buried_cracks, scatter_points, surface_forces
from zone_training.waves.specimen import Specimen

_SOURCE_POINTS = 24_000  # of each kind of probe, for one sensor
_GUESSES = 3  # plates near the drawing, to pre-train on
_PRETRAINING = trainer.Plan(14_000, 256, 1e-2, 0.03, half_precision=True)
_FINE_TUNING = trainer.Plan(12_000, 256, 6e-3, 0.03, half_precision=True)
_HELD_OUT_SHARE, _FEWEST_TO_HOLD_OUT = 0.2, 8  # of the positions
_CHECKED_DRAWS, _EXPORTED_HITS = 60, 600
_LEAST_HELD_OUT_ACCURACY = 0.5

Source = Callable[[Rng], trainer.Examples]


@dataclass(frozen=True, eq=False)
class SiteResult:
    model: FloatModel
    checked_xy_mm: np.ndarray  # hits that it did not train on, and where it put them
    found_xy_mm: np.ndarray
    attachment_strength: np.ndarray | None


class SiteFit:
    def __init__(
        self, site: Site, window: Window, acquisition: Acquisition, effort: float, seed: int
    ) -> None:
        self._site, self._window, self._acquisition = site, window, acquisition
        self._effort, self._seed = effort, seed
        self._cells = Cells(site)
        self._lessons = Lessons(Preprocessing(window, "bands"), lambda _, xy_mm: self._cells.targets(xy_mm))
        self._network = StridedNetwork(window, self._cells.count + 1, self._rng(0))
        self._card = ModelCard(
            tuple(site.zone_outlines_mm), acquisition, self._lessons.settings, self._cells.readout(), site
        )

    def check_cost(self) -> None:
        affordable_cost([self._job(Specimen.as_drawn(self._site), _SOURCE_POINTS, self._rng(1))])

    def with_simulation(self, recordings: Recordings | None) -> SiteResult:
        rng = self._rng(2)
        taught, held = self._hold_out(recordings, rng)
        fit = None
        if taught and not taught.is_noise.all():
            # First, since a plate that cannot be matched should stop the fit before the long part.
            plan = self._job(Specimen.as_drawn(self._site), _SOURCE_POINTS, self._rng(1))
            fit = fit_plate(plan, taught[~taught.is_noise], self._window, self._effort, rng)
            for finding in fit.findings:
                say(finding)
        self._pretrain()
        if fit and taught:
            sources = len(fit.library.job.probes.xy_mm) - len(fit.rows)
            synthesizers = [Synthesizer(fit.library, sources, self._window, self._threshold_db, fit.hearing)]
            taught = _placed(taught, fit)
        else:
            synthesizers = self._guessed_plates()
        if taught:
            plan_share = 1.0 if fit else 0.2
            self._teach(
                "Fine-tuning",
                lambda rng: self._lessons.simulated(synthesizers, taught, rng),
                _FINE_TUNING,
                plan_share,
                rng,
            )
        drawn = [synthesizers[n % len(synthesizers)].draw(64, rng) for n in range(_CHECKED_DRAWS)]
        checked = Drawn(
            *(np.concatenate([getattr(each, name) for each in drawn]) for name in ("volts", "xy_mm", "kind"))
        )
        result = self._result(
            checked.volts,
            checked.xy_mm,
            held,
            fit.findings if fit else [],
            "simulated hits of all kinds and sizes",
        )
        return replace(result, attachment_strength=fit.attachment_strength if fit else None)

    def with_own_results(self, simulated: Recordings, recordings: Recordings | None) -> SiteResult:
        """Pre-train on the user's own simulations instead of ours."""
        rng = self._rng(2)
        studied, checked = self._hold_out(simulated, rng)
        if not studied or not checked or np.isnan(simulated.xy_mm[~simulated.is_noise]).any():
            raise UserError(
                "with --site, every --pretrain hit needs an xy_mm, and they must spread over the plate"
            )
        taught, held = self._hold_out(recordings, rng)
        share = min(1.0, len(studied) / 5000) / 2
        self._teach(
            "Pre-training",
            lambda rng: self._lessons.recorded_and_strange(studied, rng),
            _PRETRAINING,
            share,
            rng,
        )
        if taught:
            # A hit with a zone alone goes where the network so far finds it likeliest within that zone.
            taught = replace(
                taught, xy_mm=np.where(np.isnan(taught.xy_mm), self._likeliest_in_zone(taught), taught.xy_mm)
            )
            self._teach(
                "Fine-tuning",
                lambda rng: self._lessons.recorded_and_strange(studied, rng, taught),
                _FINE_TUNING,
                share / 2,
                rng,
            )
        return self._result(checked.volts, checked.xy_mm, held, [], "--pretrain hits")

    @property
    def _threshold_db(self) -> float:
        return (
            self._site.acquisition.threshold_db
            if self._acquisition.threshold_db is None
            else self._acquisition.threshold_db
        )

    def _rng(self, purpose: int) -> Rng:
        """Each stage has its own stream, so a cached stage leaves the later ones unchanged."""
        return np.random.default_rng([self._seed, purpose])

    def _job(self, specimen: Specimen, points: int, rng: Rng) -> Job:
        points = max(1500, round(points * min(self._effort, 2) / math.sqrt(len(specimen.sensors_mm))))
        surface = surface_forces(scatter_points(self._site, points, rng), rng)
        cracks = buried_cracks(scatter_points(self._site, points, rng), specimen.poisson_ratio, rng)
        after_us = 1e6 * (self._window.samples - (self._window.pretrigger or 0)) / self._window.sample_rate_hz
        highest_mhz = (self._window.highest_hz or 0) / 1e6
        return Job(
            specimen,
            joined(surface, cracks),
            highest_mhz,
            Specimen.as_drawn(self._site).farthest_arrival_us() + after_us,
        )

    def _guessed_plates(self) -> list[Synthesizer]:
        """Plates within a workshop's tolerances of the drawing."""
        drawn, rng, jobs = Specimen.as_drawn(self._site), self._rng(3), []
        turn = rng.uniform(0, 2 * np.pi, len(drawn.sensors_mm))
        for guess in range(_GUESSES):
            angle = turn + 2 * np.pi * guess / _GUESSES
            bounds = np.array(drawn.bounds_mm) + rng.uniform(-0.5, 0.5, 4)
            sensors = np.clip(
                drawn.sensors_mm + 1.8 * np.column_stack([np.cos(angle), np.sin(angle)]),
                bounds[:2],
                bounds[2:],
            )
            specimen = replace(
                drawn,
                thickness_mm=drawn.thickness_mm * (1 + 0.025 * (2 * guess / (_GUESSES - 1) - 1)),
                bounds_mm=tuple(bounds.tolist()),
                sensors_mm=tuple(map(tuple, sensors.tolist())),
            )
            jobs.append(self._job(specimen, _SOURCE_POINTS // 2, rng))
        libraries = solve(jobs, "Simulating the drawing")
        return [
            Synthesizer(
                each, len(each.job.probes.xy_mm), self._window, self._site.acquisition.threshold_db, None
            )
            for each in libraries
        ]

    def _pretrain(self) -> None:
        def weights() -> dict[str, np.ndarray]:
            synthesizers = self._guessed_plates()
            self._teach(
                "Pre-training",
                lambda rng: self._lessons.simulated(synthesizers, None, rng),
                _PRETRAINING,
                1,
                self._rng(4),
            )
            return {name: value.numpy() for name, value in self._network.state_dict().items()}

        window = replace(self._window, channels=(1,), assumed_pretrigger_s=None)
        stored = cached(
            cache_path(
                "network", (self._site, window, self._effort, self._seed, _PRETRAINING, repr(self._network))
            ),
            weights,
        )
        self._network.load_state_dict({name: torch.from_numpy(value) for name, value in stored.items()})
        self._network.eval()

    def _teach(self, title: str, source: Source, plan: trainer.Plan, share: float, rng: Rng) -> None:
        # More sensors make each step dearer and the task easier.
        plan = replace(
            plan, steps=max(20, round(plan.steps * share * self._effort / len(self._window.channels)))
        )
        with progress_bar(title, plan.steps) as bar:
            trainer.train(self._network, source, plan, rng, bar.update)

    def _hold_out(
        self, recordings: Recordings | None, rng: Rng
    ) -> tuple[Recordings | None, Recordings | None]:
        """Whole positions, spread over the zones, are kept from every stage of the fit."""
        if recordings is None:
            return None, None
        points = recordings.points()
        _, first = np.unique(points, return_index=True)
        first = rng.permutation(first[recordings.zone_index[first] != NO_ZONE])
        if len(first) < _FEWEST_TO_HOLD_OUT:
            return recordings, None
        by_zone = first[np.argsort(recordings.zone_index[first], kind="stable")]
        held = np.isin(points, points[by_zone[2 :: round(1 / _HELD_OUT_SHARE)]])
        return recordings[~held], recordings[held]

    def _scores(self, volts: np.ndarray) -> np.ndarray:
        return trainer.scores(self._network, self._lessons.inputs(volts))

    def _likeliest_in_zone(self, recordings: Recordings) -> np.ndarray:
        readout = self._card.readout
        in_zone = np.array(readout.cell_zones) == recordings.zone_index[:, None]
        xy_mm = np.array(readout.cell_xy_mm)[
            np.where(in_zone, self._scores(recordings.volts)[:, :-1], -np.inf).argmax(axis=1)
        ]
        # A cell on a border lies in both zones; a step towards the zone's middle settles which.
        middles = np.array([np.mean(outline, axis=0) for outline in self._site.zone_outlines_mm.values()])
        return np.where(
            recordings.is_noise[:, None], np.nan, 0.95 * xy_mm + 0.05 * middles[recordings.zone_index]
        )

    def _result(
        self, volts: np.ndarray, xy_mm: np.ndarray, held: Recordings | None, findings: list[str], what: str
    ) -> SiteResult:
        zone_index = self._site.zone_index(xy_mm)
        volts, xy_mm, zone_index = (values[zone_index >= 0] for values in (volts, xy_mm, zone_index))
        cell_zones = np.array([*self._card.readout.cell_zones, -2])
        scores = self._scores(volts)
        temperature = estimate.fit_temperature(scores, cell_zones == zone_index[:, None])
        if held:
            # Measured hits can show that the network is too sure, but are too few to show the opposite.
            measured = estimate.fit_temperature(
                self._scores(held.volts), cell_zones == held.zone_index[:, None]
            )
            temperature = (
                max(temperature, math.sqrt(temperature * measured)) if self._any_wrong(held) else temperature
            )
        card = replace(
            self._card,
            readout=replace(self._card.readout, temperature=temperature, min_confidence=MIN_CONFIDENCE),
        )
        found = Decider(card).decide(scores)
        assert found.xy_mm is not None
        error_mm = np.median(np.linalg.norm(found.xy_mm - xy_mm, axis=1))
        summary = [
            *findings,
            f"On {len(volts)} fresh {what}, anywhere on the plate: {np.mean(found.best_zone == zone_index):.1%} in the right zone, "
            f"median error {error_mm:.1f} mm. That shows what the network learned, not how true the simulation is.",
            self._held_out_summary(card, held),
        ]
        # Every zone must be among the hits that export quantizes on.
        rows = np.union1d(np.unique(zone_index, return_index=True)[1], np.arange(len(volts))[:_EXPORTED_HITS])
        hits = as_hits(volts[rows], np.array(card.zones)[zone_index[rows]], self._window, self._acquisition)
        network = trainer.to_onnx(self._network.deployable(), self._lessons.inputs(volts[:2]))
        return SiteResult(
            FloatModel(network, replace(card, summary=tuple(summary)), hits), xy_mm, found.xy_mm, None
        )

    def _any_wrong(self, held: Recordings) -> bool:
        return bool((Decider(self._card).decide(self._scores(held.volts)).best_zone != held.zone_index).any())

    def _held_out_summary(self, card: ModelCard, held: Recordings | None) -> str:
        if not held:
            return (
                f"No calibration hits were held out, which takes {_FEWEST_TO_HOLD_OUT} positions or more, "
                "so its accuracy on the real plate is unknown."
            )
        found = Decider(card).decide(self._scores(held.volts))
        assert found.xy_mm is not None
        right = int((found.best_zone == held.zone_index).sum())
        result = f"{estimate.share_text(right, len(held))} in the right zone"
        if len(held) >= 6 and right < _LEAST_HELD_OUT_ACCURACY * len(held):
            raise UserError(
                f"the simulation does not match the plate: of the calibration hits held out, only {result}. {MISMATCH_MEND}"
            )
        misses_mm = (found.xy_mm - held.xy_mm)[np.isfinite(held.xy_mm[:, 0])]
        if not len(misses_mm):
            return f"On calibration hits that it did not train on: {result}. They give no positions, so they may repeat its training points."
        # Calibration points keep clear of the borders, where most zone errors happen.
        anywhere = scatter_points(self._site, 2000, self._rng(5))
        anywhere = anywhere[self._site.zone_index(anywhere) >= 0]
        landed = np.clip(anywhere + misses_mm[:200, None], 0, self._site.plate.size_mm)
        expected = np.mean(self._site.zone_index(landed) == self._site.zone_index(anywhere))
        return (
            f"On calibration hits at {len(set(held.points()))} positions that it did not train on: {result}, median error "
            f"{np.median(np.linalg.norm(misses_mm, axis=1)):.1f} mm. The same errors anywhere on the plate would give {expected:.0%}."
        )


def _placed(recordings: Recordings, fit: PlateFit) -> Recordings:
    """Hits with a zone alone take the position that the plate fit found for them, or are left out."""
    xy_mm = recordings.xy_mm.copy()
    rows = np.flatnonzero(~recordings.is_noise)[fit.rows]
    xy_mm[rows] = np.where(np.isnan(xy_mm[rows]), fit.xy_mm, xy_mm[rows])
    return replace(recordings, xy_mm=xy_mm)[recordings.is_noise | np.isfinite(xy_mm[:, 0])]
