"""A quick model of a bare rectangular plate: mirror images of the sensor, with Lamb dispersion.

It leaves out parts, corner diffraction and waves that come back after changing mode. It is
differentiable, and quick enough to search over plates, which the solver is not.
"""

import math
from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from zone_training.waves.section import HALVES, Half, Section, Z
from zone_training.waves.specimen import Specimen

# Tables run over log(ω · thickness / shear speed), and so serve every plate of one Poisson ratio.
_LOG_FREQUENCY = np.linspace(math.log(0.002), math.log(16), 400)
_REFLECTION_LOG_FREQUENCY = _LOG_FREQUENCY[::19]
_ANGLES = np.linspace(0, math.pi / 2, 25)
_FASTEST = {"antisymmetric": 1.03, "symmetric": 1.75}  # group speed over shear speed
_SYMMETRIC_BOUNCES = 2  # after that S0 has mostly turned into SH0


@dataclass
class Dimensions:
    """What a fit may vary, as tensors."""

    thickness_mm: Tensor
    shear_speed_mm_us: Tensor
    bounds_mm: Tensor
    sensors_mm: Tensor
    faces_mm: Tensor

    @classmethod
    def of(cls, specimen: Specimen) -> "Dimensions":
        return cls(
            *(torch.tensor(getattr(specimen, field.name), dtype=torch.float32) for field in fields(cls))
        )


def mirror_spectra(
    specimen: Specimen,
    xy_mm: Tensor,
    frequency_mhz: Tensor,
    duration_us: float,
    sensor: int = 0,
    dimensions: Dimensions | None = None,
) -> Tensor:
    """2 × points × frequencies: the sensor's A0 and S0 displacement for a normal impulse at each point.

    Echoes fade out before `duration_us`; a transform about half as long again holds their slow tails.
    """
    size = dimensions or Dimensions.of(specimen)
    omega = 2 * math.pi * frequency_mhz
    log_frequency = torch.log(omega * size.thickness_mm / size.shear_speed_mm_us)
    spectra = []
    for half in HALVES:
        log_wavenumber, log_strength, slowness = (
            _lookup(table, _LOG_FREQUENCY, log_frequency)
            for table in _mode_tables(half, specimen.poisson_ratio)
        )
        wavenumber = log_wavenumber.exp() / size.thickness_mm
        reach_mm = duration_us * _FASTEST[half] * specimen.shear_speed_mm_us
        images, bounces = _images(specimen, size, sensor, reach_mm, half)
        offset = (images - xy_mm[:, None]).abs()
        distance = (offset.square().sum(-1) + 1e-2).sqrt()[..., None]  # points × images × 1
        with torch.no_grad():
            angle = torch.atan2(offset[..., 1], offset[..., 0])
            loss, turn = _edge_effects(specimen, half, bounces, angle, log_frequency)
            arrival_us = distance * slowness / size.shear_speed_mm_us
            amplitude = loss.exp() * (5 - 5 * arrival_us / duration_us).clamp(0, 1)
            amplitude *= (wavenumber * distance + 0.5).rsqrt()
        phase = turn - wavenumber * distance
        echoes = torch.complex((amplitude * phase.cos()).sum(1), (amplitude * phase.sin()).sum(1))
        aperture = face_average(wavenumber, size.faces_mm[sensor])
        strength = log_strength.exp() / (size.thickness_mm * size.shear_speed_mm_us**2)
        spectra.append(echoes * strength * aperture * (1 - 1j) / (4 * math.sqrt(math.pi)))
    return torch.stack(spectra)


def face_average(wavenumber: Tensor, diameter_mm: Tensor) -> Tensor:
    """How much of a wave is left after averaging over a sensor's face.

    A real face is no ideal piston, so this is a bell curve with a piston's width and without its nulls.
    """
    return 0.98 * torch.exp(-(wavenumber * diameter_mm).square() / 32) + 0.02


def lamb_wavenumbers(specimen: Specimen, frequency_mhz: Tensor) -> Tensor:
    """2 × frequencies, in rad/mm: A0 and S0."""
    at = torch.log(2 * math.pi * frequency_mhz * specimen.thickness_mm / specimen.shear_speed_mm_us)
    tables = torch.stack([_mode_tables(half, specimen.poisson_ratio)[0] for half in HALVES])
    return _lookup(tables, _LOG_FREQUENCY, at).exp() / specimen.thickness_mm


