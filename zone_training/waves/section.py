"""The plate's cross-section: displacement as Legendre polynomials through the thickness.

A flat plate's motion splits into two halves that never mix. The antisymmetric half carries A0, and the
symmetric half S0 and SH0. Density is 1, so moduli are squared speeds and the mass matrix is the identity.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg, optimize

Half = Literal["antisymmetric", "symmetric"]
HALVES: tuple[Half, Half] = ("antisymmetric", "symmetric")
X, Y, Z = 0, 1, 2
_TOLERANCE = 0.006  # of a mode's wavenumber
# Strains are xx, yy, zz, yz, xz, xy, with engineering shears.
_STRAIN_ROW = ((0, 5, 4), (5, 1, 3), (4, 3, 2))


@dataclass(frozen=True)
class Section:
    half: Half
    degree: int
    thickness_mm: float
    shear_speed_mm_us: float
    poisson_ratio: float
    shear_factor: float | None = None  # set for a Mindlin plate, which has degree 1

    @classmethod
    @lru_cache
    def resolving(cls, half: Half, constants: tuple[float, float, float], highest_mhz: float) -> "Section":
        """The lowest degree that gets every mode right. `constants` are the three fields after `degree`."""
        omega = 2 * math.pi * highest_mhz
        for degree in range(2, 24):
            section, finer = cls(half, degree, *constants), cls(half, degree + 4, *constants)
            wavenumbers = finer.shortest_wavenumber(omega) * np.array([0.25, 0.5, 0.75, 1])
            coarse = section.modes(wavenumbers)[0]
            exact = finer.modes(wavenumbers)[0][:, : coarse.shape[1]]
            error = np.abs(coarse / exact - 1)
            # Where a mode's group speed dips, a small error in frequency is a large one in wavenumber.
            group_speed = (finer.modes(1.01 * wavenumbers)[0][:, 0] / exact[:, 0] - 1) / 0.01
            error[:, 0] /= np.minimum(group_speed, 1)
            if (error[exact <= omega * 1.001] < _TOLERANCE).all():
                break
        return section

    def as_mindlin(self, highest_mhz: float) -> "Section":
        """A quarter of the work for A0 at low frequencies, with its shear tuned to match this section."""
        omega = 2 * math.pi * 0.7 * highest_mhz
        wavenumber = self.wavenumbers(np.array([omega]))
        tuned = optimize.minimize_scalar(
            lambda factor: abs(
                replace(self, degree=1, shear_factor=factor).modes(wavenumber)[0][0, 0] - omega
            ),
            bounds=(0.7, 1),
        )
        return replace(self, degree=1, shear_factor=tuned.x)

    @cached_property
    def fields(self) -> list[tuple[int, int]]:
        """The unknowns at a point of the plane, as (direction, polynomial degree)."""
        in_plane_parity = int(self.half == "antisymmetric")
        return [
            (direction, degree)
            for direction in (X, Y, Z)
            for degree in range(self.degree + 1)
            if (degree % 2 == in_plane_parity) != (direction == Z)
        ]

    def displacement(self, height: np.ndarray, derivative: int = 0) -> np.ndarray:
        """heights × 3 × fields. A height runs from -1 on the far face to 1 on the sensor's."""
        operator = np.zeros((len(height), 3, len(self.fields)))
        for column, (direction, degree) in enumerate(self.fields):
            polynomial = legendre.Legendre.basis(degree).deriv(derivative) * math.sqrt(2 * degree + 1)
            operator[:, direction, column] = polynomial(height) * (2 / self.thickness_mm) ** derivative
        return operator

    def strain(self, height: np.ndarray) -> np.ndarray:
        """heights × 6 × 3 × fields, acting on the fields' x slopes, y slopes and values."""
        shapes = self.displacement(height), self.displacement(height), self.displacement(height, 1)
        operator = np.zeros((len(height), 6, 3, len(self.fields)))
        for along in (X, Y, Z):
            for direction in (X, Y, Z):
                operator[:, _STRAIN_ROW[along][direction], along] += shapes[along][:, direction]
        return operator

    @cached_property
    def stiffness(self) -> np.ndarray:
        """3 × fields × 3 × fields: the strain energy's matrix, averaged over the thickness."""
        shear = self.shear_speed_mm_us**2
        elasticity = shear * np.diag([2.0, 2, 2, 1, 1, 1])
        elasticity[:3, :3] += shear * 2 * self.poisson_ratio / (1 - 2 * self.poisson_ratio)
        if self.shear_factor:
            elasticity -= np.outer(elasticity[Z], elasticity[Z]) / elasticity[Z, Z]  # plane stress
            elasticity[[3, 4], [3, 4]] *= self.shear_factor
        height, weight = legendre.leggauss(self.degree + 1)
        strain = self.strain(height)
        return np.einsum("h,hiaf,ij,hjbg->afbg", weight / 2, strain, elasticity, strain, optimize=True)

    def modes(self, wavenumbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Angular frequencies (rising) and shapes (columns) of the Lamb waves that run along x."""
        lamb = np.array([direction != Y for direction, _ in self.fields])
        gradient = np.stack([1j * wavenumbers, 0 * wavenumbers, 1 + 0 * wavenumbers], axis=1)
        matrices = np.einsum("ka,afbg,kb->kfg", gradient.conj(), self.stiffness, gradient)
        squares, vectors = np.linalg.eigh(matrices[:, lamb][:, :, lamb])
        shapes = np.zeros((len(wavenumbers), len(self.fields), lamb.sum()), complex)
        shapes[:, lamb] = vectors
        return np.sqrt(np.maximum(squares, 0)), shapes

    def wavenumbers(self, omega: np.ndarray) -> np.ndarray:
        """Of the half's lowest Lamb mode, A0 or S0, in rad/mm."""
        slowest = 1.3 * np.max(omega) / self.shear_speed_mm_us + 2 / self.thickness_mm
        grid = slowest * np.geomspace(2e-5, 1, 1000)
        rising = np.maximum.accumulate(self.modes(grid)[0][:, 0] + 1e-30)  # rounding blurs the longest waves
        return np.exp(np.interp(np.log(omega), np.log(rising), np.log(grid)))

    def shortest_wavenumber(self, omega: float) -> float:
        """Of the slowest wave, which in the symmetric half may be SH0."""
        return max(float(self.wavenumbers(np.array([omega]))[0]), omega / self.shear_speed_mm_us)

    def reflection(self, omega: float, wavenumber: float, angle: float, clamped: bool) -> complex:
        """How much of the lowest mode's out-of-plane motion an edge returns, at an angle from its normal."""
        count = len(self.fields)
        along_edge = np.array([0, 1j * wavenumber * math.sin(angle), 1])
        across = self.stiffness[X, :, X]
        coupling = np.einsum("fbg,b->fg", self.stiffness[X], along_edge)
        rest = np.einsum("a,afbg,b->fg", along_edge.conj(), self.stiffness, along_edge)
        # Waves exp(ikx) solve a quadratic eigenproblem. A trace of damping tells outgoing from incoming.
        rest = rest - (omega * (1 + 1e-6j)) ** 2 * np.eye(count)
        lower = -np.linalg.solve(across, np.hstack([rest, 1j * (coupling.conj().T - coupling)]))
        roots, vectors = linalg.eig(np.vstack([np.eye(count, 2 * count, count), lower]))
        shapes = vectors[:count]
        at_edge = shapes if clamped else 1j * roots * (across @ shapes) + coupling @ shapes
        lift = self.displacement(np.ones(1))[0, Z] @ shapes
        outgoing = np.flatnonzero(roots.imag < 0)
        normal = wavenumber * math.cos(angle)
        arriving = np.abs(roots - normal).argmin()
        leaving = np.abs(roots[outgoing] + normal).argmin()
        amounts = np.linalg.solve(at_edge[:, outgoing], -at_edge[:, arriving])
        return complex(amounts[leaving] * lift[outgoing[leaving]] / lift[arriving])
