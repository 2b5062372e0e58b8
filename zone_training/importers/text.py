"""Waveforms as text: oscilloscopes (Rigol, Tektronix, PicoScope), AEwin exports and plain columns."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from edge.schema import require
from firmware_bridge.errors import UserError
from zone_training.importers import comsol
from zone_training.importers.arrays import array_captures
from zone_training.importers.capture import Capture, ImportOptions, Settings, numbered, require_short
from zone_training.importers.text_table import NUMBER, Table, plain_number, read_table
from zone_training.importers.units import VOLTS, even_step, is_axis, seconds_per, tidy_rate_hz

_CHANNEL = re.compile(r"\b(?:ch|channel|kanal|canal|canale|kanaal)[ _]?(\d+|[a-h])\b", re.IGNORECASE)
# Tektronix settings that may stand right above the titles or the samples.
_SETTING_NAMES = ("label", "firmware version", "probe attenuation", "vertical units", "vertical scale")
_TIME_NAMES = ("time", "zeit", "temps", "tiempo", "tempo", "tijd", "t", "x", "sequence")


def read(path: Path, options: ImportOptions) -> Iterator[Capture]:
    if comsol.is_comsol(path):
        yield from comsol.read(path, options)
        return
    is_one_record = not (options.axes or options.cut or options.samples)
    table = read_table(path, options.encoding, require_short if is_one_record else lambda _: None)
    if options.axes:
        yield from array_captures(path, table.values, None, None, options)
        return
    facts = _facts(table)
    yield _aewin(path, table, facts) if "time of test" in facts else _scope(path, table, facts, options)


def _facts(table: Table) -> dict[str, str]:
    """Settings written as `name: value` or `name,value`, by name in lower case."""
    facts = {}
    for cells in table.headings + table.notes:
        name, colon, value = " ".join(cells).partition(":")
        if colon and not any(NUMBER.fullmatch(word) for word in name.split()):
            facts[" ".join(name.lower().split())] = value.strip()
        if len(cells) > 1:
            facts.setdefault(cells[0].lower(), cells[1])
    return facts


def _number(facts: dict[str, str], name: str) -> float | None:
    if name not in facts:
        return None
    require(NUMBER.fullmatch(facts[name]), f"its '{name}' is '{facts[name]}', which is not a number")
    return float(plain_number(facts[name]))


def _pretrigger(start_s: float, interval_s: float, samples: int) -> int | None:
    """The trigger is at time 0. An axis that starts at 0 says nothing of it."""
    count = round(-start_s / interval_s)
    return count if 0 < count < samples else None


def _aewin(path: Path, table: Table, facts: dict[str, str]) -> Capture:
    values = table.values
    points = _number(facts, "number of data points per waveform") or len(values)
    require(
        len(values) == points,
        f"it has {len(values)} samples, but its header says {points:g}; export it again",
    )
    require(values.shape[1] <= 2, "it has more columns than a time and a value")
    interval_s, unit_s = _number(facts, "sample interval (seconds)"), seconds_per(facts.get("time units", ""))
    has_times = values.shape[1] == 2 and unit_s is not None
    settings = Settings(
        tidy_rate_hz(interval_s) if interval_s else None,
        VOLTS.get(facts.get("signal units", "").lower()),
        pretrigger=_pretrigger(values[0, 0] * (unit_s or 0), interval_s, len(values))
        if has_times and interval_s
        else None,
        channels=(int(_number(facts, "channel number") or 1),),
        is_triggered=True,
    )
    test = (path.parent, facts.get("source file name"))
    return Capture(values[None, :, -1], settings, _number(facts, "time of test") or 0.0, test)


def _headers(table: Table, facts: dict[str, str]) -> list[str]:
    """Each column's title and unit, which may stand on two lines. `facts` gains what stands beside them."""
    end = table.columns[-1] + 1
    titles = [
        cells for cells in table.headings[-2:] if len(cells) >= end and cells[0].lower() not in _SETTING_NAMES
    ]
    if len(titles) == 2:  # Rigol's start and increment
        facts |= {
            name.lower(): value for name, value in zip(*(cells[end:] for cells in titles), strict=False)
        }
    return [" ".join(cells[column] for cells in titles) for column in table.columns]


