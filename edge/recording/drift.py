"""Fresh breaks against the deployed bundle, and against the calibration's amplitudes."""

import math
import statistics
from pathlib import Path
from typing import NamedTuple

from edge.locator import LocatedHit
from edge.recording.breaks import amplitudes_db
from edge.recording.plan import Target
from firmware_bridge.hit_file import load_hits

_LEAST_RIGHT_SHARE = 0.75
_MOST_CHANGE_DB = 6.0
_FEWEST_BREAKS = 3


class Trial(NamedTuple):
    target: Target
    located: LocatedHit
    change_db: float | None  # against the calibration's break at that point

    @property
    def is_right(self) -> bool:
        return bool(self.located["zone"] == self.target.zone)

    @property
    def error_mm(self) -> float | None:
        if self.target.xy_mm is None or self.located["x_mm"] is None:
            return None
        return math.dist(self.target.xy_mm, (self.located["x_mm"], self.located["y_mm"]))

    def __str__(self) -> str:
        zone, best = self.located["zone"], self.located["best_zone"]
        found = f"no zone (likeliest {best})" if zone is None else f"zone {zone}"
        off = "" if self.error_mm is None else f", {self.error_mm:.0f} mm off"
        mark = "right" if self.is_right else "WRONG"
        return f"{mark}: {found}, confidence {self.located['confidence']:.2f}{off}"


def calibration_levels_db(path: Path) -> dict[Target, float]:
    if not path.exists():
        return {}
    hits = load_hits(path)
    if hits.zone is None or hits.xy_mm is None:
        return {}
    rows = zip(hits.zone, hits.xy_mm.tolist(), amplitudes_db(hits), strict=True)
    return {Target(zone, (x, y)): level_db for zone, (x, y), level_db in rows}


def verdict(trials: list[Trial], calibration: Path) -> tuple[bool, list[str]]:
    """Whether all is as at calibration, and the sentences that say so."""
    if len(trials) < _FEWEST_BREAKS:
        return False, [f"No verdict: that takes at least {_FEWEST_BREAKS} breaks."]
    right = sum(trial.is_right for trial in trials)
    lines = [f"{trial.target}: {trial}" for trial in trials]
    lines.append(f"{right} of {len(trials)} breaks got their zone.")
    if errors_mm := [trial.error_mm for trial in trials if trial.error_mm is not None]:
        lines.append(f"The median error is {statistics.median(errors_mm):.0f} mm.")
    changes_db = [trial.change_db for trial in trials if trial.change_db is not None]
    change_db = statistics.median(changes_db or [0])
    if changes_db:
        lines.append(f"Amplitudes are {change_db:+.0f} dB from those in {calibration}.")
    else:
        lines.append(f"Amplitudes were not compared, as {calibration} does not hold these points.")
    if abs(change_db) > _MOST_CHANGE_DB:
        return False, [
            *lines,
            "DRIFTED: the sensitivity has changed. Check the sensor's bond, cable and gain.",
        ]
    if right < _LEAST_RIGHT_SHARE * len(trials):
        cause = "the structure has changed, or the sensor has moved" if changes_db else "sensor or structure"
        return False, [*lines, f"DRIFTED: {cause}. Inspect both, then record and fit again."]
    return True, [*lines, "No drift found."]
