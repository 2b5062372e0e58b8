"""A node's store with a known history, written without running a node."""

import json
from contextlib import closing
from dataclasses import asdict

import numpy as np

from edge.node import drawing, store
from edge.node.messages import iso_time

START_S = 1_700_006_400.0  # 2023-11-15, at midnight
DAY_S = 86_400.0
_BATCH_HITS = 50_000


def alert(number, time_s, level, zone=None, cause=None):
    kind = "zone" if zone else "system" if cause else "unlocated"
    fields = {"id": f"a{number}", "time": iso_time(time_s), "type": kind, "zone": zone, "level": level}
    return number, time_s, json.dumps(fields | {"reason": f"reason {number}", "cause": cause})


def write_store(folder, site, count, b_value=1.2, alerts=(), listening=((0, 10),), start_s=START_S):
    """Hits of 1,000 eu at an even pace for 10 days: a third around one spot, and every tenth one noise."""
    rng, names = np.random.default_rng(0), np.array([*site.zone_outlines_mm, None], object)
    drawn = drawing.Drawing("pier-4", tuple(names[:-1]), ("rubbing",), site, ((0, 0), site.plate.size_mm))
    spans = {str(days): tuple(start_s + DAY_S * day for day in days) for days in listening}
    folder.mkdir(exist_ok=True)
    with closing(store.open_for_writing(folder / store.FILE_NAME, 1 << 20)) as database, database:
        state = {drawing.KEY: asdict(drawn)}
        store.write(database, store.Batch(alerts=list(alerts), listening=spans, state=state))
        for first in range(0, count, _BATCH_HITS):
            numbers = np.arange(first, min(first + _BATCH_HITS, count))
            shares = rng.random((len(numbers), 2))
            shares[numbers % 3 == 0] = rng.normal((0.8, 0.25), 0.03, ((numbers % 3 == 0).sum(), 2))
            xy_mm, is_noise = shares * site.plate.size_mm, numbers % 10 == 9
            columns = (
                numbers + 1,
                start_s + (numbers + 0.5) / count * 10 * DAY_S,
                np.where(is_noise, None, names[site.zone_index(xy_mm)]),
                *xy_mm.T,
                np.where(is_noise, "rubbing", "crack"),
                40 + rng.exponential(20 / b_value / np.log(10), len(numbers)),
            )
            rows = [
                (number, f"h{number}", time_s, "m", zone, zone, 0.9, x, y, kind, 0, level_db, 0, 0, 5, 1000.0)
                for number, time_s, zone, x, y, kind, level_db in zip(
                    *(c.tolist() for c in columns), strict=True
                )
            ]
            store.write(database, store.Batch(hits=rows))
