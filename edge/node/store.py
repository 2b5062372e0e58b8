"""The SQLite store: its format, and reading and writing it (docs/formats.md)."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any
from zlib import crc32

from edge.node.messages import to_json
from edge.schema import build
from firmware_bridge.errors import UserError
from firmware_bridge.files import write_whole
from firmware_bridge.stream import Description, Record

FORMAT_VERSION = 1
FILE_NAME = "store.sqlite"
HIT_FIELDS = (
    *("zone", "best_zone", "confidence", "x_mm", "y_mm", "kind", "kind_simulated"),
    *("amplitude_db", "rise_time_s", "duration_s", "counts", "energy_eu"),
)
MAINTENANCE_KIND = "maintenance"  # of hits in a maintenance period, which have no zone
_WAVEFORM_COLUMNS = "hit INTEGER PRIMARY KEY, description INTEGER NOT NULL, payload BLOB NOT NULL"
_SCHEMA = f"""
PRAGMA page_size = 8192;
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE hits (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, time_s REAL NOT NULL, model TEXT NOT NULL,
    zone TEXT, best_zone TEXT, confidence REAL, x_mm REAL, y_mm REAL, kind TEXT, kind_simulated INTEGER,
    amplitude_db REAL, rise_time_s REAL, duration_s REAL, counts INTEGER, energy_eu REAL
);
CREATE TABLE waveforms ({_WAVEFORM_COLUMNS});
CREATE TABLE evidence ({_WAVEFORM_COLUMNS});
CREATE TABLE descriptions (number INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE alerts (number INTEGER PRIMARY KEY, time_s REAL NOT NULL, json TEXT NOT NULL);
CREATE TABLE listening (id TEXT PRIMARY KEY, start_s REAL NOT NULL, end_s REAL NOT NULL);
CREATE TABLE state (key TEXT PRIMARY KEY, checksum INTEGER NOT NULL, json TEXT NOT NULL);
"""
_ROWS_AT_ONCE = 16
_WHOLE_CHECK_BYTES = 32 << 20  # checking a larger store would hold up the start

Alert = tuple[int, float, str]  # number, time_s, json


class CorruptStoreError(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


@dataclass
class Batch:
    """What one transaction writes."""

    hits: list[tuple[Any, ...]] = field(default_factory=list)
    waveforms: list[tuple[int, Record]] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    evidence: set[int] = field(default_factory=set)
    listening: dict[str, tuple[float, float]] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)


def is_corruption(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    # The plain error is a missing table or column: the statements themselves are fixed.
    return code in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
        sqlite3.SQLITE_ERROR,
        sqlite3.SQLITE_CONSTRAINT,
    )


def connect(path: Path, mode: str = "ro") -> sqlite3.Connection:
    """Open a store. Any number of readers may do so while a node runs."""
    database = sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", timeout=1, uri=True)
    database.text_factory = lambda text: text.decode(errors="replace")
    return database


def open_for_writing(path: Path, journal_bytes: int) -> sqlite3.Connection:
    if not path.exists():
        _create(path)
    database = connect(path, "rw")
    try:
        check(database, path, is_whole=path.stat().st_size <= _WHOLE_CHECK_BYTES)
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
            "PRAGMA temp_store = MEMORY; PRAGMA cache_size = -128; PRAGMA busy_timeout = 50;"
            f"PRAGMA wal_autocheckpoint = {journal_bytes // 2 // 8192};"
            f"PRAGMA journal_size_limit = {journal_bytes};"
        )
    except BaseException:
        database.close()
        raise
    return database


def check_version(database: sqlite3.Connection, path: Path) -> None:
    version = scalar(database, "PRAGMA user_version")
    if version < 1:
        raise CorruptStoreError("it is empty, or not a store")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format version {version}, newer than {FORMAT_VERSION}; upgrade aezone")


def check(database: sqlite3.Connection, path: Path, is_whole: bool) -> None:
    check_version(database, path)
    for scope in ("1",) if is_whole else ("state", "alerts"):
        if (verdict := scalar(database, f"PRAGMA quick_check({scope})")) != "ok":
            raise CorruptStoreError(" ".join(verdict.split())[:200])


def scalar(database: sqlite3.Connection, query: str, *values: object) -> Any:
    """The first value that a query gives, or 0 if it gives none."""
    row = database.execute(query, values).fetchone()
    return row[0] if row and row[0] is not None else 0


def read_state(database: sqlite3.Connection, into: dict[str, Any]) -> dict[str, Any]:
    """`into` gets every sound entry, even when others are damaged."""
    damaged = []
    for key, checksum, text in database.execute("SELECT key, checksum, json FROM state"):
        if crc32(f"{key}{text}".encode()) == checksum:
            into[key] = json.loads(text)
        else:
            damaged.append(key)
    if damaged:
        raise CorruptStoreError(f"its entry {damaged[0]!r} fails its checksum")
    return into


def read_alerts(database: sqlite3.Connection, after: int, limit: int) -> list[Alert]:
    query = "SELECT number, time_s, json FROM alerts WHERE number > ? ORDER BY number LIMIT ?"
    return database.execute(query, (after, limit)).fetchall()


def read_record(database: sqlite3.Connection, hit: int) -> Record | None:
    """A hit's waveform, if it is still kept. The front end's clock is not, and reads 0."""
    query = (
        "SELECT json, payload FROM (SELECT * FROM waveforms WHERE hit = :hit UNION ALL "
        "SELECT * FROM evidence WHERE hit = :hit) JOIN descriptions ON number = description"
    )
    row = database.execute(query, {"hit": hit}).fetchone()
    return Record(build(Description, json.loads(row[0])), 0.0, row[1]) if row else None


def write(database: sqlite3.Connection, batch: Batch) -> None:
    """Add a batch to the open transaction. Writing it twice does no harm, should a commit end in doubt."""
    _insert(database, "hits", batch.hits)
    descriptions = {id(record.description): record.description for _, record in batch.waveforms}
    numbers = {key: _description_number(database, description) for key, description in descriptions.items()}
    waveforms = [(hit, numbers[id(record.description)], record.payload) for hit, record in batch.waveforms]
    _insert(database, "waveforms", waveforms)
    evidence = [(hit,) for hit in sorted(batch.evidence)]
    database.executemany("INSERT OR REPLACE INTO evidence SELECT * FROM waveforms WHERE hit = ?", evidence)
    database.executemany("DELETE FROM waveforms WHERE hit = ?", evidence)
    _insert(database, "alerts", batch.alerts)
    _insert(database, "listening", [(key, *span) for key, span in batch.listening.items()])
    texts = {key: to_json(value) for key, value in batch.state.items()}
    _insert(database, "state", [(key, crc32(f"{key}{text}".encode()), text) for key, text in texts.items()])


def _insert(database: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many rows to a statement where there are enough, since each statement waits its turn for the GIL."""
    if not rows:
        return
    marks = f"({','.join('?' * len(rows[0]))})"
    statement, whole = f"INSERT OR REPLACE INTO {table} VALUES {marks}", len(rows) - len(rows) % _ROWS_AT_ONCE
    for start in range(0, whole, _ROWS_AT_ONCE):
        values = list(chain.from_iterable(rows[start : start + _ROWS_AT_ONCE]))
        database.execute(statement + f",{marks}" * (_ROWS_AT_ONCE - 1), values)
    database.executemany(statement, rows[whole:])


def _description_number(database: sqlite3.Connection, description: Description) -> int:
    text = to_json(asdict(description))
    database.execute("INSERT OR IGNORE INTO descriptions (json) VALUES (?)", (text,))
    return scalar(database, "SELECT number FROM descriptions WHERE json = ?", text)


def _create(path: Path) -> None:
    """A store appears whole or not at all, so that an empty file is known for damage."""
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    with closing(sqlite3.connect(":memory:")) as database, write_whole(path) as file:
        database.executescript(_SCHEMA)
        file.write(database.serialize())
