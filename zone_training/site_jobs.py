"""The solves that a site needs."""

import math
from dataclasses import replace

import numpy as np

from edge.conversion import Window
from edge.site import Site
from zone_training.augment import Rng
from zone_training.waves.job import Job
from zone_training.waves.solver import SAMPLES_PER_CYCLE
from zone_training.waves.sources import buried_cracks, scatter_points, surface_forces
from zone_training.waves.specimen import Specimen

_SOURCE_POINTS = 24_000  # on the surface, and as many buried, for one sensor
_MOST_SAMPLES = 6e7  # in a library's half
_THICKNESS_ERRORS = (-0.025, 0, 0.025)
_SENSOR_ERROR_MM, _EDGE_ERROR_MM = 1.8, 0.5


def job_as_drawn(site: Site, window: Window, effort: float, rng: Rng) -> Job:
    specimen = Specimen.as_drawn(site)
    after_us = 1e6 * (window.samples - (window.pretrigger or 0)) / window.sample_rate_hz
    highest_mhz, duration_us = (window.highest_hz or 0) / 1e6, specimen.farthest_arrival_us() + after_us
    affordable = _MOST_SAMPLES / (2 * SAMPLES_PER_CYCLE * highest_mhz * duration_us * len(site.sensors))
    points = max(1500, round(min(_SOURCE_POINTS * min(effort, 2), affordable)))
    surface = surface_forces(scatter_points(site, points, rng), rng)
    cracks = buried_cracks(scatter_points(site, points, rng), specimen.poisson_ratio, rng)
    return Job(specimen, surface + cracks, highest_mhz, duration_us)


def jobs_near_drawing(site: Site, window: Window, effort: float, rng: Rng) -> list[Job]:
    """Plates within a workshop's tolerances, so that a network does not lean on the drawing's last digit."""
    jobs, turn = [], rng.uniform(0, 2 * math.pi, len(site.sensors))
    for number, error in enumerate(_THICKNESS_ERRORS):
        job = job_as_drawn(site, window, effort / 2, rng)
        drawn, angle = job.specimen, turn + 2 * math.pi * number / len(_THICKNESS_ERRORS)
        bounds = drawn.bounds_mm + rng.uniform(-_EDGE_ERROR_MM, _EDGE_ERROR_MM, 4)
        sensors = drawn.sensors_mm + _SENSOR_ERROR_MM * np.column_stack([np.cos(angle), np.sin(angle)])
        sensors = np.where(site.on_plate(sensors)[:, None], sensors, drawn.sensors_mm)
        specimen = replace(
            drawn,
            thickness_mm=drawn.thickness_mm * (1 + error),
            bounds_mm=tuple(bounds.tolist()),
            sensors_mm=tuple(map(tuple, np.clip(sensors, bounds[:2], bounds[2:]).tolist())),
        )
        jobs.append(replace(job, specimen=specimen))
    return jobs
