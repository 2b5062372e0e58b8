"""The hit files given to `edge-train`: checked, labelled, and cut to one window."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from edge.conversion import Window, cut_window
from edge.schema import require, suggestion
from edge.site import MAX_ZONES, Site
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Hits
from zone_training.progress import say
from zone_training.recordings import NO_ZONE, SAME_POINT_MM, Recordings, joined

NOISE_KINDS = ("noise", "electrical", "rubbing")

HitFiles = dict[Path, Hits]


def choose_channels(files: HitFiles, chosen: list[int]) -> tuple[int, ...]:
    for path, hits in files.items():
        for channel in chosen:
            require(
                1 <= channel <= hits.channels,
                f"--channel {channel}: {path} has channels 1 to {hits.channels}; they count from 1",
            )
    counts = {hits.channels for hits in files.values()}
    require(
        chosen or len(counts) == 1, "the hit files differ in their number of channels; choose with --channel"
    )
    return tuple(sorted(set(chosen))) or tuple(range(1, counts.pop() + 1))


def gather(
    files: HitFiles,
    window: Window,
    site: Site | None,
    noise_kinds: list[str],
    zones: tuple[str, ...] | None = None,
) -> tuple[Recordings, tuple[str, ...]]:
    """The usable hits of all files, and the zones' names: none, where the hits have kinds alone."""
    taken, present = _noise_kinds(files, noise_kinds)
    noise = {path: np.isin(kinds_of(hits), taken) for path, hits in files.items()}
    labels = {path: np.where(noise[path], "", _texts(hits.zone, hits)) for path, hits in files.items()}
    if taken:
        say(f"Taken as noise: {', '.join(taken)}")
    kinds_serve = len(present) > 1 and not site
    if zones is None:
        names = np.concatenate(list(labels.values()))
        kinds_alone = kinds_serve and (names == "").all()
        zones = tuple(site.zone_outlines_mm) if site else () if kinds_alone else _zone_names(names, files)
    parts = []
    for path, hits in files.items():
        with _naming(path):
            parts.append(_usable(path, hits, window, labels[path], noise[path], kinds_serve, zones, site))
    return joined(parts), zones


def as_recorded(files: HitFiles, window: Window, noise_kinds: list[str]) -> Recordings:
    """Every hit with its kind, and with each channel's own level: a thermometer's record is flat."""
    parts, (taken, _) = [], _noise_kinds(files, noise_kinds)
    for path, hits in files.items():
        with _naming(path):
            volts, kind = cut_window(hits, window), kinds_of(hits)
        nowhere, xy_mm = np.full(len(hits), NO_ZONE), np.full((len(hits), 2), np.nan)
        parts.append(Recordings(volts, nowhere, xy_mm, _texts(hits.group, hits), kind, np.isin(kind, taken)))
    return joined(parts)


def kinds_of(hits: Hits) -> np.ndarray:
    return np.char.lower(_texts(hits.kind, hits))


def _noise_kinds(files: HitFiles, named: list[str]) -> tuple[list[str], list[str]]:
    """The kinds that are noise, and all that are present."""
    named = [kind.strip().lower() for kind in named]
    present = sorted({kind for hits in files.values() for kind in kinds_of(hits).tolist()} - {""})
    for kind in named:
        hint = suggestion(kind, present) if present else "the hits have no kinds"
        require(kind in present, f"--noise-kind {kind}: no hit is of that kind; {hint}")
    return [kind for kind in present if kind in (*NOISE_KINDS, *named)], present


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _texts(column: np.ndarray | None, hits: Hits) -> np.ndarray:
    return np.full(len(hits), "") if column is None else column


