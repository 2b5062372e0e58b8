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
        self._can_be_either = self._is_noise.any() and not self._is_noise.all()
        self._cell_zones = cell_zones = np.array(readout.cell_zones or range(len(card.zones)), int)
        self._by_zone = np.argsort(cell_zones, kind="stable")[np.count_nonzero(cell_zones < 0) :]
        self._zones, self._zone_starts = np.unique(cell_zones[self._by_zone], return_index=True)
        self._cells_mm = np.array([complex(*xy) for xy in readout.cell_xy_mm], np.complex64)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The calibrated probability behind each score of a zone, a cell or "unknown"."""
        scores = scores[:, : self._place_scores]
        if self._readout.scores == "probabilities":
            scores = np.log(np.maximum(scores, 1e-12))
        weights = scores - np.maximum.reduce(scores, 1, keepdims=True)
        weights /= self._readout.temperature
        np.exp(weights, out=weights)
        weights /= np.add.reduce(weights, 1, keepdims=True)
        return weights

    def decide(self, scores: np.ndarray) -> Decisions:
        kind = self._kind(scores[:, self._place_scores :]) if len(self._is_noise) else None
        if not len(self._zones):
            nothing = np.zeros(len(scores))
            return Decisions(nothing.astype(int), nothing, nothing.astype(bool), None, kind)
        # The floor keeps a best zone and a position for a hit that is all but certainly unknown.
        cells = self.probabilities(scores)[:, : len(self._cell_zones)] + 1e-30
        zones = np.add.reduceat(cells.take(self._by_zone, axis=1), self._zone_starts, axis=1)
        best_zone = self._zones[zones.argmax(axis=1)]
        confidence = np.minimum(np.fmax.reduce(zones, 1, initial=0), 1)  # NaN gives 0
        located = (confidence >= self._readout.min_confidence) & (confidence > 0)
        if kind is not None:
            located &= ~self._is_noise[kind]
        return Decisions(best_zone, confidence, located, self._position(cells, best_zone), kind)

    def _kind(self, logits: np.ndarray) -> np.ndarray:
        """Noise counts toward no alert, so a hit is called that only when noise is clearly the likelier."""
        if not self._can_be_either:
            return logits.argmax(axis=1)
        weights = np.exp(logits - np.maximum.reduce(logits, 1, keepdims=True))
        is_noise = np.add.reduce(weights * (self._is_noise - _NOISE_CERTAINTY), 1, keepdims=True) > 0
        return np.where(is_noise == self._is_noise, logits, -np.inf).argmax(axis=1)

    def _position(self, cells: np.ndarray, best_zone: np.ndarray) -> np.ndarray | None:
        if not len(self._cells_mm):
            return None
        # The mean over the whole map would land between two rival peaks, where the source is not.
        peak = (cells * (self._cell_zones == best_zone[:, None])).argmax(axis=1)
        away_mm = np.abs(self._cells_mm - self._cells_mm[peak, None])
        cells *= away_mm <= _PEAK_RADIUS_CELLS * self._readout.cell_pitch_mm
        moments = cells[:, None] @ self._cells_mm[:, None].view(np.float32)
        return moments[:, 0] / np.add.reduce(cells, 1, keepdims=True)
