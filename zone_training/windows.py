"""Choosing the part of a hit, in time and frequency, that a model sees."""

import math
from dataclasses import replace

import numpy as np
import scipy  # its parts load on first use, after a bad file has been refused

from edge.conversion import Window
from edge.noise import threshold_db
from edge.schema import require
from edge.site import Site
from firmware_bridge.hits import Acquisition, Hits
from zone_training.gathering import NOISE_KINDS, HitFiles, kinds_of
from zone_training.recordings import MAX_KINDS
from zone_training.waves.specimen import Specimen

_MOST_CYCLES = 320  # of the highest frequency; the node's work per hit grows with it
_MOST_SAMPLES_PER_CYCLE = 10
_PRETRIGGER_SHARE = 1 / 8
_FEWEST_SAMPLES = 64
_BAND_FLOOR = 2e-4  # of the spectrum's peak power
_SURVEYED_HITS, _SURVEYED_SAMPLES = 200, 1 << 17
_A1_CUTOFF_MARGIN = 1.05


def window_for_hits(files: HitFiles, channels: tuple[int, ...]) -> Window:
    """The band that holds the signal, and as long a stretch as every file has."""
    surveys = [_survey(hits, channels) for hits in files.values()]
    rate_hz = min(hits.acquisition.sample_rate_hz for hits in files.values())
    # A file of noise alone says nothing about the band of the hits that matter.
    bands_hz = [band for (band, _), hits in zip(surveys, files.values(), strict=True) if _has_zones(hits)]
    bands_hz = bands_hz or [
        _survey(part, channels)[0] for hits in files.values() for part in _each_kind(hits)
    ]
    highest_hz = min(max(bands_hz, default=math.inf), 0.4 * rate_hz)
    window = _shared_window(
        files, [onset_s for _, onset_s in surveys], rate_hz, highest_hz, _MOST_CYCLES / highest_hz
    )
    return replace(window, channels=channels)


def window_for_site(site: Site, files: HitFiles, channels: tuple[int, ...]) -> Window:
    """The site's own settings, as far as the files and the simulation reach."""
    settings, specimen = site.acquisition, Specimen.as_drawn(site)
    rate_hz = min([settings.sample_rate_hz, *(hits.acquisition.sample_rate_hz for hits in files.values())])
    # Past the first overtone through the thickness, a solve grows dear and a drawing says little.
    cutoff_hz = _A1_CUTOFF_MARGIN * 1e6 * specimen.shear_speed_mm_us / (2 * specimen.thickness_mm)
    highest_hz = min(settings.band_hz[1], max(cutoff_hz, 2.5 * settings.band_hz[0]), 0.4 * rate_hz)
    require(highest_hz > settings.band_hz[0], "the hits' sample rate is too low for the site's band_hz")
    crossing_s = 1e-6 * math.hypot(*site.plate.size_mm) / specimen.shear_speed_mm_us
    longest_s = min(settings.samples / settings.sample_rate_hz, max(4 * crossing_s, 128 / highest_hz))
    onsets_s = [_survey(hits, channels)[1] for hits in files.values()]
    onsets_s.append(settings.pretrigger / settings.sample_rate_hz)
    after_s = (settings.samples - settings.pretrigger) / settings.sample_rate_hz
    return replace(
        _shared_window(files, onsets_s, rate_hz, highest_hz, longest_s, after_s), channels=channels
    )


def calibration_settings(files: HitFiles, site: Site | None) -> Acquisition:
    """What the front end should be set to: from the first file, else the site, else the noise."""
    hits = next(iter(files.values()), None)
    if site is None:
        assert hits is not None
        return replace(hits.acquisition, threshold_db=threshold_db(hits))
    drawn = site.acquisition
    stated = hits.acquisition if hits else Acquisition(drawn.sample_rate_hz, 1e-6, drawn.pretrigger)
    level_db = drawn.threshold_db if stated.threshold_db is None else stated.threshold_db
    return replace(stated, threshold_db=level_db, band_hz=stated.band_hz or drawn.band_hz)


