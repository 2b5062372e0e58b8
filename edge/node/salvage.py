"""Setting a corrupt store aside, and reading what can still be read of it."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from edge.node import store

_ALERTS_AT_ONCE = 100
_DAMAGE = (sqlite3.Error, ValueError, TypeError)


def set_aside(path: Path) -> Path | None:
    if not path.exists():
        return None
    aside = path.with_name(f"corrupt-{time.time_ns()}.sqlite")
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    return aside


def set_aside_names(path: Path) -> list[str]:
    return sorted(aside.name for aside in path.parent.glob("corrupt-*.sqlite"))


def state(path: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with suppress(*_DAMAGE), closing(_connect(path)) as database:
        store.read_state(database, found)
    return found


def alerts(path: Path) -> Iterator[list[store.Alert]]:
    """The sound alerts, in lists. A damaged page ends a scan, so they are read from both ends."""
    for order in ("ASC", "DESC"):
        found: list[store.Alert] = []
        is_whole = False
        with suppress(*_DAMAGE), closing(_connect(path)) as database:
            for number, time_s, text in database.execute(f"SELECT * FROM alerts ORDER BY number {order}"):
                with suppress(*_DAMAGE):
                    json.loads(text)
                    found.append((int(number), float(time_s), text))
                if len(found) == _ALERTS_AT_ONCE:
                    yield sorted(found)
                    found = []
            is_whole = True
        if found:
            yield sorted(found)
        if is_whole:
            return


def _connect(path: Path) -> sqlite3.Connection:
    database = store.connect(path)
    database.execute("PRAGMA writable_schema = ON")  # reads on when the file is shorter than its header says
    return database