def _images(
    specimen: Specimen, size: Dimensions, sensor: int, reach_mm: float, half: Half
) -> tuple[Tensor, Tensor]:
    """The sensor's images (n × 2), and how often each one's path meets each edge (n × 4)."""
    lower, span = size.bounds_mm[:2], size.bounds_mm[2:] - size.bounds_mm[:2]
    span_mm = span.detach().numpy()
    most = np.minimum(np.ceil(reach_mm / span_mm), 12).astype(int)
    order = np.stack(np.meshgrid(*(np.arange(-n, n + 1) for n in most)), axis=-1).reshape(-1, 2)
    bounces = np.abs(np.hstack([order // 2, (order + 1) // 2]))
    kept = np.hypot(*(np.maximum(np.abs(order) - 0.7, 0) * span_mm).T) < reach_mm
    kept &= ~(bounces[:, [support == "continuing" for support in specimen.supports]] > 0).any(axis=1)
    if half == "symmetric":
        kept &= bounces.sum(axis=1) <= _SYMMETRIC_BOUNCES
    steps = torch.as_tensor(order[kept], dtype=torch.float32)
    inside = size.sensors_mm[sensor] - lower
    images = lower + steps * span + torch.where(steps % 2 == 0, inside, span - inside)
    return images, torch.as_tensor(bounces[kept], dtype=torch.float32)


def _edge_effects(
    specimen: Specimen, half: Half, bounces: Tensor, angle: Tensor, log_frequency: Tensor
) -> tuple[Tensor, Tensor]:
    """The log of the amplitude that the edges leave, and the phase that they add."""
    total = torch.zeros(len(bounces), len(_ANGLES), 2, len(log_frequency))
    for side, support in enumerate(specimen.supports):
        if support != "continuing":
            table = _reflection_table(half, specimen.poisson_ratio, support == "clamped")
            table = _lookup(table, _REFLECTION_LOG_FREQUENCY, log_frequency)
            total += bounces[:, side, None, None, None] * (table.flip(0) if side % 2 else table)
    position = (angle / _ANGLES[1]).clamp(0, len(_ANGLES) - 1.001)
    image, below = torch.arange(len(bounces)), position.long()
    effects = torch.lerp(total[image, below], total[image, below + 1], (position - below)[..., None, None])
    return effects[:, :, 0], effects[:, :, 1]


def _lookup(table: Tensor, grid: np.ndarray, at: Tensor) -> Tensor:
    """Linear interpolation along the table's last axis."""
    position = ((at - grid[0]) / (grid[1] - grid[0])).clamp(0, len(grid) - 1.001)
    below = position.detach().long()
    return torch.lerp(table[..., below], table[..., below + 1], position - below)


@lru_cache
def _mode_tables(half: Half, poisson_ratio: float) -> Tensor:
    """The log of the wavenumber, the log of the strength at the surface, and the group slowness."""
    section = Section(half, 8, 1.0, 1.0, poisson_ratio)
    omega = np.exp(_LOG_FREQUENCY)
    wavenumber = section.wavenumbers(omega)
    slowness = np.gradient(wavenumber, omega)
    lift = np.abs(section.modes(wavenumber)[1][..., 0] @ section.displacement(np.ones(1))[0, Z])
    strength = lift**2 * wavenumber * slowness / omega
    return torch.tensor(np.array([np.log(wavenumber), np.log(strength), slowness]), dtype=torch.float32)


@lru_cache
def _reflection_table(half: Half, poisson_ratio: float, clamped: bool) -> Tensor:
    """angles × 2 × frequencies: the log of the reflection's size, and its phase."""
    section = Section(half, 5, 1.0, 1.0, poisson_ratio)
    omegas = np.exp(np.maximum(_REFLECTION_LOG_FREQUENCY, math.log(0.02)))
    angles = np.clip(_ANGLES, 0.01, math.pi / 2 - 0.02)
    waves = list(zip(omegas, section.wavenumbers(omegas), strict=True))
    values = np.array([[section.reflection(*wave, angle, clamped) for wave in waves] for angle in angles])
    phase = -np.angle(values)  # the section counts time the other way round from a Fourier transform
    phase[:, 0] = np.unwrap(phase[:, 0])
    size = np.log(np.clip(np.abs(values), 1e-3, 1))
    return torch.tensor(np.stack([size, np.unwrap(phase, axis=1)], axis=1), dtype=torch.float32)
