"""A node's store, read for export while the node may be running."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from edge.node import store
from edge.schema import build, require
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Hits
from firmware_bridge.stream import Description, hits_from

StoredHit = dict[str, Any]
_BATCH_VALUES = 1 << 20
_BATCH_HITS = 1000
_PERIOD = "WHERE time_s >= ? AND time_s < ?"
_TABLES = ("waveforms", "evidence")
_IS_KEPT = " OR ".join(f"number IN (SELECT hit FROM {table})" for table in _TABLES)
_WAVEFORM = " UNION ALL ".join(
    f"SELECT description, payload FROM {table} WHERE hit = :number" for table in _TABLES
)


class StoredHits:
    """The hits of a period, as they were when the reading began."""

    def __init__(self, database: sqlite3.Connection, period_s: tuple[float, float]) -> None:
        self._database, self._period_s = database, period_s
        self.count = store.scalar(database, f"SELECT count(*) FROM hits {_PERIOD}", *period_s)
        self.columns = [column[0] for column in database.execute("SELECT * FROM hits LIMIT 0").description]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        return self._database.execute(f"SELECT * FROM hits {_PERIOD} ORDER BY number", self._period_s)

    def batches(self, needs_waveform: bool = False) -> Iterator[tuple[list[StoredHit], Hits | None]]:
        """Runs of hits in order of time, each with its waveforms if the store still has them."""
        descriptions = {
            number: build(Description, json.loads(text))
            for number, text in self._database.execute("SELECT number, json FROM descriptions")
        }
        query = (
            f"SELECT *, {_IS_KEPT} AS is_kept FROM hits {_PERIOD} AND is_kept >= ? ORDER BY time_s, number"
        )
        records = map(self._record, self._database.execute(query, (*self._period_s, needs_waveform)))
        for (number, size), run in groupby(records, key=lambda record: (record[1], len(record[2]))):
            while part := list(islice(run, min(_BATCH_HITS, _BATCH_VALUES // (size + 1) + 1))):
                stored = [hit for hit, _, _ in part]
                if number is None:
                    yield stored, None
                    continue
                hits = hits_from(descriptions[number], [payload for _, _, payload in part])
                yield stored, replace(hits, time_s=np.array([hit["time_s"] for hit in stored]))

    def _record(self, row: tuple[Any, ...]) -> tuple[StoredHit, int | None, bytes]:
        """A hit, the number of its description, and its payload."""
        *values, is_kept = row
        kept = self._database.execute(_WAVEFORM, {"number": row[0]}).fetchone() if is_kept else (None, b"")
        return dict(zip(self.columns, values, strict=True)), kept[0], kept[1]


@contextmanager
def open_store(source: Path, period_s: tuple[float, float]) -> Iterator[StoredHits]:
    path = source / store.FILE_NAME if source.is_dir() else source
    require(
        path.exists(),
        f"{path}: no such store; name a node's state folder, its {store.FILE_NAME}, or a hit file",
    )
    try:
        with closing(store.connect(path)) as database:
            database.execute("BEGIN")
            store.check(database, path, is_whole=False)
            yield StoredHits(database, period_s)
    except (sqlite3.Error, json.JSONDecodeError) as error:
        raise UserError(
            f"{path}: cannot read it as a node's store ({error}); if it is one, export as the "
            "node's user, or from a copy of its folder"
        ) from None


def with_node_labels(stored: list[StoredHit], hits: Hits) -> Hits:
    texts = {name: np.array([hit[name] or "" for hit in stored]) for name in ("zone", "kind")}
    xy_mm = np.array([(hit["x_mm"], hit["y_mm"]) if hit["zone"] else (None, None) for hit in stored], float)
    return replace(hits, zone=texts["zone"], kind=texts["kind"], xy_mm=xy_mm)
