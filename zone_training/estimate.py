"""Splitting hits so that an accuracy estimate means something, and saying what it means."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from zone_training.augment import Rng
from zone_training.recordings import NO_ZONE, Recordings

_MOST_FOLDS = 5
_POINTS_FOR_COVERAGE = 4  # a zone with fewer is sampled at points, not covered


@dataclass(frozen=True)
class Folds:
    number: np.ndarray  # for each hit
    held_out: str  # what the folds keep apart
    caveat: str

    def masks(self) -> list[np.ndarray]:
        return [self.number == fold for fold in np.unique(self.number)]


def split(recordings: Recordings, rng: Rng, most: int = _MOST_FOLDS) -> Folds:
    """Keep groups apart where that leaves every zone something to learn from; else positions; else hits."""
    zone, points = recordings.zone_index, recordings.points()
    zones = np.unique(zone[zone != NO_ZONE])
    placed = np.isfinite(recordings.xy_mm[zone != NO_ZONE]).all()
    fewest_points = min(len(set(points[zone == each])) for each in zones)
    if not placed:
        caveat = (
            "The hits give no positions. If they repeat a few points, this shows only that those points "
            "are recognized, not that a source between them is placed correctly."
        )
    elif fewest_points < _POINTS_FOR_COVERAGE:
        caveat = (
            f"The hits repeat {len(set(points[zone != NO_ZONE]))} points, so this shows only that "
            "those points are recognized, not that a source between them is placed correctly."
        )
    else:
        caveat = ""
    names, group = np.unique(recordings.group, return_inverse=True)
    if len(set(group[zone != NO_ZONE]) - set(np.flatnonzero(names == ""))) > 1:
        if all(len(set(group[zone == each])) > 1 for each in zones):
            number = _deal(group, zone, most, rng)
            if all(len(set(number[zone == each])) > 1 for each in zones):
                if not caveat and len(set(zip(points, group, strict=True))) > len(set(points)):
                    caveat = "The groups share their points, so this shows only that those are recognized."
                return Folds(number, "groups", caveat)
        caveat += " Some zone lies within one group, so groups could not be kept apart."
    if placed and fewest_points >= _POINTS_FOR_COVERAGE:
        return Folds(_deal(points, zone, most, rng), "positions", caveat.strip())
    return Folds(_deal(np.arange(len(zone)), zone, most, rng), "hits", caveat.strip())


def split_kinds(numbered: Recordings, rng: Rng, most: int = _MOST_FOLDS) -> Folds:
    """For hits that are numbered by kind."""
    folds = split(numbered, rng, most)
    leaks = folds.held_out != "groups" and len(set(numbered.group.tolist()) - {""}) > 1
    caveat = "Some kind lies within one group, so this may show only that the groups are told apart."
    return Folds(folds.number, folds.held_out, caveat if leaks else "")


def _deal(unit: np.ndarray, zone: np.ndarray, folds: int, rng: Rng) -> np.ndarray:
    """Deal units (groups, points or hits) into folds like cards, zone by zone."""
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), zone[first]))
    return (np.argsort(order) % folds)[unit]


def share_text(right: int, total: int) -> str:
    """With Wilson's interval, since a few dozen hits say little."""
    share, spread = right / total, 1.96**2 / total
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = ((share + spread / 2 + sign * half) / (1 + spread) for sign in (-1, 1))
    # Rounded outward, or thousands of hits would give an interval that misses the share itself.
    interval = f"{max(math.floor(100 * low), 0)}% to {min(math.ceil(100 * high), 100)}%"
    return f"{right} of {total} ({share:.1%}; 95% interval {interval})"


def fit_temperature(logits: np.ndarray, wanted: np.ndarray) -> float:
    """The divisor that makes the probability of the `wanted` scores (a mask) match how often they win."""
    logits = logits.astype(float)
    doubt = 1 / (len(logits) + 2)  # a few hits, all right, do not prove certainty

    def surprise(log_temperature: float) -> float:
        chance = (special.softmax(logits / math.exp(log_temperature), axis=1) * wanted).sum(axis=1)
        chance = np.clip(chance, 1e-9, 1 - 1e-9)
        return -float(np.mean((1 - doubt) * np.log(chance) + doubt * np.log1p(-chance)))

    return math.exp(optimize.minimize_scalar(surprise, bounds=(-1.5, 2.5)).x)


def fit_match_scale(matches: np.ndarray, zone_index: np.ndarray) -> tuple[float, float]:
    """How sharply a better match wins, and the match below which a hit is more likely a stranger.

    A held-out hit with its own zone struck out stands in for a source at a point that was never taught.
    """
    known = zone_index != NO_ZONE
    own = np.arange(matches.shape[1]) == zone_index[:, None]
    strangers = np.where(own, -1, matches)

    def surprise(values: np.ndarray) -> float:
        sharpness, level = math.exp(values[0]), values[1]
        taught, untaught = (
            special.log_softmax(np.pad((rows - level) * sharpness, ((0, 0), (0, 1))), axis=1)
            for rows in (matches[known], strangers)
        )
        return -0.85 * taught[:, :-1][own[known]].mean() - 0.15 * untaught[:, -1].mean()

    start = [math.log(20), float(np.median(strangers.max(axis=1)))]
    fitted = optimize.minimize(surprise, start, bounds=[(math.log(3), math.log(60)), (0, 1)]).x
    return math.exp(fitted[0]), float(fitted[1])
