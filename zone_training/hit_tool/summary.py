"""A set of hits in words."""

from collections import Counter
from pathlib import Path

import numpy as np

from edge.node.messages import printable
from firmware_bridge.hits import TEXT_COLUMNS, Hits

_MOST_NAMES = 24


def headline(path: Path, hits: Hits) -> str:
    """All that can be said without looking at the samples."""
    stated = hits.acquisition
    lines = [
        f"{path}: {counted(len(hits), 'hit')}, {counted(hits.channels, 'channel')}, "
        f"{hits.samples:,} samples at {stated.sample_rate_hz:,.10g} Hz "
        f"({duration(hits.samples / stated.sample_rate_hz)})",
        field(
            "Scale",
            f"{stated.volts_per_count:.6g} V a count, "
            + (
                "at the sensor"
                if stated.calibrated
                else "uncalibrated: the gain is unknown (import with --gain-db)"
            ),
        ),
        field("Pretrigger", "unknown" if stated.pretrigger is None else f"{stated.pretrigger} samples"),
        field("Threshold", "unknown" if stated.threshold_db is None else f"{stated.threshold_db:g} dB"),
    ]
    for name in TEXT_COLUMNS:
        if (column := getattr(hits, name)) is not None and (column != "").any():
            lines.append(field(f"{name.title()}s", tally(column)))
    if hits.xy_mm is not None and len(placed := hits.xy_mm[np.isfinite(hits.xy_mm).all(axis=1)]):
        (left, low), (right, high) = placed.min(axis=0), placed.max(axis=0)
        extent = f"x {left:.4g} to {right:.4g} mm, y {low:.4g} to {high:.4g} mm"
        lines.append(field("Positions", f"{counted(len(placed), 'hit')}, {extent}"))
    return "\n".join(lines)


def field(title: str, text: str) -> str:
    return f"  {title:<12}{text}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(names: np.ndarray) -> str:
    counts = Counter(names.tolist())
    ordered = sorted(counts, key=lambda name: (not name, name.zfill(12) if name.isdecimal() else name))
    listed = [f"{printable(name) or 'unlabelled'} ({counts[name]:,})" for name in ordered[:_MOST_NAMES]]
    return ", ".join(listed) + (f" and {len(counts) - _MOST_NAMES} more" if len(counts) > _MOST_NAMES else "")


def time_unit(seconds: float) -> tuple[float, str]:
    return (1e-6, "µs") if seconds < 5e-3 else (1e-3, "ms") if seconds < 5 else (1, "s")


def duration(seconds: float) -> str:
    unit_s, name = time_unit(seconds)
    return f"{seconds / unit_s:.4g} {name}"
