"""COMSOL's text exports: tables with a row per time, and data with a column per time."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edge.schema import require
from zone_training.importers.capture import Capture, ImportOptions, Settings, numbered
from zone_training.importers.units import VOLTS, even_step, is_axis, seconds_per, tidy_rate_hz
from zone_training.progress import say

_FEWEST_STEPS = 16
_AT_TIME = re.compile(
    r"([^\s,;\"]+)(?: \(([^@]*)\))? @ (?:\d+: )?t=([-+.\deE]+)(?: ?([mµμun]?s)\b(?! [(@]))?"
)
_TIME_COLUMN = re.compile(r"%\s*(?:Time|t) \((\S+)\)")


def is_comsol(path: Path) -> bool:
    with path.open("rb") as file:
        return re.search(rb"% Version\W+COMSOL", file.read(2000)) is not None


def read(path: Path, options: ImportOptions) -> Iterator[Capture]:
    """Each point and expression is a channel."""
    lines = path.read_text(options.encoding, "replace").splitlines()
    header = [line for line in lines if line.startswith("%")][-1]
    rows = [re.sub(r"[,;]", " ", line) for line in lines if line.strip() and not line.startswith("%")]
    require(rows, "this COMSOL export holds no values, so no waveform")
    values = np.loadtxt(rows, ndmin=2)
    if columns := _AT_TIME.findall(header):
        times, unit_s, signals, units = _by_column(values, columns, options.variable)
    else:
        match = _TIME_COLUMN.match(header)
        require(
            match,
            "this COMSOL export has no time axis, so it holds no waveform; export a time-dependent study",
        )
        assert match is not None
        times, unit_s, signals = values[:, 0], seconds_per(match[1]), values[:, 1:].T
        units = re.findall(r"\w \(([^()]*)\)", header[match.end() :])
    require(
        len(times) >= _FEWEST_STEPS and is_axis(times),
        f"this COMSOL export has {len(times)} time steps, so it holds no waveform; export every "
        "time step at the sensor's point",
    )
    step = even_step(times)
    require(
        unit_s or options.sample_rate_hz,
        f"its times, in steps of {step:.6g}, have no unit; if they are seconds, "
        f"give --sample-rate-hz {1 / step:.6g}",
    )
    scale = VOLTS.get(units[0].lower()) if len(set(units)) == 1 else None
    if scale is None and options.volts_per_count:
        say(f"{path}: --volts-per-count is taken as volts per {' or '.join(sorted(set(units))) or 'unit'}")
    rate_hz = tidy_rate_hz(step * unit_s) if unit_s else None
    yield Capture(signals, Settings(rate_hz, scale, channels=numbered(len(signals))))


def _by_column(
    values: np.ndarray, columns: list[tuple[str, ...]], chosen: str | None
) -> tuple[np.ndarray, float | None, np.ndarray, list[str]]:
    names = np.array([column[0] for column in columns])
    expressions = list(dict.fromkeys(names.tolist()))
    require(chosen in (None, *expressions), f"it has no expression '{chosen}', only {', '.join(expressions)}")
    picks = [np.flatnonzero(names == name) for name in ([chosen] if chosen else expressions)]
    times = np.array([float(columns[at][2]) for at in picks[0]])
    signals = np.concatenate([values[:, -len(columns) :][:, pick] for pick in picks])
    return times, seconds_per(columns[0][3]), signals, [columns[pick[0]][1] for pick in picks]
