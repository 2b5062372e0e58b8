"""Keeping the store under its size limit. What goes first is stated in docs/node.md."""

import math
import sqlite3

from edge.node.store import scalar

_HIT_ROW_BYTES = 130
_ALERT_BYTES = 500
_ROWS_SHARE = 0.5  # hit rows may take this much before they push out the newest waveforms
_RECENT_SHARE = 0.1  # kept for the newest waveforms, which the next alert will want as evidence
_MAX_ROUNDS = 20  # bounds one commit's delay after a limit was lowered; the next commit goes on
_MAX_ROUND_BYTES = 4 << 20
_PLAIN_HITS = "SELECT number FROM hits WHERE number NOT IN (SELECT hit FROM evidence) ORDER BY number"


def used_bytes(database: sqlite3.Connection) -> int:
    pages = scalar(database, "PRAGMA page_count") - scalar(database, "PRAGMA freelist_count")
    return pages * scalar(database, "PRAGMA page_size")


def prune(database: sqlite3.Connection, target_bytes: int, settled_alerts: int) -> None:
    """Delete until `target_bytes` are in use. Alerts numbered after `settled_alerts` always stay."""
    for _ in range(_MAX_ROUNDS):
        excess = used_bytes(database) - target_bytes
        if excess <= 0:
            return
        # Taking a little extra spares most commits the work.
        wanted = min(excess + target_bytes // 100, _MAX_ROUND_BYTES)
        if not _prune_once(database, wanted, target_bytes, settled_alerts):
            return


def shrink(database: sqlite3.Connection) -> None:
    """Give free pages and the journal back to the disk."""
    pages = _MAX_ROUNDS * _MAX_ROUND_BYTES // scalar(database, "PRAGMA page_size")
    database.executescript(f"PRAGMA incremental_vacuum({pages}); PRAGMA wal_checkpoint(TRUNCATE)")


def _prune_once(database: sqlite3.Connection, wanted: int, target_bytes: int, settled_alerts: int) -> bool:
    newest = scalar(database, "SELECT max(number) FROM hits")
    oldest = scalar(database, f"{_PLAIN_HITS} LIMIT 1") or newest
    rows_are_many = (newest - oldest) * _HIT_ROW_BYTES > _ROWS_SHARE * target_bytes
    recent = _RECENT_SHARE * target_bytes // _waveform_bytes(database, "waveforms", "DESC")
    return bool(
        (rows_are_many and _delete_hits(database, wanted))
        or _delete_waveforms(database, "waveforms", wanted, newest - int(recent))
        or (_alerts_are_many(database, target_bytes) and _delete_alerts(database, wanted, settled_alerts))
        or _delete_waveforms(database, "evidence", wanted, newest - int(recent))
        or _delete_waveforms(database, "waveforms", wanted, newest)
        or _delete_waveforms(database, "evidence", wanted, newest)
        or _delete_hits(database, wanted)
        or _delete_alerts(database, wanted, settled_alerts)
        or _delete_oldest(database, "listening", "rowid", math.ceil(wanted / 50), math.inf)
    )


def _alerts_are_many(database: sqlite3.Connection, target_bytes: int) -> bool:
    span = scalar(database, "SELECT (SELECT max(number) FROM alerts) - (SELECT min(number) FROM alerts)")
    return span * _ALERT_BYTES > target_bytes / 4


def _waveform_bytes(database: sqlite3.Connection, table: str, order: str) -> int:
    size = scalar(database, f"SELECT length(payload) FROM {table} ORDER BY hit {order} LIMIT 1")
    return size * 4 // 3 + 16  # pages are never quite full


def _delete_waveforms(database: sqlite3.Connection, table: str, wanted: int, through_hit: int) -> int:
    count = math.ceil(wanted / _waveform_bytes(database, table, "ASC"))
    return _delete_oldest(database, table, "hit", count, through_hit)


def _delete_alerts(database: sqlite3.Connection, wanted: int, through: int) -> int:
    return _delete_oldest(database, "alerts", "number", math.ceil(wanted / _ALERT_BYTES), through)


def _delete_oldest(database: sqlite3.Connection, table: str, key: str, count: int, through: float) -> int:
    oldest = f"SELECT {key} FROM {table} WHERE {key} <= ? ORDER BY {key} LIMIT ?"
    return database.execute(f"DELETE FROM {table} WHERE {key} IN ({oldest})", (through, count)).rowcount


def _delete_hits(database: sqlite3.Connection, wanted: int) -> int:
    count = math.ceil(wanted / _HIT_ROW_BYTES)
    last = scalar(database, f"SELECT max(number) FROM ({_PLAIN_HITS} LIMIT ?)", count)
    database.execute("DELETE FROM waveforms WHERE hit <= ?", (last,))
    query = "DELETE FROM hits WHERE number <= ? AND number NOT IN (SELECT hit FROM evidence)"
    return database.execute(query, (last,)).rowcount
