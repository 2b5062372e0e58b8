"""Rebuilds the demo's model and hits with our own simulator: python -m zone_training.demo_data"""

from dataclasses import replace

import numpy as np

from edge.site import load_site
from export.demo_story import DATA
from export.model_folder import save_model
from firmware_bridge.hit_file import save_hits
from zone_training import trainer, windows
from zone_training.fit_site import SiteFit
from zone_training.recordings import as_hits
from zone_training.site_jobs import job_as_drawn
from zone_training.synthesis import Synthesizer
from zone_training.waves.library import joined, solve
from zone_training.waves.sources import CRACK, KINDS, buried_cracks

_EFFORT = 0.4
_QUANTIZING_HITS = 300
_BEFORE, _CRACK_HITS, _AFTER = 90, 50, 60
_CRACK_MM = ((212.0, 140.0), (230.0, 156.0))


def main() -> None:
    trainer.spare_one_core()
    site, rng = load_site(DATA / "site.toml"), np.random.default_rng(1)
    window, acquisition = windows.window_for_site(site, {}, (1,)), windows.calibration_settings({}, site)
    model = SiteFit(site, window, acquisition, _EFFORT, seed=0).with_simulation(None).model
    save_model(DATA / "model", replace(model, hits=model.hits[:_QUANTIZING_HITS]))

    # The replayed plate is not one that the model trained on: it is a little thicker, and its sensor is off.
    job = job_as_drawn(site, window, 0.1, rng)
    x, y = job.specimen.sensors_mm[0]
    built = replace(
        job.specimen, thickness_mm=1.015 * site.plate.thickness_mm, sensors_mm=((x + 0.8, y - 0.6),)
    )
    scattered = len(job.probes.xy_mm)
    crack = buried_cracks(np.linspace(*_CRACK_MM, _CRACK_HITS), built.poisson_ratio, rng)
    (library,) = solve(
        [replace(job, specimen=built, probes=joined(job.probes, crack))], "Simulating the hits"
    )
    threshold_db = site.acquisition.threshold_db
    background = Synthesizer(library, scattered, window, threshold_db, None).draw(_BEFORE + _AFTER, rng)
    growing = Synthesizer(library, scattered + _CRACK_HITS, window, threshold_db, None).at(
        scattered + np.arange(_CRACK_HITS), np.full(_CRACK_HITS, CRACK), np.linspace(20, 40, _CRACK_HITS), rng
    )
    volts, xy_mm, kind = (
        np.insert(getattr(background, name), _BEFORE, getattr(growing, name), axis=0)
        for name in ("volts", "xy_mm", "kind")
    )
    hits = as_hits(volts, np.array(model.card.zones)[site.zone_index(xy_mm)], window, acquisition)
    save_hits(DATA / "hits.npz", replace(hits, xy_mm=xy_mm, kind=np.array(KINDS)[kind]))


if __name__ == "__main__":
    main()
