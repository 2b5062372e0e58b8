"""Completing what a file says with the options. Nothing is guessed."""

import math
from dataclasses import replace
from functools import lru_cache

from edge.schema import require
from zone_training.importers.capture import ImportOptions, Settings

RATE_TOLERANCE = 1e-4


@lru_cache(maxsize=4096)
def settle(stated: Settings, options: ImportOptions) -> Settings:
    """Settings with a rate and a scale. The gain, if known, has been taken out, and is 0."""
    rate_hz = _one_value(stated.sample_rate_hz, options.sample_rate_hz, "--sample-rate-hz")
    scale = _one_value(stated.volts_per_count, options.volts_per_count, "--volts-per-count")
    needs = [
        *["sample rate; give --sample-rate-hz"] * (rate_hz is None),
        *["scale; give --volts-per-count (1 for values in volts)"] * (scale is None),
    ]
    require(not needs, "it states no " + ". It states no ".join(needs))
    assert scale is not None
    gain_db = _one_value(stated.gain_db, options.gain_db, "--gain-db")
    threshold_db = stated.threshold_db
    if threshold_db is not None and stated.gain_db is None:
        threshold_db -= gain_db or 0
    return replace(
        stated,
        sample_rate_hz=rate_hz,
        volts_per_count=scale / 10 ** ((gain_db or 0) / 20),
        gain_db=None if gain_db is None else 0.0,
        pretrigger=options.pretrigger if stated.pretrigger is None else stated.pretrigger,
        threshold_db=threshold_db if options.threshold_db is None else options.threshold_db,
    )


def _one_value(stated: float | None, given: float | None, option: str) -> float | None:
    if stated is None or given is None:
        return given if stated is None else stated
    fact = f"it states {stated:.7g}" if stated else "its volts are already those at the sensor"
    require(
        math.isclose(stated, given, rel_tol=1e-3),
        f"{option} is {given:.7g}, but {fact}; leave the option out",
    )
    return stated
