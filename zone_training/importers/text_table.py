"""A text file as heading lines and columns of numbers, however a spreadsheet has saved it."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterator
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
_BLOCK_CHARACTERS = 1 << 20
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


def read_table(path: Path, encoding: str) -> Table:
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
        blocks = _blocks(file, head[start:], delimiter, columns)
        return Table(rows[:start], notes, np.concatenate(list(blocks)), columns)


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
    else:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        ]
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
    block, number = [line for _, line in first], first[-1][0] + 1
    numbers = [number for number, _ in first]
    while block := block + file.readlines(_BLOCK_CHARACTERS):
        added = len(block) - len(numbers)
        numbers += range(number, number + added)
        lines = block if delimiter == "," else "".join(block).replace(",", ".").split("\n")
        try:
            with warnings.catch_warnings(action="ignore"):  # a block may be all blank
                values = np.loadtxt(
                    lines, delimiter=delimiter, usecols=columns, quotechar='"', comments=None, ndmin=2
                )
        except ValueError:
            filled = (each for each in zip(numbers, block, strict=True) if each[1].strip(_BLANK))
            values = np.array([_row(*each, delimiter, columns) for each in filled])
        yield values.reshape(-1, len(columns))
        block, numbers, number = [], [], number + added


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
