"""Judging a site's network on hits that it did not train on, and calibrating its confidence there."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edge.decision import Decider
from edge.model_card import ModelCard
from edge.site import Site
from export.model_folder import FloatModel
from firmware_bridge.errors import UserError
from zone_training import estimate, trainer
from zone_training.augment import Rng
from zone_training.calibration.plate_fit import MISMATCH_MEND
from zone_training.examples import kinds_summary
from zone_training.recordings import NO_ZONE, Recordings, as_hits
from zone_training.site_learner import SiteLearner
from zone_training.waves.sources import scatter_points

_HELD_OUT_EVERY = 5  # positions
_FEWEST_TO_HOLD_OUT = 8
_EXPORTED_HITS = 600
_LEAST_SHARE = 0.55  # of the accuracy on simulated hits, that the held-out ones must reach
_FEWEST_TO_CONDEMN = 6


@dataclass(frozen=True, eq=False)
class SiteResult:
    model: FloatModel
    checked_xy_mm: np.ndarray  # simulated hits that it did not train on, and where it put them
    found_xy_mm: np.ndarray
    attachment_strength: np.ndarray | None = None


def hold_out(recordings: Recordings | None, rng: Rng) -> tuple[Recordings | None, Recordings | None]:
    """Whole positions, spread over the zones, are kept from every stage of the fit."""
    if recordings is None:
        return None, None
    points = recordings.points()
    _, first = np.unique(points, return_index=True)
    first = rng.permutation(first[recordings.zone_index[first] != NO_ZONE])
    if len(first) < _FEWEST_TO_HOLD_OUT:
        return recordings, None
    by_zone = first[np.argsort(recordings.zone_index[first], kind="stable")]
    held = np.isin(points, points[by_zone[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY]])
    return recordings[~held], recordings[held]


def conclude(
    learner: SiteLearner, simulated: Recordings, held: Recordings | None, findings: list[str]
) -> SiteResult:
    """Raises `UserError` where the held-out hits show that the simulation is not this plate."""
    simulated = simulated[simulated.zone_index != NO_ZONE]
    scores = learner.scores(simulated.volts)
    temperature = _temperature(learner, scores, simulated)
    held_scores = learner.scores(held.volts) if held else None
    if (
        held
        and held_scores is not None
        and (Decider(learner.card).decide(held_scores).best_zone != held.zone_index).any()
    ):
        # Measured hits can show that the network is too sure, but are too few to show the opposite.
        temperature = max(temperature, math.sqrt(temperature * _temperature(learner, held_scores, held)))
    card = replace(learner.card, readout=replace(learner.card.readout, temperature=temperature))
    found = Decider(card).decide(scores)
    assert found.xy_mm is not None
    accuracy = float(np.mean(found.best_zone == simulated.zone_index))
    error_mm = np.median(np.linalg.norm(found.xy_mm - simulated.xy_mm, axis=1))
    summary = [
        *findings,
        f"On {len(simulated)} simulated hits that it did not train on: "
        f"{accuracy:.1%} in the right zone, "
        f"median error {error_mm:.1f} mm. "
        "That shows what the network learned, not how true the simulation is.",
        _held_out_summary(learner.site, card, held, held_scores, accuracy),
    ]
    if kinds := card.readout.kinds:
        summary.append(kinds_summary(kinds))
    # Every zone must be among the hits that export quantizes on.
    firsts = np.unique(simulated.zone_index, return_index=True)[1]
    exported = simulated[np.union1d(firsts, np.arange(len(simulated))[:_EXPORTED_HITS])]
    hits = as_hits(
        exported.volts,
        np.array(card.zones)[exported.zone_index],
        learner.window,
        card.acquisition,
        exported.kind if kinds else None,
    )
    network = trainer.to_onnx(learner.network.deployable(), learner.lessons.inputs(exported.volts[:2]))
    return SiteResult(
        FloatModel(network, replace(card, summary=tuple(summary)), hits), simulated.xy_mm, found.xy_mm
    )


def _temperature(learner: SiteLearner, scores: np.ndarray, recordings: Recordings) -> float:
    wanted = learner.in_zone(recordings.zone_index)
    return estimate.fit_temperature(scores[:, : wanted.shape[1]], wanted)


def _held_out_summary(
    site: Site, card: ModelCard, held: Recordings | None, scores: np.ndarray | None, simulated_accuracy: float
) -> str:
    if not held or scores is None:
        return (
            "Its accuracy on the real plate is unknown: an estimate takes calibration hits at "
            f"{_FEWEST_TO_HOLD_OUT} or more positions."
        )
    found = Decider(card).decide(scores)
    assert found.xy_mm is not None
    right = int((found.best_zone == held.zone_index).sum())
    result = f"{estimate.share_text(right, len(held))} in the right zone"
    if len(set(held.points())) >= _FEWEST_TO_CONDEMN and right < _LEAST_SHARE * simulated_accuracy * len(
        held
    ):
        raise UserError(
            "the simulation does not match the plate: of the calibration hits held out, "
            f"it puts {result}. {MISMATCH_MEND}"
        )
    misses_mm = (found.xy_mm - held.xy_mm)[np.isfinite(held.xy_mm[:, 0])]
    if not len(misses_mm):
        return (
            f"On calibration hits that it did not train on: {result}. "
            "They give no positions, so they may repeat points that it did train on."
        )
    # Calibration points keep clear of the borders, where most zone errors happen.
    anywhere = scatter_points(site, 2000, np.random.default_rng(0))
    anywhere = anywhere[site.zone_index(anywhere) != NO_ZONE]
    landed = np.clip(anywhere + misses_mm[:200, None], 0, site.plate.size_mm)
    expected = np.mean(site.zone_index(landed) == site.zone_index(anywhere))
    return (
        f"On calibration hits at {len(set(held.points()))} positions that it did not train on: {result}, "
        f"median error {np.median(np.linalg.norm(misses_mm, axis=1)):.1f} mm. "
        f"The same errors anywhere on the plate would give {expected:.0%}."
    )
