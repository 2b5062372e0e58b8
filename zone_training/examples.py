"""Training examples: network inputs, each with a target probability for every score."""

from collections.abc import Callable

import numpy as np

from edge.model_card import Kind
from edge.preprocess import Preprocessing
from zone_training import augment
from zone_training.augment import Rng
from zone_training.recordings import NO_ZONE, Recordings
from zone_training.synthesis import Drawn, Synthesizer
from zone_training.trainer import Examples, hit_inputs
from zone_training.waves.sources import KINDS

MIN_CONFIDENCE = 0.8
_DRAWS, _DRAW_HITS = 14, 64  # a lot; the hits of one draw share a wave speed
_OVERLAPS, _RETRIGGERS, _STRANGERS, _RECORDED = 32, 24, 40, 32  # these make a lot up to 1,024

Places = Callable[[np.ndarray, np.ndarray], np.ndarray]  # targets, from zone indices and positions


def kinds_to_learn(recordings: Recordings | None, simulated: tuple[str, ...] = ()) -> tuple[Kind, ...]:
    """The simulated kinds first, then the others among the hits. One kind alone is nothing to learn."""
    measured = {}
    if recordings:
        measured = dict(zip(recordings.kind.tolist(), recordings.is_noise.tolist(), strict=True))
    names = [*simulated, *sorted(set(measured) - {"", *simulated})]
    kinds = tuple(Kind(name, measured.get(name, False), name not in measured) for name in names)
    return kinds if len(kinds) > 1 else ()


def kinds_summary(kinds: tuple[Kind, ...]) -> str:
    names = (
        kind.name + " (noise)" * kind.is_noise + " (simulated only)" * kind.simulated_only for kind in kinds
    )
    return f"It names these kinds: {', '.join(names)}."


class Lessons:
    def __init__(self, settings: Preprocessing, places: Places, kinds: tuple[Kind, ...] = ()) -> None:
        self.settings, self.kinds, self._places = settings, kinds, places
        self._kind_names = np.array([kind.name for kind in kinds], str)
        damage = np.array([not kind.is_noise for kind in kinds], np.float32)
        self._any_damage = damage / max(damage.sum(), 1)

    def inputs(self, volts: np.ndarray) -> np.ndarray:
        return hit_inputs(volts, self.settings)

    def recorded(self, recordings: Recordings, count: int, rng: Rng) -> Examples:
        chosen = recordings[recordings.sample_rows(count, rng)]
        volts = augment.augmented(chosen.volts, rng)
        return self._examples(volts, chosen.zone_index, chosen.xy_mm, chosen.kind)

    def recorded_and_strange(
        self, recordings: Recordings, rng: Rng, few: Recordings | None = None
    ) -> Examples:
        """A lot from `recordings`, with a smaller share from `few`."""
        like = recordings.volts[rng.integers(len(recordings), size=24)]
        lot = [self.recorded(recordings, 488, rng), self._strangers(like, rng)]
        return _joined([*lot, self.recorded(few, 256, rng)] if few else lot)

    def simulated(self, synthesizers: list[Synthesizer], recordings: Recordings | None, rng: Rng) -> Examples:
        """Mostly clean hits, with a little of all else that triggers a front end."""
        draws = [
            synthesizers[which].draw(_DRAW_HITS, rng)
            for which in rng.integers(len(synthesizers), size=_DRAWS)
        ]
        synthesizer = synthesizers[rng.integers(len(synthesizers))]
        lot = [self._drawn(drawn) for drawn in (*draws, synthesizer.overlapping(_OVERLAPS, rng))]
        lot.append(self._unknown(synthesizer.retriggers(_RETRIGGERS, rng).volts, np.full(_RETRIGGERS, "")))
        lot.append(self._strangers(draws[0].volts[:_STRANGERS], rng))
        if not recordings:
            return _joined([*lot, self._drawn(synthesizer.draw(_RECORDED, rng))])
        # Measured noise has no simulation to lean on, so it gets half of the measured share.
        parts = recordings.noise_and_damage
        return _joined([*lot, *(self.recorded(part, _RECORDED // len(parts), rng) for part in parts)])

    def _strangers(self, like: np.ndarray, rng: Rng) -> Examples:
        return self._unknown(*augment.strangers(like, self.settings.window.pretrigger or 0, rng))

    def _drawn(self, drawn: Drawn) -> Examples:
        return self._examples(
            drawn.volts, np.full(len(drawn.kind), NO_ZONE), drawn.xy_mm, np.array(KINDS)[drawn.kind]
        )

    def _unknown(self, volts: np.ndarray, kind: np.ndarray) -> Examples:
        return self._examples(volts, np.full(len(volts), NO_ZONE), np.full((len(volts), 2), np.nan), kind)

    def _examples(
        self, volts: np.ndarray, zone_index: np.ndarray, xy_mm: np.ndarray, kind: np.ndarray
    ) -> Examples:
        kinds = (kind[:, None] == self._kind_names).astype(np.float32)
        kinds[kind == ""] = self._any_damage  # whatever it is, it must not be dismissed as noise
        return self.inputs(volts), np.hstack([self._places(zone_index, xy_mm), kinds])


def _joined(lot: list[Examples]) -> Examples:
    inputs, targets = zip(*lot, strict=True)
    return np.concatenate(inputs), np.concatenate(targets)
