"""Mass, stiffness, damping and supports of a plate and its parts, on a mesh."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from edge import geometry
from edge.geometry import Outline
from edge.plate import Stiffener
from zone_training.waves.mesh import NODE_COLUMN, NODE_ROW, WEIGHTS, Mesh
from zone_training.waves.section import X, Y, Z

_CUT_ELEMENT_MASS_FLOOR = 0.35  # a nearly massless node at a hole's rim would need a tiny time step
_ABSORBER_NEPERS = 6.0  # there and back, at the fastest wave's speed
_RESONANCE_CEILING = 6  # times the highest frequency
_STABILITY_MARGIN = 0.97


@dataclass(frozen=True)
class Inclusion:
    """Stiffness that some elements have beyond the plain plate's: rootᵀ · diag(share) · root."""

    elements: np.ndarray
    root: np.ndarray  # 25 × rank × unknowns
    share: np.ndarray  # 25 × elements; -1 takes the plate away


class Structure:
    """Masses, dampers and springs are 25 × fields × elements, before neighbours' shares are summed."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        site = mesh.specimen.site
        self._xy_mm = mesh.node_xy_mm()
        self._area = mesh.node_area_mm2[:, None, None] * mesh.is_real()
        self._root = mesh.energy_root(mesh.section.stiffness)
        self.element_stiffness = np.einsum("qru,qrv->uv", self._root, self._root, optimize=True)
        self.inclusions: list[Inclusion] = []
        self._field_mass = self._slowed_field_mass()
        self.mass = self._area * self._field_mass[:, None]
        self.damping = self.mass * self._absorber()[:, None]
        self.spring = np.zeros_like(self.mass)
        self.fixed = self._clamped_nodes()
        if site.holes:
            self._cut(np.minimum(sum(self._cover(hole.outline_mm) for hole in site.holes), 1))
        for stiffener in site.stiffeners:
            self._stiffen(stiffener)
        for part in site.masses:
            area_mm2 = geometry.area(part.outline_mm)
            plate_g = area_mm2 * mesh.specimen.thickness_mm * site.constants.density_kg_m3 * 1e-6
            # Each half carries its share of a load on one face.
            on_face = np.square(mesh.section.displacement(np.ones(1))[0]).sum(axis=0) * self._rigid_fields()
            self.mass += (
                self._area
                * self._cover(part.outline_mm)[:, None]
                * (on_face[:, None] * part.mass_g / plate_g)
            )
        if mesh.specimen.attachments is not None:
            self._attach(mesh.specimen.attachments)

    def longest_step_us(self) -> float:
        """No mode of the whole is faster than the fastest of any one element."""
        fastest = self._fastest_square(
            self.element_stiffness, np.outer(self.mesh.node_area_mm2, self._field_mass).ravel()
        )
        parts: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        for inclusion in self.inclusions:
            for element, share in zip(inclusion.elements, inclusion.share.T, strict=True):
                parts.setdefault(element, []).append((inclusion.root, share))
        for element, shares in parts.items():
            stiffness = self.element_stiffness + sum(
                (root * share[:, None, None]).reshape(-1, root.shape[2]).T @ root.reshape(-1, root.shape[2])
                for root, share in shares
            )
            if (mass := self.mass[..., element].ravel()).all():
                fastest = max(fastest, self._fastest_square(stiffness, mass))
        fastest += float((self.spring / np.maximum(self.mass, 1e-30)).max())
        return _STABILITY_MARGIN * 2 / math.sqrt(fastest)

    @staticmethod
    def _fastest_square(stiffness: np.ndarray, mass: np.ndarray) -> float:
        return float(np.linalg.eigvalsh(stiffness / np.sqrt(mass * mass[:, None]))[-1])

    def _slowed_field_mass(self) -> np.ndarray:
        """Thickness resonances far above the band would set the time step. Extra mass brings them down."""
        resonance_square = np.diag(self.mesh.section.stiffness[Z, :, Z])
        ceiling = 2 * math.pi * _RESONANCE_CEILING * self.mesh.highest_mhz
        slowed = np.maximum(resonance_square / ceiling**2, 1)
        return np.where(self._rigid_fields(), 1, slowed)

    def _rigid_fields(self) -> np.ndarray:
        """The fields that move or tilt the whole section, and so carry along whatever is fixed to it."""
        return np.array([degree <= (direction != Z) for direction, degree in self.mesh.section.fields])

    def _cover(self, outline: Outline) -> np.ndarray:
        """25 × elements: how much of the area that each node stands for lies within the outline."""
        mesh, corners = self.mesh, np.array(outline)
        lower, upper = self._xy_mm[0], self._xy_mm[-1]
        near = np.flatnonzero(((upper >= corners.min(axis=0)) & (lower <= corners.max(axis=0))).all(axis=1))
        fine = (np.cumsum(WEIGHTS)[:, None] - WEIGHTS[:, None] * (np.arange(5) + 0.5) / 5) / 2
        offsets = np.stack(np.broadcast_arrays(fine[NODE_COLUMN, None, :], fine[NODE_ROW, :, None]), axis=-1)
        points = lower[near, None, None] + offsets[:, None] * mesh.element_mm
        cover = np.zeros((25, mesh.elements))
        cover[:, near] = geometry.contains(outline, points).mean(axis=(2, 3))
        return cover * mesh.is_real()

    def _cut(self, void: np.ndarray) -> None:
        solid = 1 - void
        self.mass *= np.maximum(solid, _CUT_ELEMENT_MASS_FLOOR * solid.max(axis=0))[:, None]
        # Deep inside a hole every node is massless and stays still, so its stiffness can stay too.
        has_material = (solid.any(axis=0) & self.mesh.is_real()).reshape(-1, self.mesh.stride)
        rim = ndimage.binary_dilation(has_material, np.ones((3, 3))).ravel()
        elements = np.flatnonzero(void.any(axis=0) & rim)
        self.inclusions.append(Inclusion(elements, self._root, -void[:, elements]))

    def _stiffen(self, stiffener: Stiffener) -> None:
        """A Timoshenko beam of the plate's material, bending about the joint section's neutral axis."""
        section = self.mesh.section
        thickness, height = section.thickness_mm, stiffener.height_mm
        shear = section.shear_speed_mm_us**2
        young = 2 * shear * (1 + section.poisson_ratio)
        x, y = np.subtract(stiffener.to_mm, stiffener.from_mm) / math.dist(stiffener.to_mm, stiffener.from_mm)
        rigid = self._rigid_fields()
        top, middle = section.strain(np.array([1.0, 0.0])) * rigid
        added_area = height / thickness
        added_inertia = ((1 + added_area) ** 3 - 1) / 3  # over the inertia of the plate's faces
        stretch = np.tensordot([x * x, y * y, 0, 0, 0, x * y], top, 1)
        if section.half == "symmetric":
            terms, added_mass = [(young * added_area, stretch)], added_area * rigid
        else:
            twist = np.tensordot([-x * y, x * y, 0, 0, 0, (x * x - y * y) / 2], top, 1)
            short, long = sorted((stiffener.width_mm, height))
            torsion = long * short**3 * (1 / 3 - 0.21 * short / long) / stiffener.width_mm
            terms = [
                (young * added_inertia, stretch),
                (shear * added_area * 5 / 6, np.tensordot([0, 0, 0, y, x, 0], middle, 1)),
                (shear * torsion * 4 / thickness**3, twist),
            ]
            tilts = np.array([direction in (X, Y) for direction, _ in section.fields])
            added_mass = rigid * np.where(tilts, 3 * added_inertia, added_area)
        stiffness = np.sum([modulus * np.multiply.outer(strain, strain) for modulus, strain in terms], axis=0)
        cover = self._cover(stiffener.outline_mm)
        elements = np.flatnonzero(cover.any(axis=0))
        self.inclusions.append(Inclusion(elements, self.mesh.energy_root(stiffness), cover[:, elements]))
        spread = np.maximum(cover, _CUT_ELEMENT_MASS_FLOOR * cover.mean(axis=0))
        self.mass += self._area * spread[:, None] * added_mass[:, None]

    def _attach(self, attachments: np.ndarray) -> None:
        spread = self.mesh.grid_matrix(attachments.shape[1:])
        weight = self.mass * np.array([degree == 0 for _, degree in self.mesh.section.fields])[:, None]
        for total, values in zip((self.mass, self.damping, self.spring), attachments, strict=True):
            total += weight * (spread @ values.ravel()).reshape(25, 1, -1)

    def _absorber(self) -> np.ndarray:
        """Damping per µs, rising smoothly beyond each continuing edge."""
        bounds = self.mesh.specimen.bounds_mm
        beyond_mm = np.maximum(np.maximum(bounds[:2] - self._xy_mm, self._xy_mm - bounds[2:]), 0)
        deepest = 3 * _ABSORBER_NEPERS * self.mesh.section.shear_speed_mm_us / self.mesh.absorber_mm
        depth = beyond_mm / self.mesh.absorber_mm
        return deepest * np.where(depth > 1e-9, depth**2, 0).sum(axis=-1)

    def _clamped_nodes(self) -> np.ndarray:
        specimen = self.mesh.specimen
        fixed = np.zeros(self._xy_mm.shape[:2], bool)
        for side, support in enumerate(specimen.supports):
            if support == "clamped":
                fixed |= np.abs(self._xy_mm[..., side % 2] - specimen.bounds_mm[side]) < 1e-6
        for clamp in specimen.site.clamps:
            cover = self._cover(clamp.outline_mm)
            fixed |= (cover >= min(0.5, cover.max())) & (cover > 0)
        return fixed
