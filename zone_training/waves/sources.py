"""What makes a hit: where and how it pushes on the plate, and how its force runs in time."""

import math

import numpy as np

from edge import geometry
from edge.site import Site
from zone_training.waves.mesh import Probes

KINDS = ("lead-break", "impact", "crack")
LEAD_BREAK, IMPACT, CRACK = range(3)


def scatter_points(site: Site, count: int, rng: np.random.Generator) -> np.ndarray:
    """About `count` points, spread evenly but not regularly over the plate's free material."""
    size_mm = np.array(site.plate.size_mm)
    cells = np.ceil(size_mm / math.sqrt(size_mm.prod() / count)).astype(int)
    points = geometry.grid_points(site.plate.size_mm, *cells)
    points += rng.uniform(-0.5, 0.5, points.shape) * size_mm / cells
    free = site.on_plate(points)
    for clamp in site.clamps:
        free &= ~geometry.contains(clamp.outline_mm, points)
    return points[free]


def surface_forces(xy_mm: np.ndarray, rng: np.random.Generator) -> Probes:
    """Pencils and balls: mostly normal, with some friction, and now and then on the far face."""
    count = len(xy_mm)
    face = np.where(rng.random(count) < 0.85, 1.0, -1.0)
    friction = rng.normal(0, 0.15, (count, 2)) * (rng.random((count, 1)) < 0.5)
    return Probes(xy_mm, face, np.column_stack([friction, face]), np.zeros((count, 6)))


def buried_cracks(xy_mm: np.ndarray, poisson_ratio: float, rng: np.random.Generator) -> Probes:
    """Cracks at any depth: bare dipoles and opening cracks in any direction, and some that slip."""
    count = len(xy_mm)
    normal = rng.normal(size=(count, 3))
    normal[:, 2] *= rng.random(count) < 0.5  # fatigue cracks in sheet mostly stand upright
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    slip = normal + rng.normal(size=(count, 3)) * (rng.random((count, 1)) < 0.2)
    moment = (normal[:, :, None] * slip[:, None] + slip[:, :, None] * normal[:, None]) / 2
    swelling = poisson_ratio / (1 - 2 * poisson_ratio) * (rng.random(count) < 0.4)
    moment += (swelling * np.trace(moment, axis1=1, axis2=2))[:, None, None] * np.eye(3)
    components = moment[:, [0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
    return Probes(xy_mm, rng.uniform(-0.95, 0.95, count), np.zeros((count, 3)), components)


def force_rate_spectra(kind: np.ndarray, frequency_mhz: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """hits × frequencies, up to a factor. Times an impulse response, it gives the surface velocity.

    A lead or a crack lets go in a step of about a microsecond; a ball presses in a Hertz pulse.
    """
    count = len(kind)
    rise_us = np.exp(rng.uniform(math.log(0.3), math.log(3), (count, 1))).astype(np.float32)
    spectra = (1 / (1 + 2j * rise_us * frequency_mhz)) ** 2
    balls = kind == IMPACT
    contact_us = np.exp(rng.uniform(math.log(8), math.log(60), (balls.sum(), 1)))
    cycles = contact_us * frequency_mhz
    shapes = rng.integers(len(_HERTZ), size=(balls.sum(), 1))
    spectra[balls] = _HERTZ[
        shapes, np.minimum(np.rint(cycles * _HERTZ_PADDING), _HERTZ.shape[1] - 1).astype(int)
    ]
    return spectra


def _hertz_spectrum(power: float, skew: float) -> np.ndarray:
    phase = (np.arange(256) + 0.5) / 256
    spectrum = np.fft.rfft(np.sin(np.pi * phase**skew) ** power, len(phase) * _HERTZ_PADDING)
    return 1j * np.arange(len(spectrum)) * spectrum / (len(phase) * _HERTZ_PADDING)


_HERTZ_PADDING = 64
# A purely elastic contact is close to sin^1.5; a plate that gives way makes it lopsided.
_HERTZ = np.array(
    [_hertz_spectrum(power, skew) for power in (1.0, 1.5, 1.5, 2.0) for skew in (1.0, 1.0, 0.85)],
    np.complex64,
)
