"""Reading a label table, as people type it and spreadsheets save it."""

import csv
import difflib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.hits import TEXT_COLUMNS
from zone_training.hit_tool.sheets import as_typed
from zone_training.importers.capture import Labels
from zone_training.importers.text_table import NUMBER, plain_number, require_text
from zone_training.progress import say

KEYS = ("file", "hit", "index", "time_s", "start_s", "end_s", "cluster")
LABELS = (*TEXT_COLUMNS, "x_mm", "y_mm")
MAX_BYTES = 256 << 20
_NUMBERS = ("hit", "index", "time_s", "start_s", "end_s", "x_mm", "y_mm")
_ALIASES = {"filename": "file", "file_name": "file", "hit_number": "hit", "event": "hit"}
_UNITLESS = {"x": "x_mm", "y": "y_mm", "t": "time_s", "time": "time_s", "start": "start_s", "end": "end_s"}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand and more, or one and a bit
_TITLE_LINES = 20


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    file: str
    cluster: str
    numbers: dict[str, float]
    labels: Labels


@dataclass(frozen=True)
class LabelTable:
    rows: list[Row]
    time_step_s: float  # what the last digit of the times stands for


def read_labels(path: Path, encoding: str) -> LabelTable:
    require(
        path.stat().st_size <= MAX_BYTES, f"it is over {MAX_BYTES >> 20} MiB, too large for a label table"
    )
    require(path.suffix.lower() not in (".xlsx", ".xls", ".ods"), "save the sheet as CSV UTF-8")
    try:
        text = path.read_text(encoding)
    except UnicodeError:
        raise UserError(
            "its text is not UTF-8; save it as CSV UTF-8, or give --encoding cp1252 or utf-16"
        ) from None
    require_text(text)
    delimiter, header_line = _find_header(text)
    lines = _lines(text, delimiter, header_line)
    _, titles = next(lines)
    columns = _columns(titles, path)
    records = [(line, _record(line, cells, columns, len(titles))) for line, cells in lines if cells != titles]
    require(records, "it has no rows")
    _check_decimal_marks(records, delimiter)
    times = (Decimal(plain_number(record["time_s"])) for _, record in records if "time_s" in record)
    time_step_s = 10.0 ** min(0, min((int(time.as_tuple().exponent) for time in times), default=0))
    records.reverse()  # so that each can be dropped as its row is made
    return LabelTable([_row(*records.pop()) for _ in range(len(records))], time_step_s)


def _lines(text: str, delimiter: str, first: int) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that has any, from the `first` on."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if reader.line_num >= first and any(cells := [cell.strip() for cell in cells]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"line {reader.line_num}: {error}; is a quotation mark unclosed?") from None


def _name(title: str) -> str:
    name = re.sub(r"[\W_]+", "_", title.lower()).strip("_")
    return _ALIASES.get(name, name)


def _find_header(text: str) -> tuple[str, int]:
    """The delimiter and the line with which most columns are recognized. Titles may stand above."""
    lines = text[:100_000].split("\n")[:_TITLE_LINES]
    known = {*KEYS, *LABELS, *_UNITLESS}
    scores = {
        (delimiter, number): len(known & set(map(_name, line.split(delimiter))))
        for number, line in enumerate(lines, 1)
        for delimiter in sorted(",;\t|", key=line.count, reverse=True)
    }
    best = max(scores, key=scores.__getitem__)
    require(scores[best], f"it has no header line; name its columns, from {', '.join(KEYS + LABELS)}")
    return best


def _columns(titles: list[str], path: Path) -> dict[str, int]:
    names = [_name(title) for title in titles]
    absent = [name for name in KEYS + LABELS if name not in names]
    for title, name in zip(titles, names, strict=True):
        if name in KEYS + LABELS:
            require(names.count(name) == 1, f"it has two columns '{name}'; remove one")
            continue
        stem = _UNITLESS.get(re.sub(r"_(ms|us|µs|min|m|cm|in)$", "", name))
        for meant in [stem] if stem in absent else difflib.get_close_matches(name, absent, 1, cutoff=0.75):
            raise UserError(f"unknown column '{title}'; did you mean '{meant}'?")
    columns = {name: at for at, name in enumerate(names) if name in KEYS + LABELS}
    require(
        set(columns) & set(KEYS),
        "no column says which hit a row is for; add file, hit, time_s, or start_s and end_s",
    )
    require(set(columns) & set(LABELS), f"it has no column of labels; add one of {', '.join(LABELS)}")
    if ignored := [title for title, name in zip(titles, names, strict=True) if name and name not in columns]:
        say(f"{path}: columns not used: {', '.join(ignored)}")
    return columns


def _record(line: int, cells: list[str], columns: dict[str, int], width: int) -> dict[str, str]:
    require(
        not any(cells[width:]),
        f"line {line} has more cells than the header; with decimal commas, use semicolons between cells",
    )
    return {name: cells[at] for name, at in columns.items() if at < len(cells) and cells[at]}


def _check_decimal_marks(records: list[tuple[int, dict[str, str]]], delimiter: str) -> None:
    cells = [(line, name, record[name]) for line, record in records for name in _NUMBERS if name in record]
    for line, name, cell in cells:
        require(
            NUMBER.fullmatch(plain_number(cell)),
            f"line {line}: {name} is '{cell}'; write a plain number, with no unit or thousands separator",
        )
    certain = {mark for _, _, cell in cells for mark in ",." if mark in cell and not _GROUPED.fullmatch(cell)}
    marks = certain or {"," if delimiter == ";" else "."}
    for line, name, cell in cells:
        require(
            not _GROUPED.fullmatch(cell) or (name not in ("hit", "index") and marks == {cell[-4]}),
            f"line {line}: {name} '{cell}' may have a thousands separator; "
            f"write {cell[:-4]}{cell[-3:]} or {cell}0",
        )


def _row(line: int, record: dict[str, str]) -> Row:
    numbers = {name: float(plain_number(record[name])) for name in _NUMBERS if name in record}
    for one, other in (("x_mm", "y_mm"), ("start_s", "end_s")):
        require((one in numbers) == (other in numbers), f"line {line} has only one of {one} and {other}")
    labels: Labels = {name: as_typed(record[name]) for name in TEXT_COLUMNS if name in record}
    for name, text in labels.items():
        require(
            "\n" not in text,
            f"line {line}: its {name} runs over several lines; is a quotation mark unclosed?",
        )
    if "x_mm" in numbers:
        labels["xy_mm"] = (numbers["x_mm"], numbers["y_mm"])
    return Row(line, as_typed(record.get("file", "")), record.get("cluster", ""), numbers, labels)
