"""Fourth-order spectral elements on a regular grid, for one half of a plate's motion."""

import math
from dataclasses import dataclass, fields

import numpy as np
from numpy.polynomial import polynomial
from scipy import sparse

from edge import geometry
from zone_training.waves.section import Half, Section
from zone_training.waves.specimen import Specimen

NODES = np.array([-1, -math.sqrt(3 / 7), 0, math.sqrt(3 / 7), 1])  # Gauss-Lobatto
WEIGHTS = np.array([9, 49, 64, 49, 9]) / 90
# An element's nodes as (row, column): the 16 that it owns, then those of its right, upper and diagonal
# neighbours. In this order a time step moves data between elements with three slices.
NODE_ROW, NODE_COLUMN = np.array(
    [(row, column) for row in range(4) for column in range(4)]
    + [(row, 4) for row in range(4)]
    + [(4, column) for column in range(5)]
).T
_LAGRANGE = np.linalg.inv(np.vander(NODES, increasing=True))
# SH0 sets the symmetric half's shortest wavelength, and a sensor barely hears it.
_WAVELENGTHS_PER_ELEMENT = {"antisymmetric": 0.74, "symmetric": 0.9}
_ABSORBER_THICKNESSES, _ABSORBER_MIN_MM = 25, 60.0


@dataclass(frozen=True)
class Probes:
    """Point forces and moment tensors. By reciprocity each serves as a source or as a receiver."""

    xy_mm: np.ndarray  # n × 2
    height: np.ndarray  # -1 on the far face to 1 on the sensor's
    force: np.ndarray  # n × 3
    moment: np.ndarray  # n × 6, as xx, yy, zz, yz, xz, xy

    @classmethod
    def normal_forces(cls, xy_mm: np.ndarray) -> "Probes":
        count = len(xy_mm)
        return cls(xy_mm, np.ones(count), np.tile([0.0, 0, 1], (count, 1)), np.zeros((count, 6)))

    def __add__(self, other: "Probes") -> "Probes":
        names = (field.name for field in fields(self))
        return Probes(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))


