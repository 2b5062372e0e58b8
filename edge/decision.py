"""From a network's scores to a zone, a confidence, a position and a kind."""

from dataclasses import dataclass

import numpy as np

from edge.model_card import ModelCard

_PEAK_RADIUS_CELLS = 1.6  # takes in the eight cells around the peak
_NOISE_CERTAINTY = 0.6


@dataclass(frozen=True, eq=False)
class Decisions:
    """A row per hit."""

    best_zone: np.ndarray  # index into the card's zones; 0 for a model of kinds alone
    confidence: np.ndarray
    located: np.ndarray  # False where the model cannot tell or the hit is noise, and it gets no zone
    xy_mm: np.ndarray | None
    kind: np.ndarray | None  # index into the readout's kinds


class Decider:
    def __init__(self, card: ModelCard) -> None:
        self._readout = readout = card.readout
        self._place_scores = card.score_count - len(readout.kinds)
        self._is_noise = np.array([kind.is_noise for kind in readout.kinds], bool)
        cell_zones = np.array(readout.cell_zones or range(len(card.zones)))
        self._membership = (cell_zones[:, None] == np.arange(len(card.zones))).astype(np.float32)
        self._cell_xy_mm = np.array(readout.cell_xy_mm, np.float32) if readout.cell_xy_mm else None
        if self._cell_xy_mm is not None:
            cells = self._cell_xy_mm[:, 0] + 1j * self._cell_xy_mm[:, 1]
            self._around = np.abs(cells[:, None] - cells) <= _PEAK_RADIUS_CELLS * readout.cell_pitch_mm

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The calibrated probability behind each score of a zone, a cell or "unknown"."""
        scores = scores[:, : self._place_scores]
        if self._readout.scores == "probabilities":
            scores = np.log(np.maximum(scores, 1e-12))
        weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / np.float32(self._readout.temperature))
        return weights / weights.sum(axis=1, keepdims=True)

    def decide(self, scores: np.ndarray) -> Decisions:
        kind = self._kind(scores[:, self._place_scores :]) if len(self._is_noise) else None
        if not len(self._membership):
            nothing = np.zeros(len(scores))
            return Decisions(nothing.astype(int), nothing, nothing.astype(bool), None, kind)
        # The floor keeps a best zone and a position for a hit that is all but certainly unknown.
        cells = self.probabilities(scores)[:, : len(self._membership)] + np.float32(1e-30)
        zones = cells @ self._membership
        best_zone = zones.argmax(axis=1)
        confidence = np.minimum(np.nan_to_num(zones.max(axis=1)), 1)
        located = (confidence >= self._readout.min_confidence) & (confidence > 0)
        if kind is not None:
            located &= ~self._is_noise[kind]
        return Decisions(best_zone, confidence, located, self._position(cells, best_zone), kind)

    def _kind(self, logits: np.ndarray) -> np.ndarray:
        """Noise counts toward no alert, so a hit is called that only when noise is clearly the likelier."""
        if self._is_noise.all() or not self._is_noise.any():
            return logits.argmax(axis=1)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        is_noise = weights[:, self._is_noise].sum(axis=1) > _NOISE_CERTAINTY * weights.sum(axis=1)
        return np.where(is_noise[:, None] == self._is_noise, logits, -np.inf).argmax(axis=1)

    def _position(self, cells: np.ndarray, best_zone: np.ndarray) -> np.ndarray | None:
        if self._cell_xy_mm is None:
            return None
        # The mean over the whole map would land between two rival peaks, where the source is not.
        peak = (cells * self._membership.T[best_zone]).argmax(axis=1)
        weights = cells * self._around[peak]
        return weights @ self._cell_xy_mm / weights.sum(axis=1, keepdims=True)
