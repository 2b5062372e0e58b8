"""Training examples: network inputs, each with a target probability for every score."""

from collections.abc import Callable

import numpy as np

from edge.preprocess import Preprocessing, network_input
from zone_training import augment
from zone_training.augment import Rng
from zone_training.recordings import Recordings
from zone_training.synthesis import Synthesizer
from zone_training.trainer import Examples

MIN_CONFIDENCE = 0.8
_DRAWS, _DRAW_HITS = 14, 64  # a lot; the hits of one draw share a wave speed
_OVERLAPS, _RETRIGGERS, _STRANGERS, _RECORDED = 32, 24, 40, 32  # in each lot

Targets = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from zone indices and positions


def sample_rows(recordings: Recordings, count: int, rng: Rng) -> np.ndarray:
    """Every zone equally often, however many hits it has."""
    _, zone, sizes = np.unique(recordings.zone_index, return_inverse=True, return_counts=True)
    return rng.choice(len(recordings), count, p=1 / sizes[zone] / len(sizes))


class Lessons:
    def __init__(self, settings: Preprocessing, targets: Targets) -> None:
        self.settings, self._targets = settings, targets

    def inputs(self, volts: np.ndarray) -> np.ndarray:
        return network_input(volts, self.settings)

    def recorded(self, recordings: Recordings, count: int, rng: Rng) -> Examples:
        chosen = recordings[sample_rows(recordings, count, rng)]
        return self.inputs(augment.augmented(chosen.volts, rng)), self._targets(
            chosen.zone_index, chosen.xy_mm
        )

    def recorded_and_strange(
        self, recordings: Recordings, rng: Rng, few: Recordings | None = None
    ) -> Examples:
        """A lot from `recordings`, with a smaller share from `few`."""
        like = recordings.volts[rng.integers(len(recordings), size=24)]
        lot = [self.recorded(recordings, 488, rng), self._unknown(self._strangers(like, rng))]
        return _joined([*lot, self.recorded(few, 256, rng)] if few else lot)

    def simulated(self, synthesizers: list[Synthesizer], recordings: Recordings | None, rng: Rng) -> Examples:
        """Mostly clean hits, with a little of all else that triggers a front end."""
        lot = []
        for _ in range(_DRAWS):
            synthesizer = synthesizers[rng.integers(len(synthesizers))]
            drawn = synthesizer.draw(_DRAW_HITS, rng)
            lot.append(self._at(drawn.volts, drawn.xy_mm))
        overlaps = synthesizer.overlapping(_OVERLAPS, rng)
        lot.append(self._at(overlaps.volts, overlaps.xy_mm))
        lot.append(self._unknown(synthesizer.retriggers(_RETRIGGERS, rng).volts))
        lot.append(self._unknown(self._strangers(drawn.volts[:_STRANGERS], rng)))
        if recordings:
            lot.append(self.recorded(recordings, _RECORDED, rng))
        return _joined(lot)

    def _strangers(self, like: np.ndarray, rng: Rng) -> np.ndarray:
        return augment.strangers(like, self.settings.window.pretrigger or 0, rng)

    def _at(self, volts: np.ndarray, xy_mm: np.ndarray) -> Examples:
        return self.inputs(volts), self._targets(np.full(len(volts), -1), xy_mm)

    def _unknown(self, volts: np.ndarray) -> Examples:
        return self._at(volts, np.full((len(volts), 2), np.nan))


def _joined(lot: list[Examples]) -> Examples:
    inputs, targets = zip(*lot, strict=True)
    return np.concatenate(inputs), np.concatenate(targets)
