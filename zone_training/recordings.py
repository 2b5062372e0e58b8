"""Labelled hits, cut to one window: what every learner takes."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from edge.conversion import Window
from edge.schema import require
from firmware_bridge.hits import Acquisition, Hits

NO_ZONE = -1
MAX_KINDS = 64
SAME_POINT_MM = 3.0


@dataclass(frozen=True, eq=False)
class Recordings:
    """A row per hit."""

    volts: np.ndarray  # hits × channels × window samples
    zone_index: np.ndarray  # NO_ZONE for noise, sources outside every zone, and hits with a kind alone
    xy_mm: np.ndarray  # NaN where unknown
    group: np.ndarray
    kind: np.ndarray  # text in lower case; "" where unknown
    is_noise: np.ndarray

    def __len__(self) -> int:
        return len(self.volts)

    def __getitem__(self, rows: np.ndarray) -> "Recordings":
        return Recordings(*(getattr(self, field.name)[rows] for field in fields(self)))

    def about_zones(self) -> "Recordings":
        """Without the hits that have a kind alone, since those may lie in any zone."""
        return self[self.is_noise | (self.zone_index != NO_ZONE)]

    def sample_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Each zone's hits of each kind equally often, however many there are."""
        return rng.choice(len(self), count, p=self._chances)

    @cached_property
    def _chances(self) -> np.ndarray:
        kind = np.unique(self.kind, return_inverse=True)[1]
        classes = self.zone_index * (kind.max() + 1) + kind
        _, member, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        return 1 / sizes[member] / len(sizes)

    @cached_property
    def noise_and_damage(self) -> list["Recordings"]:
        """Whichever of the two there are."""
        return [part for part in (self[self.is_noise], self[~self.is_noise]) if part]

    def points(self) -> np.ndarray:
        """A number for each hit that it shares with the others at its position. Unplaced hits share none."""
        cells = np.rint(self.xy_mm / SAME_POINT_MM)
        unplaced = np.isnan(cells).any(axis=1)
        cells[unplaced] = 1e9 + np.flatnonzero(unplaced)[:, None]
        return np.unique(cells, axis=0, return_inverse=True)[1].ravel()


def by_kind(recordings: Recordings) -> tuple[Recordings, tuple[str, ...]]:
    """The hits that have a kind, numbered by it in place of their zone; and the kinds' names."""
    named = recordings[recordings.kind != ""]
    names, index, counts = np.unique(named.kind, return_inverse=True, return_counts=True)
    require(len(names) > 1, "the hits carry fewer than two kinds; add them with edge-hits import --labels")
    require(len(names) <= MAX_KINDS, f"the hits have {len(names)} kinds; the limit is {MAX_KINDS}")
    require(
        counts.min() > 1,
        f"kind '{names[counts.argmin()]}' has only one hit; record at least 2 of each, better 20 or more",
    )
    return replace(named, zone_index=index), tuple(names.tolist())


def require_every_zone(recordings: Recordings, zones: tuple[str, ...], needed_by: str) -> None:
    require(zones, f"{needed_by} needs hits with zone labels")
    counts = np.bincount(recordings.zone_index[recordings.zone_index != NO_ZONE], minlength=len(zones))
    require(
        counts.min() > 1,
        f"{needed_by} needs at least 2 hits in every zone, and zone '{zones[counts.argmin()]}' "
        f"has {counts.min()}; record more",
    )


def joined(parts: list[Recordings]) -> Recordings:
    columns = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Recordings))
    return Recordings(*columns)


def as_hits(
    volts: np.ndarray,
    zones: np.ndarray,
    window: Window,
    acquisition: Acquisition,
    kinds: np.ndarray | None = None,
) -> Hits:
    """Windows as a hit file holds them, with each channel back at its own number."""
    step_volts = max(float(np.abs(volts).max()), 1e-12) / 32767
    waveforms = np.zeros((len(volts), max(window.channels), window.samples), np.int16)
    waveforms[:, [channel - 1 for channel in window.channels]] = np.rint(volts / step_volts)
    settings = replace(
        acquisition,
        sample_rate_hz=window.sample_rate_hz,
        volts_per_count=step_volts,
        pretrigger=window.pretrigger,
    )
    return Hits(waveforms, settings, zone=zones, kind=kinds)
