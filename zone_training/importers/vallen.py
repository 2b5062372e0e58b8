"""Vallen transient databases."""

import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from vallenae.io import decode_data_blob

from edge.schema import require
from zone_training.importers.capture import Capture, ImportOptions, Settings

UNCALIBRATED_KEY = "Uncalibrated"  # our own exports may set it in tr_globalinfo
_QUERY = "SELECT Time, Data, DataFormat, SampleRate, TR_mV, Pretrigger, Thr, Chan FROM view_tr_data"


def read(path: Path, options: ImportOptions) -> Iterator[Capture]:
    # Without `immutable`, SQLite wants to write beside the file, which an archive does not allow.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)) as database:
        marked = database.execute("SELECT 1 FROM tr_globalinfo WHERE Key = ?", (UNCALIBRATED_KEY,))
        gain_db = None if marked.fetchone() else 0.0
        for time_s, blob, encoding, *stated in database.execute(_QUERY):
            counts = decode_data_blob(blob, encoding, 1, raw=True)
            yield Capture(counts[None], _settings(gain_db, *stated), time_s, path)


@lru_cache(maxsize=4096)
def _settings(
    gain_db: float | None, rate_hz: int, count_mv: float, pretrigger: int, threshold_uv: float, channel: int
) -> Settings:
    require(rate_hz, f"a record of channel {channel} has no sample rate; the database is damaged")
    threshold_db = round(20 * math.log10(threshold_uv), 2) if threshold_uv else None
    scale = count_mv * 1e-3 if count_mv else None
    return Settings(rate_hz, scale, gain_db, pretrigger, threshold_db, channels=(channel,), is_triggered=True)
