"""Giving events their labels, from a table or from folder names."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.hits import TEXT_COLUMNS
from zone_training.importers.capture import Labels
from zone_training.importers.label_table import LabelTable, Row
from zone_training.importers.spool import Event

_LOUDER = 2  # 6 dB


def folder_labels(path: Path, pattern: str) -> Labels:
    """`kind/zone` takes the kind from the folder above the file's own, and the zone from that."""
    names = pattern.lower().replace(",", "/").strip("/").split("/")
    require(
        len(set(names) & set(TEXT_COLUMNS)) == len(names),
        f"--folder-labels {pattern}: name the folders around each file, as in zone or kind/zone",
    )
    return dict(zip(names[::-1], path.absolute().parent.parts[:0:-1], strict=False))


class _Scope:
    """The events of one file, or of all."""

    def __init__(self, events: list[Event]) -> None:
        self.events = events
        self._timed = sorted(
            (event for event in events if math.isfinite(event.time_s)), key=lambda e: e.time_s
        )
        self._times_s = [event.time_s for event in self._timed]

    def between(self, start_s: float, end_s: float) -> list[Event]:
        require(self._timed, "the recordings have no times; name hits by file or by hit")
        return self._timed[bisect_left(self._times_s, start_s) : bisect_right(self._times_s, end_s)]

    def nearest_s(self, time_s: float) -> float:
        return min(self._times_s, key=lambda other_s: abs(other_s - time_s))


class Labeller:
    def __init__(
        self, table: LabelTable, events: list[Event], window_s: float, peak_volts: Callable[[Event], float]
    ) -> None:
        self._table, self._window_s, self._peak_volts = table, window_s, peak_volts
        self._all = _Scope(events)
        by_path = defaultdict(list)
        for event in events:
            for path in {piece.path for piece in event.pieces}:
                by_path[path].append(event)
        self._scopes = {path: _Scope(each) for path, each in by_path.items()}
        self._paths: dict[tuple[str, ...], list[Path]] = defaultdict(list)  # by name, then folder by folder
        depth = max((len(_parts(row.file)) for row in table.rows if row.file), default=0)
        for path in by_path if depth else ():
            folders = [part.casefold() for part in path.absolute().parts[-2::-1]]
            for name in {path.name.casefold(), path.stem.casefold()}:
                for count in range(min(depth, 1 + len(folders))):
                    self._paths[name, *folders[:count]].append(path)
        indexes = {row.numbers["index"] for row in table.rows if "index" in row.numbers}
        require(
            not indexes
            or 0 in indexes
            or any(len(scope.events) in indexes for scope in (self._all, *self._scopes.values())),
            "its 'index' may count from 0 or from 1; call the column 'hit', and count from 1",
        )
        self._first_index = int(0 not in indexes)

    def apply(self) -> None:
        """A row that names no hit gives its labels to the rows of its cluster."""
        heads: dict[str, Labels] = defaultdict(dict)
        given: dict[tuple[int, str], int] = {}
        rows = sorted(self._table.rows, key=_names_hits)
        for row in rows:
            try:
                if _names_hits(row):
                    targets = [event.labels for event in self._events(row)]
                    labels = heads.get(row.cluster, {}) | row.labels
                else:
                    require(row.cluster or not row.labels, "it does not say which hit it is for")
                    targets, labels = [heads[row.cluster]], row.labels
                for target in targets:
                    for name, value in labels.items():
                        line = given.setdefault((id(target), name), row.line)
                        if line != row.line and target[name] != value:
                            raise UserError(f"its {name} differs from that of line {line}, for the same hit")
                        target[name] = value
            except UserError as error:
                raise UserError(f"line {row.line}: {error}") from None
        require(given, "none of its rows has a label; fill in a zone, a kind or a position")

    def _events(self, row: Row) -> list[Event]:
        scope, numbers = self._scope(row.file) if row.file else self._all, row.numbers
        if "hit" in numbers or "index" in numbers:
            number = numbers["hit"] if "hit" in numbers else numbers["index"] + 1 - self._first_index
            require(
                number.is_integer() and 1 <= number <= len(scope.events),
                f"there is no hit {number:.10g}; hits count from 1 to {len(scope.events)}",
            )
            event = scope.events[int(number) - 1]
            is_elsewhen = abs(numbers.get("time_s", math.nan) - event.time_s) > max(
                self._window_s, self._table.time_step_s
            )
            require(
                not is_elsewhen,
                f"hit {number:.0f} is at {event.time_s:.7f} s; is the table for other recordings?",
            )
            return [event]
        if "time_s" in numbers:
            return [self._at(scope, numbers["time_s"])]
        if "start_s" in numbers:
            events = scope.between(numbers["start_s"], numbers["end_s"])
            require(events, "no hit lies between its start_s and end_s")
            _require_one_clock(events)
            return events
        return scope.events

    def _scope(self, name: str) -> _Scope:
        parts = _parts(name)
        require(parts[:1] in self._paths, f"'{name}' is not among the files that gave hits")
        for depth in range(1, len(parts) + 1):
            if len(paths := self._paths.get(parts[:depth], [])) < 2:
                break
        require(
            len(paths) == 1, f"several files are called '{parts[0]}'; write the folder and the ending too"
        )
        return self._scopes[paths[0]]

    def _at(self, scope: _Scope, time_s: float) -> Event:
        """The nearest event; or for a time with few digits, the clearly loudest that it may stand for."""
        step_s = self._table.time_step_s
        reach_s = max(self._window_s, step_s)
        near = scope.between(time_s - reach_s, time_s + reach_s)
        if not near:
            raise UserError(
                f"no hit is at {time_s:.12g} s; the nearest is at {scope.nearest_s(time_s):.7f} s"
            )
        _require_one_clock(near)
        if step_s <= self._window_s or len(near) == 1:
            return min(near, key=lambda event: abs(event.time_s - time_s))
        *_, second, loudest = sorted(near, key=self._peak_volts)
        require(
            self._peak_volts(loudest) >= _LOUDER * self._peak_volts(second),
            f"{time_s:.12g} s may mean the hit at {loudest.time_s:.7f} s or at {second.time_s:.7f} s; "
            "give all digits",
        )
        return loudest


def _names_hits(row: Row) -> bool:
    return bool(row.file or row.numbers.keys() - {"x_mm", "y_mm"})


def _parts(file: str) -> tuple[str, ...]:
    """Its name, and then its folders, outwards."""
    return tuple(file.replace("\\", "/").casefold().removesuffix(".pridb").split("/"))[::-1]


def _require_one_clock(events: list[Event]) -> None:
    require(
        len({event.pieces[0].clock for event in events}) == 1,
        "several recordings have hits at that time; add a column 'file'",
    )
