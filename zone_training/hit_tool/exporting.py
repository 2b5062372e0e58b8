"""`edge-hits export`. Only Vallen databases need the `train` extra."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edge.node.messages import iso_time
from edge.schema import require
from edge.views.words import parse_moment
from firmware_bridge.hit_file import save_hits
from firmware_bridge.hits import TEXT_COLUMNS, Hits
from zone_training.hit_tool import measures
from zone_training.hit_tool.sheets import write_csv
from zone_training.hit_tool.stored import StoredHits, open_store, with_node_labels
from zone_training.hit_tool.summary import counted, headline
from zone_training.importers.assembly import save_events
from zone_training.importers.capture import ImportOptions, captures_of
from zone_training.importers.mapped import open_hits
from zone_training.importers.spool import open_spool
from zone_training.progress import say

_FORMATS = (".csv", ".npz", ".pridb", ".tradb")
_LOCATED = ("zone", "best_zone", "confidence", "x_mm", "y_mm", "kind")


def export(
    source: Path,
    output: Path,
    since: str | None = None,
    until: str | None = None,
    node_labels: bool = False,
    bundle: Path | None = None,
) -> None:
    ending, is_store = output.suffix.lower(), source.suffix.lower() != ".npz"
    require(
        ending in _FORMATS, f"-o {output}: the name must end in {', '.join(_FORMATS)}, which sets the format"
    )
    require(output.resolve() != source.resolve(), f"-o {output} is the file to export; give another name")
    require(is_store or not (since or until), "--since and --until are for a node's store")
    require(
        not node_labels or (is_store and ending == ".npz"),
        "--node-labels is for a store exported to a hit file",
    )
    require(not bundle or (not is_store and ending == ".csv"), "--bundle is for a hit file exported to CSV")
    if not is_store:
        with open_hits(source, output) as hits:
            print(_export_hits(hits, output, bundle))
        return
    period_s = (parse_moment("--since", since, -math.inf), parse_moment("--until", until, math.inf))
    with open_store(source, period_s) as stored:
        require(
            stored.count or ending == ".csv",
            f"{source} has no hits" + " in that period" * bool(since or until),
        )
        if ending == ".csv":
            print(_store_to_csv(stored, output))
        elif ending == ".npz":
            print(_store_to_hit_file(source, stored, output, node_labels))
        else:
            from zone_training.hit_tool.vallen_writer import write_store

            print(write_store(output, stored))


def _store_to_csv(stored: StoredHits, output: Path) -> str:
    header = ["time" if name == "time_s" else name for name in stored.columns]
    at = header.index("time")
    rows = ((*row[:at], iso_time(row[at]), *row[at + 1 :]) for row in stored.rows())
    return f"{output}: {counted(write_csv(output, header, rows), 'hit')}"


def _store_to_hit_file(source: Path, stored: StoredHits, output: Path, node_labels: bool) -> str:
    options, rate_hz = ImportOptions(), None
    with open_spool(output, options) as spool:
        for rows, hits in stored.batches(needs_waveform=True):
            assert hits is not None
            require(
                rate_hz in (None, hits.acquisition.sample_rate_hz),
                f"the sample rate changes at {iso_time(rows[0]['time_s'])}, and a hit file has one; "
                "export each side with --until and --since",
            )
            rate_hz = hits.acquisition.sample_rate_hz
            for capture in captures_of(with_node_labels(rows, hits) if node_labels else hits):
                spool.add(source, capture)
        events = spool.events()
        require(events, f"{source} has no waveforms left of those hits; export them to CSV")
        if len(events) < stored.count:
            say(f"No waveform is left of {counted(stored.count - len(events), 'hit')}; CSV has all hits")
        return headline(output, save_events(output, spool, events, options))


def _export_hits(hits: Hits, output: Path, bundle: Path | None) -> str:
    if output.suffix.lower() == ".npz":
        save_hits(output, hits)
        return headline(output, hits)
    if output.suffix.lower() != ".csv":
        from zone_training.hit_tool.vallen_writer import write_hits

        return write_hits(output, hits)
    columns = dict(_columns(hits)) | (_located(hits, bundle) if bundle else {})
    count = write_csv(output, list(columns), zip(*columns.values(), strict=True))
    return f"{output}: {counted(count, 'hit')}"


def _columns(hits: Hits) -> Iterator[tuple[str, Any]]:
    """The table also serves as a label table."""
    yield "hit", range(1, len(hits) + 1)
    if hits.time_s is not None:
        yield "time_s", hits.time_s.round(7).tolist()
    for name in TEXT_COLUMNS:
        yield name, [""] * len(hits) if (column := getattr(hits, name)) is None else column.tolist()
    xy_mm = np.full((len(hits), 2), np.nan) if hits.xy_mm is None else hits.xy_mm.round(4)
    yield from zip(("x_mm", "y_mm"), xy_mm.T.tolist(), strict=True)
    features = measures.features(hits)
    for name, digits in (
        ("amplitude_db", 3),
        ("rise_time_s", 12),
        ("duration_s", 12),
        ("counts", 0),
        ("energy_eu", 6),
    ):
        yield name, getattr(features, name).round(digits).tolist()
    yield "calibrated", [int(hits.acquisition.calibrated)] * len(hits)


def _located(hits: Hits, bundle: Path) -> dict[str, list[Any]]:
    from edge.bundle import load_bundle
    from edge.locator import Locator

    locator = Locator(load_bundle(bundle))
    located = [hit for batch in measures.batches(hits) for hit in locator.locate(batch)]
    return {f"model_{name}": [hit[name] for hit in located] for name in _LOCATED}
