"""Comparing int8 with float, by what the node would report for each hit."""

import time
from dataclasses import dataclass

import numpy as np

from edge.locator import LocatedHit, Locator
from firmware_bridge.hits import Hits

# Rounding may tip a near-tie, which costs no accuracy on average. It must not overturn a clear answer.
CLEAR_CONFIDENCE = 0.7  # the runner-up is then at least 0.4 behind
MAX_OVERTURNED = 0.005
MAX_CHANGED = 0.05
MAX_CONFIDENCE_SHIFT = 0.05


@dataclass(frozen=True)
class KindComparison:
    hits: int
    same: int
    labelled: int
    right_float: int
    right_int8: int

    def fault(self) -> str | None:
        changed, lost = self.hits - self.same, self.right_float - self.right_int8
        if changed > max(1, MAX_CHANGED * self.hits):
            return (
                f"it changes the kind of {changed} of {self.hits} hits "
                f"(the limit is {MAX_CHANGED:.0%}, or one hit)"
            )
        if _beyond_chance(lost, self.labelled, changed):
            return f"it names the wrong kind for {lost} more of {self.labelled} hits"
        return None


@dataclass(frozen=True)
class Comparison:
    hits: int
    same: int  # with the same best zone
    located: int  # that get a zone in float
    changed: int  # of those, with another best zone
    overturned: int  # of those, with a clear answer in float
    confidence_shift: float  # the mean size of the change
    position_shift_mm: float | None  # the median
    labelled: int
    right_float: int
    right_int8: int
    kinds: KindComparison | None = None

    def fault(self) -> str | None:
        """Which limit int8 breaks, if any. One hit alone breaks none."""
        if self.overturned > max(1, MAX_OVERTURNED * self.hits):
            return (
                f"it overturns float's clear answer for {self.overturned} of {self.hits} hits "
                f"(the limit is {MAX_OVERTURNED:.1%}, or one hit)"
            )
        if self.changed > max(1, MAX_CHANGED * self.located):
            return (
                f"it changes the zone of {self.changed} of {self.located} hits "
                f"(the limit is {MAX_CHANGED:.0%}, or one hit)"
            )
        if self.confidence_shift > MAX_CONFIDENCE_SHIFT:
            return (
                f"it moves confidence by {self.confidence_shift:.2f} on average "
                f"(the limit is {MAX_CONFIDENCE_SHIFT})"
            )
        lost = self.right_float - self.right_int8
        if _beyond_chance(lost, self.labelled, self.hits - self.same):
            return f"it gets {lost} more of {self.labelled} hits wrong, which is more than chance explains"
        return self.kinds.fault() if self.kinds else None


def _beyond_chance(lost: int, labelled: int, changed: int) -> bool:
    """Tipped near-ties go either way like tosses of a coin, so chance explains only so large a loss."""
    return lost > max(1, MAX_OVERTURNED * labelled, 3 * changed**0.5)


def compare(
    exact: list[LocatedHit],
    rounded: list[LocatedHit],
    labels: np.ndarray | None,
    kind_labels: np.ndarray | None = None,
) -> Comparison:
    def columns(field: str) -> tuple[np.ndarray, np.ndarray]:
        return np.array([hit[field] for hit in exact]), np.array([hit[field] for hit in rounded])

    kinds = None
    if exact[0].get("kind") is not None:
        named, renamed = columns("kind")
        stated = np.full(len(exact), "") if kind_labels is None else np.char.lower(kind_labels)
        counts = named == renamed, stated != "", named == stated, renamed == stated
        kinds = KindComparison(len(exact), *(int(each.sum()) for each in counts))
    if exact[0]["best_zone"] is None:
        return Comparison(len(exact), len(exact), 0, 0, 0, 0, None, 0, 0, 0, kinds)
    labels = np.full(len(exact), "") if labels is None else labels
    zones, new_zones = columns("best_zone")
    confidence, new_confidence = columns("confidence")
    located = np.array([hit["zone"] is not None for hit in exact])
    differs = zones != new_zones
    shift_mm = None
    if exact[0]["x_mm"] is not None:
        shift_mm = float(np.median(np.hypot(np.subtract(*columns("x_mm")), np.subtract(*columns("y_mm")))))
    return Comparison(
        hits=len(exact),
        same=int((~differs).sum()),
        located=int(located.sum()),
        changed=int((differs & located).sum()),
        overturned=int((differs & (confidence >= CLEAR_CONFIDENCE)).sum()),
        confidence_shift=float(np.abs(confidence - new_confidence).mean()),
        position_shift_mm=shift_mm,
        labelled=int((labels != "").sum()),
        right_float=int((zones == labels).sum()),
        right_int8=int((new_zones == labels).sum()),
        kinds=kinds,
    )


def latency_us(locator: Locator, hits: Hits, batch_hits: int, budget_s: float = 0.1) -> float:
    """The median time per hit, from its samples to a located hit."""
    batch = hits[np.arange(batch_hits) % len(hits)]
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget_s:
        start = time.perf_counter()
        locator.locate(batch)
        times.append(time.perf_counter() - start)
    return float(np.median(times)) / batch_hits * 1e6
