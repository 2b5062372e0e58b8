"""The few hundred simulated hits that the published recipe pre-trains on."""

from dataclasses import replace

import numpy as np

from edge.conversion import Window
from edge.schema import build, require
from edge.site import Site
from zone_training.augment import Rng
from zone_training.intake import Intake
from zone_training.recordings import NO_ZONE, Recordings, joined
from zone_training.site_jobs import job_as_drawn
from zone_training.synthesis import Synthesizer
from zone_training.waves import library, sources

PUBLISHED_COUNT = 900
_POINTS = 3000
_LANDING_MM = 1.0
_DRAW_HITS = 32  # these share a wave speed

_STAND_IN = {
    "plate": {"size_mm": [240, 190], "thickness_mm": 2.0, "material": "aluminium"},
    "sensors": [{"position_mm": [31, 52]}],
    "zones": {"grid": [4, 3]},
    "acquisition": {
        "sample_rate_hz": 1_200_000,
        "band_hz": [25_000, 300_000],
        "threshold_db": 40,
        "pretrigger": 0,
        "samples": 1280,  # the longest window, in cycles, that hits alone ever get
    },
}


def to_transfer_from(intake: Intake, measured: Recordings, rng: Rng) -> Recordings:
    """The user's own where there are some. Their zones need not be the measured hits'."""
    if intake.own:
        own, zones = intake.own_hits
        require(zones, "no hit of --pretrain has a zone label; add them")
        return own[own.zone_index != NO_ZONE]
    if intake.site:
        kinds = set(np.unique(measured.kind[~measured.is_noise]).tolist())
        return from_drawing(intake.site, intake.window, kinds, PUBLISHED_COUNT, rng)
    return from_stand_in(intake.window, PUBLISHED_COUNT, rng)


def from_drawing(site: Site, window: Window, kinds: set[str], count: int, rng: Rng) -> Recordings:
    """Of the measured hits' `kinds` where the simulator has them all, and otherwise of all its own."""
    wanted = kinds if kinds and kinds <= set(sources.KINDS) else set(sources.KINDS)
    return _draw(site, _solved(site, window), window, wanted, count, rng)


def from_stand_in(window: Window, count: int, rng: Rng) -> Recordings:
    """Where there is no drawing: hits of an unrelated plate, in its own zones, scaled in time to the band.

    The plate has one sensor, which every channel repeats.
    """
    site = build(Site, _STAND_IN)
    drawn = site.acquisition
    solved = _solved(site, Window(drawn.sample_rate_hz, drawn.samples, highest_hz=drawn.band_hz[1]))
    scale = drawn.band_hz[1] / (window.highest_hz or window.sample_rate_hz / 2)
    scaled = replace(window, sample_rate_hz=window.sample_rate_hz * scale, highest_hz=drawn.band_hz[1])
    hits = _draw(site, solved, scaled, set(sources.KINDS), count, rng)
    return replace(hits, volts=np.repeat(hits.volts, len(window.channels), axis=1))


def _solved(site: Site, window: Window) -> library.Library:
    """Half of the sources lie at the zones' middles, as all did in the published study, and half anywhere."""
    rng = np.random.default_rng(0)  # not the user's seed, so that every seed shares the solve
    job = job_as_drawn(site, window, 0, rng)
    near = rng.normal(np.resize(site.zone_middles_mm, (_POINTS // 2, 2)), _LANDING_MM)
    xy_mm = np.vstack([near[site.on_plate(near)], sources.scatter_points(site, _POINTS // 2, rng)])
    probes = sources.surface_forces(xy_mm, rng)
    probes += sources.buried_cracks(xy_mm, job.specimen.poisson_ratio, rng)
    return library.solve([replace(job, probes=probes)], "Simulating")[0]


def _draw(
    site: Site, solved: library.Library, window: Window, kinds: set[str], count: int, rng: Rng
) -> Recordings:
    synthesizer = Synthesizer(
        solved, len(solved.job.probes.xy_mm), window, site.acquisition.threshold_db, None
    )
    parts: list[Recordings] = []
    while sum(map(len, parts)) < count:
        part = synthesizer.draw(_DRAW_HITS, rng).on(site)
        parts.append(part[(part.zone_index != NO_ZONE) & np.isin(part.kind, list(kinds))])
    return joined(parts)[np.arange(count)]
