"""A plate as the wave models see it: the drawing, plus what calibration found to differ."""

import math
from dataclasses import dataclass

import numpy as np

from edge.site import Site


@dataclass(frozen=True, eq=False)
class Specimen:
    site: Site  # gives the edges' supports, the parts and the zones
    thickness_mm: float
    shear_speed_mm_us: float
    poisson_ratio: float
    bounds_mm: tuple[float, float, float, float]  # left, bottom, right, top
    sensors_mm: tuple[tuple[float, float], ...]
    faces_mm: tuple[float, ...]  # the sensors' diameters
    # What the drawing omits, on a grid over it: 3 × rows × columns of added mass (in plate masses),
    # damping (per µs) and support stiffness (per µs²).
    attachments: np.ndarray | None = None

    @classmethod
    def as_drawn(cls, site: Site) -> "Specimen":
        material = site.constants
        shear_modulus_pa = material.youngs_modulus_gpa * 1e9 / (2 + 2 * material.poisson_ratio)
        return cls(
            site,
            site.plate.thickness_mm,
            math.sqrt(shear_modulus_pa / material.density_kg_m3) / 1000,
            material.poisson_ratio,
            (0.0, 0.0, *site.plate.size_mm),
            tuple(sensor.position_mm for sensor in site.sensors),
            tuple(sensor.diameter_mm for sensor in site.sensors),
        )

    @property
    def supports(self) -> tuple[str, str, str, str]:
        """In the order of `bounds_mm`."""
        edges = self.site.plate.edges
        return edges.left, edges.bottom, edges.right, edges.top

    def farthest_arrival_us(self) -> float:
        """The time that A0 takes from the farthest corner to a sensor. A weak hit triggers about then."""
        left, bottom, right, top = self.bounds_mm
        reach_mm = max(
            math.hypot(max(x - left, right - x), max(y - bottom, top - y)) for x, y in self.sensors_mm
        )
        return reach_mm / (0.7 * self.shear_speed_mm_us)
