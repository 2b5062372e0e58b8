"""Rebuilds the demo's model and hits with our own simulator: python -m zone_training.demo_data"""

from dataclasses import replace

import numpy as np

from edge import geometry
from edge.conversion import Window
from edge.site import Site, load_site
from export.demo_story import DATA
from export.model_folder import save_model
from firmware_bridge.hit_file import save_hits
from zone_training import trainer, windows
from zone_training.augment import Rng
from zone_training.fit_site import SiteFit
from zone_training.networks.design import Design
from zone_training.recordings import as_hits
from zone_training.site_jobs import job_as_drawn
from zone_training.synthesis import Drawn, Synthesizer
from zone_training.traces import Hearing
from zone_training.waves.library import solve
from zone_training.waves.mesh import Probes
from zone_training.waves.sources import CRACK, KINDS, LEAD_BREAK, buried_cracks

_EFFORT = 0.3
_QUANTIZING_HITS = 300
_BEFORE, _CRACK_HITS, _AFTER = 90, 50, 60
_CRACK_MM = ((212.0, 140.0), (230.0, 156.0))


def main() -> None:
    trainer.spare_one_core()
    site = load_site(DATA / "site.toml")
    window, acquisition = windows.window_for_site(site, {}, (1,)), windows.calibration_settings({}, site)
    breaks, field = _hits_as_built(site, window, np.random.default_rng(1))
    fit = SiteFit(site, window, acquisition, _EFFORT, seed=0, design=Design())
    model = fit.with_simulation(breaks.on(site)).model
    print(*model.card.summary, sep="\n")
    save_model(DATA / "model", replace(model, hits=model.hits[:_QUANTIZING_HITS]))
    zones = np.array(model.card.zones)[site.zone_index(field.xy_mm)]
    hits = as_hits(field.volts, zones, window, acquisition, np.array(KINDS)[field.kind])
    save_hits(DATA / "hits.npz", replace(hits, xy_mm=field.xy_mm))


def _hits_as_built(site: Site, window: Window, rng: Rng) -> tuple[Drawn, Drawn]:
    """Calibration breaks, and scattered hits around a growing crack, on a plate unlike its drawing."""
    job = job_as_drawn(site, window, 0.1, rng)
    x, y = job.specimen.sensors_mm[0]
    built = replace(job.specimen, thickness_mm=1.06 * site.plate.thickness_mm, sensors_mm=((x + 2, y - 3),))
    grid = Probes.normal_forces(geometry.grid_points(site.plate.size_mm, 9, 6))
    crack = buried_cracks(np.linspace(*_CRACK_MM, _CRACK_HITS), built.poisson_ratio, rng)
    job = replace(job, specimen=built, probes=job.probes + grid + crack)
    (library,) = solve([job], "Simulating the hits")
    knots_mhz = np.linspace(0.005, job.highest_mhz, 30)
    response = -3 * np.log(1 + 0.04 / (1j * knots_mhz)) - 2 * np.log(1 + 1j * knots_mhz / 0.25)
    hearing = Hearing(knots_mhz, response[None], np.ones((1, 30)), np.full(3, 3e-3), np.full(3, 2e-4), 6e-6)
    scattered, on_grid, on_crack = np.split(
        np.arange(len(job.probes.xy_mm)), [-len(grid.xy_mm) - _CRACK_HITS, -_CRACK_HITS]
    )
    plate, scatter = (
        Synthesizer(library, sources, window, site.acquisition.threshold_db, hearing)
        for sources in (len(job.probes.xy_mm), len(scattered))
    )
    breaks = plate.at(on_grid, np.full(len(on_grid), LEAD_BREAK), rng.uniform(30, 45, len(on_grid)), rng)
    growing = plate.at(on_crack, np.full(_CRACK_HITS, CRACK), np.linspace(20, 40, _CRACK_HITS), rng)
    background = scatter.draw(_BEFORE + _AFTER, rng)
    columns = (
        np.insert(getattr(background, name), _BEFORE, getattr(growing, name), axis=0)
        for name in ("volts", "xy_mm", "kind")
    )
    return breaks, Drawn(*columns)


if __name__ == "__main__":
    main()