def _time_column(values: np.ndarray, headers: list[str]) -> int | None:
    for column, header in enumerate(headers if len(headers) > 1 else ()):
        if seconds_per(_unit(header, "")) or re.split(r"[\W_]+", header.lower())[0] in _TIME_NAMES:
            return column
    return 0 if len(headers) > 1 and is_axis(values[:, 0]) else None


def _timing(
    times: np.ndarray, header: str, facts: dict[str, str], given_hz: float | None
) -> tuple[float | None, float]:
    """The sample interval and the time of the first sample, in seconds."""
    require(is_axis(times), "its times do not rise from row to row; export it again, unsorted")
    if (increment_s := _number(facts, "increment")) and not seconds_per(_unit(header, "")):
        require(even_step(times) == 1, "its rows are not numbered one by one; export it again")
        return increment_s, (_number(facts, "start") or 0) + times[0] * increment_s
    stated_s = _number(facts, "sample interval")
    # Tektronix heads its seconds with TIME and no unit.
    if unit_s := seconds_per(_unit(header, facts.get("horizontal units", "s" if stated_s else ""))):
        return even_step(times * unit_s, stated_s or (given_hz and 1 / given_hz)), times[0] * unit_s
    step = even_step(times)
    require(
        given_hz,
        f"its first column rises in steps of {step:.6g} but has no unit of time; if those are seconds, "
        f"give --sample-rate-hz {1 / step:.6g}",
    )
    return None, 0.0


def _scope(path: Path, table: Table, facts: dict[str, str], options: ImportOptions) -> Capture:
    values, headers = table.values, _headers(table, facts)
    require(
        not any(re.search(r"[(\[][kM]?Hz[)\]]", header) for header in headers),
        "it holds a spectrum, not a waveform",
    )
    interval_s, start_s = _number(facts, "increment") or _number(facts, "sample interval"), 0.0
    if (column := _time_column(values, headers)) is not None:
        interval_s, start_s = _timing(values[:, column], headers.pop(column), facts, options.sample_rate_hz)
        values = np.delete(values, column, axis=1)
    signals = values.T
    require(
        np.isfinite(signals).all(), "it has NaN or infinite samples: the signal went off the scope's range"
    )
    units = [VOLTS.get(_unit(header, facts.get("vertical units", ""))) for header in headers]
    if any(units) and not all(units):
        raise UserError(
            f"its column '{headers[units.index(None)]}' is not in volts, as the others are; remove it"
        )
    settings = Settings(
        tidy_rate_hz(interval_s) if interval_s else None,
        1.0 if all(units) else None,
        pretrigger=_pretrigger(start_s, interval_s, len(values)) if interval_s else None,
        channels=_channels([facts["source"]] if len(headers) == 1 and "source" in facts else headers),
    )
    # Tektronix saves one acquisition as F0000CH1.CSV, F0000CH2.CSV and so on.
    sibling = re.fullmatch(r"(.+)ch\d", path.stem, re.IGNORECASE) if len(signals) == 1 else None
    volts = signals * np.array([[unit or 1] for unit in units])
    return Capture(volts, settings, math.nan, sibling and (path.parent, sibling[1]))


def _unit(header: str, otherwise: str) -> str:
    """The unit in `Time (ms)`, `CH1 [V]`, `X Second` or `time_s`."""
    words = re.findall(r"[^\s_/,()\[\]]+", header.lower())
    return words[-1] if words and (words[-1] in VOLTS or seconds_per(words[-1])) else otherwise.lower()


def _channels(headers: list[str]) -> tuple[int, ...]:
    """The instrument's numbers where every column has its own; PicoScope's channel A is 1."""
    names = [match[1].lower() for header in headers if (match := _CHANNEL.search(header))]
    numbers = tuple(int(name) if name.isdecimal() else ord(name) - ord("a") + 1 for name in names)
    return numbers if len(set(numbers) - {0}) == len(headers) else numbered(len(headers))
