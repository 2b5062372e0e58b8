"""CSV in which a name stays text: a spreadsheet would run one that starts like a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from firmware_bridge.files import write_whole

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@lru_cache(maxsize=4096)
def as_text(name: str) -> str:
    return f"'{name}" if _FORMULA.match(name) else name


def as_typed(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> int:
    """Return the number of rows. None and NaN leave a cell empty."""
    count = 0
    with write_whole(path) as file:
        # Without the byte-order mark, Excel garbles names that are not ASCII.
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        writer = csv.writer(text)
        writer.writerow(header)
        for row in rows:
            writer.writerow(
                [as_text(cell) if isinstance(cell, str) else cell if cell == cell else None for cell in row]
            )
            count += 1
        text.detach()
    return count