def _zone_names(labels: np.ndarray, files: HitFiles) -> tuple[str, ...]:
    source = ", ".join(map(str, files))
    counts = Counter(labels[labels != ""].tolist())
    require(
        counts,
        f"{source}: no hit has a zone label; add them with edge-hits import --labels, "
        "or give positions and a --site",
    )
    require(
        len(counts) > 1, f"{source}: every hit is in zone '{next(iter(counts))}'; record at least two zones"
    )
    require(len(counts) <= MAX_ZONES, f"{source}: there are {len(counts)} zones; the limit is {MAX_ZONES}")
    spellings: dict[str, str] = {}
    for name in counts:
        other = spellings.setdefault(name.casefold(), name)
        require(
            other == name,
            f"{source}: zones '{other}' and '{name}' differ only in letter case; use one spelling",
        )
    for name, count in counts.items():
        require(
            count > 1,
            f"{source}: zone '{name}' has only one hit; record at least 2 in each zone, better 5 or more",
        )
    return tuple(sorted(counts, key=lambda name: (not name.isdecimal(), len(name) * name.isdecimal(), name)))


def _usable(
    path: Path,
    hits: Hits,
    window: Window,
    labels: np.ndarray,
    is_noise: np.ndarray,
    kinds_serve: bool,
    zones: tuple[str, ...],
    site: Site | None,
) -> Recordings:
    numbers = {name.casefold(): number for number, name in enumerate(zones)} | {"": NO_ZONE}
    numbers |= {name: number for number, name in enumerate(zones)}
    for label in np.unique(labels).tolist():
        require(
            label in numbers or label.casefold() in numbers,
            f"{'the site' if site else '--hits'} has no zone '{label}'; {suggestion(label, zones)}",
        )
    zone_index = np.array([numbers.get(label, numbers.get(label.casefold())) for label in labels.tolist()])
    xy_mm = np.full((len(hits), 2), np.nan) if hits.xy_mm is None else hits.xy_mm.copy()
    xy_mm[is_noise | ~np.isfinite(xy_mm).all(axis=1)] = np.nan
    usable = is_noise | (zone_index != NO_ZONE) | (kinds_serve & (kinds_of(hits) != ""))
    if site:
        zone_index = _zones_on_site(site, xy_mm, zone_index, zones)
        usable |= np.isfinite(xy_mm[:, 0])
    require(
        usable.any(),
        "no hit has a zone label" + (" or a position" if site else "") + "; add them, or leave it out",
    )
    if not usable.all():
        say(f"{path}: left out {(~usable).sum()} hits without a label")
    volts = cut_window(hits[usable], window)
    flat = np.argwhere(np.ptp(volts, axis=2) == 0)
    if len(flat):
        raise UserError(
            f"channel {window.channels[flat[0, 1]]} is flat in hit {np.flatnonzero(usable)[flat[0, 0]] + 1}; "
            "remove such hits, or leave a dead sensor out with --channel"
        )
    volts -= volts.mean(axis=2, keepdims=True)
    return Recordings(
        volts,
        zone_index[usable],
        xy_mm[usable],
        _texts(hits.group, hits)[usable],
        kinds_of(hits)[usable],
        is_noise[usable],
    )


def _zones_on_site(site: Site, xy_mm: np.ndarray, labelled: np.ndarray, zones: tuple[str, ...]) -> np.ndarray:
    """Each hit's zone: its label, which must agree with its position, or else the zone at its position."""
    placed = np.isfinite(xy_mm[:, 0])
    # A hit on a border or a rim may be written down on either side of it.
    nearby = xy_mm + SAME_POINT_MM * np.array([[x, y] for x in (0, -1, 1) for y in (0, -1, 1)])[:, None]
    near_zones = site.zone_index(nearby)
    off_plate = placed & ~site.on_plate(nearby).any(axis=0)
    elsewhere = placed & (labelled != NO_ZONE) & ~(near_zones == labelled).any(axis=0)
    for row in np.flatnonzero(off_plate | elsewhere)[:1]:
        where = "is off the plate" if off_plate[row] else f"is not in its zone '{zones[labelled[row]]}'"
        raise UserError(
            f"hit {row + 1} at ({xy_mm[row, 0]:g}, {xy_mm[row, 1]:g}) {where}; positions are in mm from the "
            "plate's lower left corner, and grid zones count from there with x running fastest"
        )
    return np.where(labelled == NO_ZONE, near_zones[0], labelled)
