"""Making a Vallen pridb and its tradb."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from vallenae.io import PriDatabase, TraDatabase

from edge.schema import require
from firmware_bridge.errors import UserError


@contextmanager
def new_databases(output: Path) -> Iterator[tuple[sqlite3.Connection, sqlite3.Connection]]:
    """Both files appear only once both are whole."""
    paths = [output.with_suffix(suffix) for suffix in (".pridb", ".tradb")]
    for path in paths:
        # An instrument's own files have these endings too, and cannot be made again.
        require(not path.exists(), f"{path} exists; remove it, or give another name")
    output.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=output.parent) as folder:
        partials = [Path(folder, f"hits{path.suffix}") for path in paths]
        try:
            PriDatabase.create(str(partials[0]))
            TraDatabase.create(str(partials[1]))
            with (
                closing(sqlite3.connect(partials[0])) as pridb,
                closing(sqlite3.connect(partials[1])) as tradb,
            ):
                for database in (pridb, tradb):
                    database.execute("PRAGMA journal_mode = OFF")
                yield pridb, tradb
                _finish(pridb, tradb)
        except sqlite3.OperationalError as error:
            raise UserError(f"{output}: cannot write it ({error})") from None
        for partial, path in zip(partials, paths, strict=True):
            partial.replace(path)


def _finish(pridb: sqlite3.Connection, tradb: sqlite3.Connection) -> None:
    pridb_id, tradb_id = (f"{{{uuid.uuid4()}}}".upper() for _ in range(2))
    for database, prefix, facts in (
        (pridb, "ae", {"FileID": pridb_id}),
        (tradb, "tr", {"FileID": tradb_id, "ReferenceID": pridb_id}),
    ):
        sets, records = database.execute(f"SELECT count(*), count(TRAI) FROM {prefix}_data").fetchone()
        entries = (facts | {"ValidSets": sets, "TRAI": records}).items()
        database.executemany(f"INSERT OR REPLACE INTO {prefix}_globalinfo VALUES (?, ?)", entries)
        database.commit()
