"""`edge-hits import`: read, cut, group, label, write."""

import codecs
from pathlib import Path

from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Hits
from zone_training.importers import files
from zone_training.importers.assembly import save_events
from zone_training.importers.capture import ImportOptions
from zone_training.importers.cutting import cut
from zone_training.importers.label_table import read_labels
from zone_training.importers.labelling import Labeller, folder_labels
from zone_training.importers.settle import settle
from zone_training.importers.spool import Event, Spool, open_spool
from zone_training.progress import say

_LONG_RECORD_S = 0.1


def import_files(given: list[Path], output: Path, options: ImportOptions) -> Hits:
    """Write the hit file, and return it without its waveforms' values."""
    require(output.suffix.lower() == ".npz", f"-o {output}: a hit file's name ends in .npz")
    try:
        codecs.lookup(options.encoding)
    except LookupError:
        raise UserError(f"--encoding {options.encoding} is unknown; try utf-8, cp1252 or utf-16") from None
    paths = files.find_files(given, output, options.labels)
    require(
        not (
            output.exists() and any(output.samefile(path) for path in paths if path.suffix.lower() == ".npz")
        ),
        f"-o {output} is one of the files to import; give another name",
    )
    if options.labels:
        with files.naming(options.labels):
            table = read_labels(options.labels, options.encoding)
    with open_spool(output, options) as spool:
        for path in paths:
            with files.naming(path):
                _read(path, spool, options)
        for channel in options.channels:
            seen = ", ".join(map(str, sorted(spool.channels_seen)))
            require(
                channel in spool.channels_seen, f"--channel {channel}: the recordings have channels {seen}"
            )
        events = spool.events()
        require(events, "no hit was found" + ("; lower --threshold-db" if options.cut else ""))
        for event in events if options.folder_labels else ():
            event.labels = event.labels | folder_labels(event.pieces[0].path, options.folder_labels or "")
        if options.labels:
            with files.naming(options.labels):
                Labeller(table, events, options.event_window_s, spool.peak_volts).apply()
        return save_events(output, spool, _kept(events, options), options)


def _read(path: Path, spool: Spool, options: ImportOptions) -> None:
    count = 0
    for count, capture in enumerate(files.read(path, options), 1):
        capture.settings = settings = settle(capture.settings, options)
        for hit in cut(capture, options, str(path)) if options.cut else [capture]:
            spool.add(path, hit)
        is_long = capture.length > max(1 << 14, _LONG_RECORD_S * (settings.sample_rate_hz or 0))
        if count == 1 and is_long and not (options.cut or settings.is_triggered):
            say(f"{path}: taken whole, as one record; --cut takes the hits out of it")
    require(count, "it holds no waveform")


def _kept(events: list[Event], options: ImportOptions) -> list[Event]:
    for number in options.drop:
        require(1 <= number <= len(events), f"--drop {number}: hits count from 1 to {len(events)}")
    dropped = set(options.drop)
    kept = [event for number, event in enumerate(events, 1) if number not in dropped]
    if options.labels and not options.keep_unlabelled:
        kept, count = [event for event in kept if event.labels], len(kept)
        if count > len(kept):
            say(f"Left out {count - len(kept)} hits without a label; --keep-unlabelled keeps them")
    if options.complete:
        channels = len({channel for event in kept for channel in event.channels})
        kept, count = [event for event in kept if len(event.channels) == channels], len(kept)
        say(f"Left out {count - len(kept)} hits that lack a channel")
    require(kept, "no hit is left to write")
    return kept
