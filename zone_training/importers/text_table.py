"""A text file as heading lines and columns of numbers, however a spreadsheet has saved it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from edge.schema import require
from firmware_bridge.errors import UserError

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_HEAD_LINES = 200
_TAIL_ROWS = 10  # of the head, which show the layout
_BLOCK_CHARACTERS = 1 << 16
_MAX_LINE_CHARACTERS = 1 << 16
_BLANK = ' \t\r\n,;"\x1a\xa0'
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+(,\d+)?([eE][-+]?\d+)?\s*")
_STARTS_WITH_NUMBER = re.compile(r'[\s",;]*[-+.\d]')
_SIDE_COLUMNS = 3  # Tektronix puts its settings beside the samples


@dataclass(frozen=True)
class Table:
    headings: list[list[str]]  # the cells of the lines above the numbers
    notes: list[list[str]]  # the cells beside them
    values: np.ndarray  # rows × columns
    columns: list[int]  # which cells of a line those are


def require_text(head: str) -> None:
    require("\0" not in head, "it is not UTF-8 text; save it as CSV UTF-8, or give --encoding (utf-16?)")


def plain_number(text: str) -> str:
    return text.replace(",", ".").replace("\u2212", "-").replace("\xa0", " ")


def read_table(path: Path, encoding: str, check_rows: Callable[[int], None]) -> Table:
    """`check_rows` gets the number of rows so far, and may refuse the file before its end."""
    with path.open(encoding=encoding, errors="replace") as file:
        require_text(file.read(100))
        file.seek(0)
        head = list(_head(file))
        require(head, "it is empty")
        require(
            max(len(line) for _, line in head) <= _MAX_LINE_CHARACTERS,
            "its lines are too long for a table with a row per sample; save it as a NumPy or MATLAB array",
        )
        delimiter = _delimiter([line for _, line in head])
        rows = [_cells(line, delimiter) for _, line in head]
        start, columns = _body(rows)
        notes = [row[: columns[0]] for row in rows[start:] if any(row[: columns[0]])]
        blocks, count = [], 0
        for block in _blocks(file, head[start:], delimiter, columns):
            blocks.append(block)
            check_rows(count := count + len(block))
        return Table(rows[:start], notes, np.concatenate(blocks), columns)


def _head(file: TextIO) -> Iterator[tuple[int, str]]:
    """The first lines that are not blank, with their numbers, until the samples are well under way."""
    run = 0
    for number, line in enumerate(islice(file, _HEAD_LINES), 1):
        if line.strip(_BLANK):
            yield number, line
            run = run + 1 if _STARTS_WITH_NUMBER.match(line) else 0
            if run == _TAIL_ROWS:
                return


def _delimiter(lines: list[str]) -> str | None:
    """None is blank space."""
    sample = lines[max(len(lines) // 2, len(lines) - _TAIL_ROWS) :]
    for mark in ";\t":
        if sum(mark in line.strip(" ") for line in sample) > len(sample) / 2:
            return mark
    text = "".join(sample)
    if "," not in text or sum(bool(re.search(r"\d +[-+]?\d", line)) for line in sample) > len(sample) / 2:
        return None
    if all(_DECIMAL_COMMA.fullmatch(line) for line in sample):
        # "3,25" is one number, or two. Two need a first column that counts, as times and sample numbers do.
        firsts = [float(line.split(",")[0]) for line in sample]
        return "," if all("," in line for line in sample) and (np.diff(firsts) > 0).all() else ";"
    return ","


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None:
        cells = re.findall(r"[^\s(\[]+(?:\s*[(\[].*?[)\]])?|[(\[].*?[)\]]", line.replace('"', " "))
    elif '"' in line:
        cells = [*map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))]
    else:
        cells = [*map(str.strip, line.split(delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _body(rows: list[list[str]]) -> tuple[int, list[int]]:
    """The first row of samples, and their columns."""
    first = _SIDE_COLUMNS if any(len(row) > 4 and row[0].lower() == "record length" for row in rows) else 0
    numeric = [
        tuple(
            at for at, cell in enumerate(row) if at >= first and NUMBER.fullmatch(plain_number(cell).strip())
        )
        for row in rows
    ]
    layouts = Counter(columns for columns in numeric[-_TAIL_ROWS:] if columns)
    columns, count = layouts.most_common(1)[0] if layouts else ((), 0)
    require(count > 2, "it holds no columns of numbers, so no waveform")
    # A row that starts with a number is a sample, even if the rest of it is not.
    return next(
        at for at, found in enumerate(numeric) if found[:1] == columns[:1] and _is_sample(rows[at], found)
    ), list(columns)


def _is_sample(row: list[str], numeric: tuple[int, ...]) -> bool:
    """Unlike a setting such as `Points,1200`."""
    return numeric[0] in (0, _SIDE_COLUMNS) or not any(row[: numeric[0]]) or len(numeric) > 1


def _blocks(
    file: TextIO, first: list[tuple[int, str]], delimiter: str | None, columns: list[int]
) -> Iterator[np.ndarray]:
    """NumPy reads a plain block. Any other goes row by row, which is slow but can name the line at fault."""
    number, filled = first[0][0], dict(first)
    text = "".join(filled.get(at, "\n") for at in range(number, first[-1][0] + 1))
    while text := text + file.read(_BLOCK_CHARACTERS) + file.readline():
        lines = (text if delimiter == "," else text.replace(",", ".")).split("\n")
        try:
            if text.strip(_BLANK):
                yield np.loadtxt(
                    lines, delimiter=delimiter, usecols=columns, quotechar='"', comments=None, ndmin=2
                )
        except ValueError:
            numbered = enumerate(text.split("\n"), number)
            yield np.array(
                [_row(at, line, delimiter, columns) for at, line in numbered if line.strip(_BLANK)]
            )
        text, number = "", number + len(lines) - 1


def _row(number: int, line: str, delimiter: str | None, columns: list[int]) -> list[float]:
    cells = _cells(line, delimiter)
    values = []
    for column in columns:
        cell = cells[column] if column < len(cells) else ""
        try:
            values.append(float(plain_number(cell)))
        except ValueError:
            hint = "the signal went off the scope's range" if "∞" in cell else "mend or remove that line"
            raise UserError(f"line {number}, column {column + 1}: '{cell}' is not a number; {hint}") from None
    return values
