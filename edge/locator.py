"""From hits to located hits: preprocessing, the network, the decision and the AE features."""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from edge import noise
from edge.boards import detect_board
from edge.bundle import Bundle
from edge.decision import Decider
from edge.features import measure
from edge.model_card import ModelCard
from edge.preprocess import prepare
from edge.runtimes import Network, open_network
from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Hits

LocatedHit = dict[str, Any]

# The error allowed in the known answers, as a share of their spread. CPUs round int8 differently, which
# gives a few percent; saturated arithmetic, or preprocessing that has changed, gives far more.
KNOWN_ANSWER_TOLERANCE = 0.1
# Batches this size stay in the CPU's cache, and bound the memory. Preprocessing needs the most for a sample.
_PREPARED_SAMPLES, _BATCH_SAMPLES, _BATCH_SCORES = 32 << 10, 160 << 10, 52 << 10
_WORKING_BYTES = 2 << 20


class Locator:
    """A bundle on a runtime that has given its known answers."""

    def __init__(self, bundle: Bundle, runtime: str | None = None) -> None:
        self.bundle, self.card = bundle, bundle.card
        # Once glibc has seen a block this large freed, it stops handing each batch's arrays back to the
        # system, which would double the time of preprocessing.
        np.empty(_WORKING_BYTES, np.uint8)
        self._decider = Decider(self.card)
        self._zones = np.array(self.card.zones or (None,), object)
        self._kinds = np.array([(kind.name, kind.simulated_only) for kind in self.card.readout.kinds], object)
        stated = self.card.acquisition.threshold_db
        self._threshold_db = noise.threshold_db(bundle.known_hits) if stated is None else stated
        self.runtime_name, self.network = _first_that_works(bundle, runtime)

    def locate(self, hits: Hits) -> list[LocatedHit]:
        """A located hit for each. Raises `MismatchError` for hits that do not fit the model."""
        located = []
        for batch in _split(hits, min(_BATCH_SAMPLES // _size(hits), _BATCH_SCORES // self.card.score_count)):
            decisions = self._decider.decide(score(self.network, self.card, batch))
            best_zones = self._zones[decisions.best_zone]
            zones = np.where(decisions.located, best_zones, None)
            confidences = (
                decisions.confidence.astype(float).round(4).tolist() if self.card.zones else repeat(None)
            )
            kinds = repeat((None, None)) if decisions.kind is None else self._kinds[decisions.kind].tolist()
            places = zip(zones, best_zones, confidences, _positions(decisions.xy_mm), kinds, strict=False)
            located += self._describe(batch, places)
        return located

    def features(self, hits: Hits) -> list[LocatedHit]:
        """The same fields with the AE features alone, for hits that cannot be scored."""
        nowhere = repeat((None, None, None, (None, None), (None, None)))
        return [hit for batch in batches(hits) for hit in self._describe(batch, nowhere)]

    def _describe(self, hits: Hits, places: Iterator[tuple[Any, ...]]) -> list[LocatedHit]:
        threshold_db = self._threshold_db if (stated := hits.acquisition.threshold_db) is None else stated
        features = measure(hits, threshold_db, self.card.preprocessing.window.channels)
        return [
            {
                "zone": zone,
                "best_zone": best_zone,
                "confidence": confidence,
                "x_mm": x_mm,
                "y_mm": y_mm,
                "kind": kind,
                "kind_simulated": kind_simulated,
                "amplitude_db": amplitude_db,
                "rise_time_s": rise_time_s,
                "duration_s": duration_s,
                "counts": counts,
                "energy_eu": energy_eu,
            }
            for amplitude_db, rise_time_s, duration_s, counts, energy_eu, (
                zone,
                best_zone,
                confidence,
                (x_mm, y_mm),
                (kind, kind_simulated),
            ) in zip(
                features.amplitude_db.round(3).tolist(),
                features.rise_time_s.tolist(),
                features.duration_s.tolist(),
                features.counts.tolist(),
                features.energy_eu.round(6).tolist(),
                places,
                strict=False,
            )
        ]


def batches(hits: Hits) -> list[Hits]:
    return _split(hits, _PREPARED_SAMPLES // _size(hits))


def _size(hits: Hits) -> int:
    return hits.channels * hits.samples


def _split(hits: Hits, most: int) -> list[Hits]:
    """Into even parts, since a small remainder would cost nearly as much as a full one."""
    count = math.ceil(len(hits) / max(1, most))
    if count == 1:
        return [hits]
    return [hits[len(hits) * number // count : len(hits) * (number + 1) // count] for number in range(count)]


def score(network: Network, card: ModelCard, hits: Hits) -> np.ndarray:
    """The network's scores, a row per hit."""
    return np.concatenate([network(prepare(batch, card.preprocessing)) for batch in batches(hits)])


def known_answer_error(scores: np.ndarray, expected: np.ndarray) -> float:
    """The RMS error as a share of the spread of the scores within a hit."""
    if scores.shape != expected.shape or not np.isfinite(scores).all():
        return float("inf")
    spread = np.sqrt(expected.var(axis=1).mean()) or np.abs(expected).max() or 1
    return float(np.sqrt(np.square(scores - expected).mean()) / spread)


def _positions(xy_mm: np.ndarray | None) -> Iterator[Sequence[float | None]]:
    if xy_mm is None:
        return repeat((None, None))
    rounded = xy_mm.astype(float).round(2)
    if not np.isfinite(rounded).all():  # JSON has no NaN
        rounded = np.where(np.isfinite(rounded), rounded, None)  # type: ignore[call-overload]
    return iter(rounded.tolist())


def _first_that_works(bundle: Bundle, runtime: str | None) -> tuple[str, Network]:
    """The runtime asked for; or else the board's first that the bundle holds and that passes the check."""
    problems = []
    for name in [runtime] if runtime else detect_board().runtimes:
        try:
            return name, _checked_network(bundle, name)
        except UserError as error:
            problems.append(str(error))
    raise UserError("cannot run the bundle: " + ". Or: ".join(problems))


def _checked_network(bundle: Bundle, runtime: str) -> Network:
    require(
        runtime in bundle.networks, f"it holds no {runtime} network; export it again with --format {runtime}"
    )
    network = open_network(runtime, bundle.networks[runtime])
    try:
        scores = score(network, bundle.card, bundle.known_hits)
    except Exception as error:  # each library has error classes of its own, with no common base
        raise UserError(f"the {runtime} runtime fails on the bundle's known answers: {error}") from None
    share = known_answer_error(scores, bundle.known_scores[runtime])
    require(
        share <= KNOWN_ANSWER_TOLERANCE,
        f"the known-answer check failed: the {runtime} runtime's scores are {share:.0%} off those at export; "
        "use the other runtime or another release of this one, or export the model again",
    )
    return network
