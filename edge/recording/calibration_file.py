"""A calibration as a hit file. It is whole after every break, so it is also what a recording resumes from."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from edge.recording.breaks import Break, amplitudes_db
from edge.recording.plan import Target
from edge.schema import require
from firmware_bridge.errors import UserError
from firmware_bridge.hit_file import load_hits, save_hits
from firmware_bridge.hits import Acquisition, Hits

KIND = "lead-break"


def load_breaks(path: Path, plan: list[Target]) -> dict[int, Break]:
    """Refuses a file that holds anything else, since saving would destroy it."""
    if not path.exists():
        return {}
    hits, places = load_hits(path), {target: place for place, target in enumerate(plan)}
    foreign = (
        f"{path} holds hits that were not recorded for this site and --points; name another file with -o"
    )
    if hits.zone is None or hits.xy_mm is None or hits.kind is None:
        raise UserError(foreign)
    targets = [Target(zone, (x, y)) for zone, (x, y) in zip(hits.zone, hits.xy_mm.tolist(), strict=True)]
    is_ours = len(set(targets) & set(places)) == len(targets) and set(hits.kind) == {KIND}
    require(is_ours and hits.group is None and hits.time_s is None, foreign)
    levels_db = amplitudes_db(hits)
    return {places[target]: Break(hits[row : row + 1], levels_db[row]) for row, target in enumerate(targets)}


def save_breaks(path: Path, plan: list[Target], breaks: dict[int, Break], samples: int) -> None:
    """Records are cut to `samples`, or to the shortest among them."""
    if not breaks:
        path.unlink(missing_ok=True)
        return
    hits = [kept.hit for kept in breaks.values()]
    for hit in hits[1:]:
        require_same_settings(path, hits[0], hit.acquisition, hit.channels)
    samples = min(samples, *(hit.samples for hit in hits))
    delays_s = [hit.channel_delay_s for hit in hits if hit.channel_delay_s is not None]
    labelled = Hits(
        np.concatenate([hit.waveforms[:, :, :samples] for hit in hits]),
        hits[0].acquisition,
        channel_delay_s=np.concatenate(delays_s) if len(delays_s) == len(hits) else None,
        zone=np.array([plan[place].zone for place in breaks]),
        kind=np.full(len(hits), KIND),
        xy_mm=np.array([plan[place].xy_mm for place in breaks]),
    )
    save_hits(path, labelled)


def require_same_settings(path: Path, first: Hits, acquisition: Acquisition, channels: int) -> None:
    if (first.acquisition, first.channels) == (acquisition, channels):
        return
    before = asdict(first.acquisition) | {"channels": first.channels}
    now = asdict(acquisition) | {"channels": channels}
    changes = [f"{key} was {before[key]} and is {now[key]}" for key in now if before[key] != now[key]]
    raise UserError(
        f"the front end is not set as it was for {path}: {'; '.join(changes)}. Set it back, or start afresh "
        "with another -o"
    )