class Mesh:
    """Arrays over it are (25 nodes · fields) × elements, with a spare last row and column of elements."""

    def __init__(self, specimen: Specimen, half: Half, highest_mhz: float, mindlin: bool = False) -> None:
        self.specimen, self.highest_mhz = specimen, highest_mhz
        constants = specimen.thickness_mm, specimen.shear_speed_mm_us, specimen.poisson_ratio
        self.section = Section.resolving(half, constants, highest_mhz)
        if mindlin:
            self.section = self.section.as_mindlin(highest_mhz)
        self.fields = len(self.section.fields)
        self.absorber_mm = max(_ABSORBER_MIN_MM, _ABSORBER_THICKNESSES * specimen.thickness_mm)
        margins = np.array([support == "continuing" for support in specimen.supports]) * self.absorber_mm
        self.origin_mm = np.array(specimen.bounds_mm[:2]) - margins[:2]
        extent_mm = np.array(specimen.bounds_mm[2:]) + margins[2:] - self.origin_mm
        wavelength_mm = 2 * math.pi / self.section.shortest_wavenumber(2 * math.pi * highest_mhz)
        counts = np.maximum(np.ceil(extent_mm / (_WAVELENGTHS_PER_ELEMENT[half] * wavelength_mm)), 4)
        self.columns, self.rows = int(counts[0]), int(counts[1])
        self.element_mm = extent_mm / counts
        self.stride = self.columns + 1
        self.elements = self.stride * (self.rows + 1)
        self.node_area_mm2 = WEIGHTS[NODE_ROW] * WEIGHTS[NODE_COLUMN] * self.element_mm.prod() / 4

    def is_real(self) -> np.ndarray:
        """False for the spare elements."""
        row, column = np.divmod(np.arange(self.elements), self.stride)
        return (row < self.rows) & (column < self.columns)

    def node_xy_mm(self) -> np.ndarray:
        """25 × elements × 2."""
        row, column = np.divmod(np.arange(self.elements), self.stride)
        x, y = column + (NODES[NODE_COLUMN, None] + 1) / 2, row + (NODES[NODE_ROW, None] + 1) / 2
        return self.origin_mm + np.stack([x, y], axis=-1) * self.element_mm

    def grid_matrix(self, shape: tuple[int, ...]) -> sparse.csr_array:
        """(25 · elements) × grid points: interpolates a grid of rows × columns over the drawn plate."""
        last = np.array(shape[::-1]) - 1
        position = np.clip(self.node_xy_mm().reshape(-1, 2) / self.specimen.site.plate.size_mm, 0, 1) * last
        points, weights = geometry.bilinear(position, last + 1)
        starts = np.arange(len(position) + 1) * 4
        return sparse.csr_array((weights.ravel(), points.ravel(), starts), (len(position), math.prod(shape)))

    def shape_functions(self, local: np.ndarray) -> np.ndarray:
        """n × 3 × 25: x slopes, y slopes and values at points (n × 2) of the square from -1 to 1."""
        value_x, value_y = (polynomial.polyval(local[:, axis], _LAGRANGE).T for axis in (0, 1))
        slope_x, slope_y = (
            polynomial.polyval(local[:, axis], polynomial.polyder(_LAGRANGE)).T * 2 / self.element_mm[axis]
            for axis in (0, 1)
        )
        pairs = (slope_x, value_y), (value_x, slope_y), (value_x, value_y)
        return np.stack([x[:, NODE_COLUMN] * y[:, NODE_ROW] for x, y in pairs], axis=1)

    def energy_root(self, stiffness: np.ndarray) -> np.ndarray:
        """25 × rank × unknowns. Its square at a node is that node's share of an element's stiffness."""
        values, vectors = np.linalg.eigh(stiffness.reshape(3 * self.fields, -1))
        kept = values > 1e-10 * values.max()
        root = (vectors[:, kept] * np.sqrt(values[kept])).T.reshape(-1, 3, self.fields)
        shapes = self.shape_functions(np.stack([NODES[NODE_COLUMN], NODES[NODE_ROW]], axis=1))
        operator = np.einsum("q,raf,qan->qrnf", np.sqrt(self.node_area_mm2), root, shapes)
        return operator.reshape(25, len(root), -1)

    def probe_matrix(self, probes: Probes) -> sparse.csr_array:
        """probes × (unknowns · elements): what each probe reads, and equally the load that it applies."""
        position = (probes.xy_mm - self.origin_mm) / self.element_mm
        cell = np.clip(np.floor(position), 0, (self.columns - 1, self.rows - 1)).astype(np.int32)
        reading = np.einsum("pi,piaf->paf", probes.moment, self.section.strain(probes.height))
        reading[:, 2] += np.einsum("pi,pif->pf", probes.force, self.section.displacement(probes.height))
        shapes = self.shape_functions(2 * (position - cell) - 1)
        weights = (shapes.swapaxes(1, 2) @ reading).astype(np.float32).reshape(len(cell), -1)
        unknown = np.arange(weights.shape[1], dtype=np.int32)
        columns = unknown * self.elements + (cell[:, 1:] * self.stride + cell[:, :1])
        starts = np.arange(len(cell) + 1, dtype=np.int32) * len(unknown)
        matrix = sparse.csr_array(
            (weights.ravel(), columns.ravel(), starts), shape=(len(cell), len(unknown) * self.elements)
        )
        matrix.eliminate_zeros()
        return matrix

    def sensor_matrix(self, sensor: int) -> sparse.csr_array:
        """One row, for the middle of a sensor. The averaging over its face is applied to the results."""
        return self.probe_matrix(Probes.normal_forces(np.array([self.specimen.sensors_mm[sensor]])))
