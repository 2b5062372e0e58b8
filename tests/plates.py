"""Small plates, and hits from them, for the tests of simulation and training."""

import tomllib

import numpy as np
import torch

from edge.schema import build
from edge.site import Site
from firmware_bridge.hits import Acquisition, Hits
from zone_training.waves.mirrors import mirror_spectra
from zone_training.waves.specimen import Specimen

SMALL_SITE = """
[plate]
size_mm = [150, 120]
thickness_mm = 2.0
material = "aluminium"

[[sensors]]
position_mm = [22, 37]

[zones]
grid = [2, 2]

[acquisition]
sample_rate_hz = 1_000_000
band_hz = [25_000, 160_000]
threshold_db = 40
pretrigger = 48
samples = 384
"""


def small_site(extra="", **plate):
    table = tomllib.loads(SMALL_SITE + extra)
    table["plate"] |= plate
    return build(Site, table)


def lead_breaks(specimen: Specimen, xy_mm, seed=0):
    """Recorded as the site says, by the mirror model: not the solver that training uses."""
    rng, site = np.random.default_rng(seed), specimen.site
    settings, xy_mm = site.acquisition, np.asarray(xy_mm, float)
    frequency_mhz = np.maximum(np.fft.rfftfreq(1024, 1e6 / settings.sample_rate_hz), 1e-4)
    landed = torch.tensor(xy_mm + rng.normal(0, 0.4, xy_mm.shape)).float()
    spectra = [
        mirror_spectra(specimen, landed, torch.tensor(frequency_mhz).float(), 600, sensor).sum(0).numpy()
        for sensor in range(len(specimen.sensors_mm))
    ]
    low, high = (1e6j * frequency_mhz / edge_hz for edge_hz in settings.band_hz)
    heard = np.stack(spectra, axis=1) * (low / (1 + low)) ** 4 / (1 + high) ** 4
    traces = np.fft.irfft(heard) * np.exp(-np.arange(1024) / 300)
    traces *= rng.uniform(2000, 20000, (len(xy_mm), 1, 1)) / np.abs(traces).max(axis=(1, 2), keepdims=True)
    traces = np.pad(traces, ((0, 0), (0, 0), (settings.pretrigger, 0)))
    traces += rng.normal(0, 5, traces.shape)
    starts = (np.abs(traces).max(axis=1) > 100).argmax(axis=1) - settings.pretrigger
    records = np.array(
        [trace[:, at : at + settings.samples] for trace, at in zip(traces, starts, strict=True)]
    )
    zones = np.array(list(site.zone_outlines_mm))[site.zone_index(xy_mm)]
    acquisition = Acquisition(settings.sample_rate_hz, 1e-6, settings.pretrigger, 40.0)
    return Hits(records.astype(np.int16), acquisition, zone=zones, xy_mm=xy_mm)