def _shared_window(
    files: HitFiles,
    onsets_s: list[float],
    rate_hz: float,
    highest_hz: float,
    longest_s: float,
    after_s: float = math.inf,
) -> Window:
    rate_hz /= math.ceil(rate_hz / highest_hz / _MOST_SAMPLES_PER_CYCLE - 1e-9)
    assumed_s = None
    for hits, onset_s in zip(files.values(), onsets_s, strict=False):
        if hits.acquisition.pretrigger is None:
            assumed_s = onset_s = onset_s if assumed_s is None else assumed_s
        after_s = min(after_s, hits.samples / hits.acquisition.sample_rate_hz - onset_s)
    pretrigger = int(
        min(*onsets_s, _PRETRIGGER_SHARE * min(longest_s, after_s / (1 - _PRETRIGGER_SHARE))) * rate_hz + 1e-6
    )
    samples = int(min(pretrigger + after_s * rate_hz, longest_s * rate_hz) + 1e-6)
    require(
        samples >= _FEWEST_SAMPLES,
        f"the records hold under {_FEWEST_SAMPLES} samples of each hit; record longer ones",
    )
    assumed_s = onsets_s[0] if assumed_s is None else assumed_s
    return Window(
        rate_hz, scipy.fft.prev_fast_len(samples, real=True), (1,), pretrigger, highest_hz, assumed_s
    )


def _has_zones(hits: Hits) -> bool:
    return hits.zone is not None and bool((hits.zone != "").any())


def _each_kind(hits: Hits) -> list[Hits]:
    kinds = kinds_of(hits)
    return [hits[kinds == kind] for kind in sorted(set(kinds.tolist()) - {"", *NOISE_KINDS})[:MAX_KINDS]]


def _survey(hits: Hits, channels: tuple[int, ...]) -> tuple[float, float]:
    """The top of the band that holds signal, and the pretrigger: as stated, or else the usual onset."""
    rate_hz, onset = hits.acquisition.sample_rate_hz, hits.acquisition.pretrigger
    chosen = hits.waveforms[:: math.ceil(len(hits) / _SURVEYED_HITS)]
    records = np.concatenate([chosen[:, channel - 1] for channel in channels])[:_SURVEYED_HITS].astype(
        np.float32
    )
    # Clipping spreads power far above the real band, so go by the records that clip least.
    clipped = (np.abs(records) >= 0.999 * np.abs(records).max()).sum(axis=1)
    records = records[clipped <= np.quantile(clipped, 0.15)]
    records -= records.mean(axis=1, keepdims=True)
    records /= np.abs(records).max(axis=1, keepdims=True) + 1e-30
    if onset is None:
        floor = 5 * np.quantile(np.abs(records), 0.05, axis=1, keepdims=True) / 0.063  # 5 times the noise
        onset = int(np.median((np.abs(records) >= np.clip(floor, 0.03, 0.1)).argmax(axis=1)))
    records = records[:, max(0, onset - _FEWEST_SAMPLES) :][:, :_SURVEYED_SAMPLES]
    segment = min(records.shape[1], max(_FEWEST_SAMPLES, min(records.shape[1] // 8, 2048)))
    frequency_hz, power = scipy.signal.welch(records, rate_hz, nperseg=segment)
    power = np.median(power, axis=0)
    # Where a hit is no louder than the flat noise at the top of the spectrum, it adds nothing.
    hiss = np.quantile(power, 0.25) if np.quantile(power, 0.25) < 0.01 * power.max() else 0
    flat = hiss < 3 * np.quantile(power, 0.1)
    heard = frequency_hz[power >= max(_BAND_FLOOR * power.max(), 3 * hiss * flat)]
    band_hz = hits.acquisition.band_hz
    return min(
        1.1 * float(max(heard.max(), frequency_hz[4])), band_hz[1] if band_hz else math.inf
    ), onset / rate_hz
