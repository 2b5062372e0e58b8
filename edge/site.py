"""The site file: a drawing of the plate, its sensors and its zones (docs/site-file.md)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge import geometry
from edge.geometry import Outline
from edge.plate import MATERIALS, Mass, Material, Patch, Plate, Sensor, Stiffener, require_polygon
from edge.schema import read_toml, require, suggestion
from firmware_bridge.errors import UserError
from firmware_bridge.hits import MAX_CHANNELS, MAX_SAMPLES

FORMAT_VERSION = 1
MAX_ZONES = 256


@dataclass(frozen=True)
class PolygonZone:
    name: str
    points_mm: Outline

    def __post_init__(self) -> None:
        require(
            self.name and self.name == self.name.strip(), "name must not be empty or have spaces around it"
        )
        require_polygon(self.points_mm)


@dataclass(frozen=True)
class Zones:
    grid: tuple[int, int] | None = None  # columns, rows
    polygons: tuple[PolygonZone, ...] = ()

    def __post_init__(self) -> None:
        require((self.grid is None) == bool(self.polygons), "give either grid or [[zones.polygons]]")
        require(self.grid is None or min(self.grid) >= 1, "grid must be [columns, rows], each at least 1")
        count = self.grid[0] * self.grid[1] if self.grid else len(self.polygons)
        require(1 <= count <= MAX_ZONES, f"there are {count} zones; the limit is {MAX_ZONES}")
        names = [polygon.name for polygon in self.polygons]
        for name in names:
            require(names.count(name) == 1, f"two zones are named '{name}'; rename one")


@dataclass(frozen=True)
class SiteAcquisition:
    sample_rate_hz: float = 2e6
    band_hz: tuple[float, float] = (50e3, 500e3)
    threshold_db: float = 40.0
    pretrigger: int = 128
    samples: int = 1024

    def __post_init__(self) -> None:
        require(self.sample_rate_hz >= 1000, "sample_rate_hz must be at least 1000 (in Hz, not MHz)")
        require(
            0 <= self.band_hz[0] < self.band_hz[1] <= self.sample_rate_hz / 2,
            "band_hz must be [lower, upper], with the upper edge at most half of sample_rate_hz",
        )
        require(self.band_hz[1] >= self.sample_rate_hz / 500, "band_hz is very low; give it in Hz, not kHz")
        require(0 <= self.threshold_db <= 140, "threshold_db must be 0 to 140 (in dB over 1 µV)")
        require(64 <= self.samples <= MAX_SAMPLES, f"samples must be 64 to {MAX_SAMPLES}")
        require(0 <= self.pretrigger <= self.samples // 2, "pretrigger must be 0 to half of samples")


@dataclass(frozen=True)
class Site:
    plate: Plate
    sensors: tuple[Sensor, ...]
    zones: Zones
    acquisition: SiteAcquisition = SiteAcquisition()
    material: Material | None = None
    holes: tuple[Patch, ...] = ()
    clamps: tuple[Patch, ...] = ()
    masses: tuple[Mass, ...] = ()
    stiffeners: tuple[Stiffener, ...] = ()
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        require(self.format_version <= FORMAT_VERSION, "its format_version is newer; upgrade aezone")
        require(1 <= len(self.sensors) <= MAX_CHANNELS, f"give 1 to {MAX_CHANNELS} [[sensors]]")
        _ = self.constants
        self._check_placement()
        self._check_zones()

    @property
    def constants(self) -> Material:
        """The [material] table where there is one, otherwise handbook values for the plate's material."""
        if self.material:
            return self.material
        name = "-".join((self.plate.material or "").lower().split())
        if name not in MATERIALS:
            hint = suggestion(name, MATERIALS)
            raise UserError(
                f"plate.material '{name}' is not known; {hint}{'' if hint.endswith('?') else '.'} "
                "For another isotropic material, give its constants in a [material] table. "
                "Composites cannot be simulated: train with --hits alone"
            )
        return MATERIALS[name]

    @property
    def zone_outlines_mm(self) -> dict[str, Outline]:
        if not self.zones.grid:
            return {polygon.name: polygon.points_mm for polygon in self.zones.polygons}
        columns, rows = self.zones.grid
        width, height = self.plate.size_mm[0] / columns, self.plate.size_mm[1] / rows
        return {
            str(row * columns + column + 1): geometry.rectangle(
                column * width, row * height, (column + 1) * width, (row + 1) * height
            )
            for row in range(rows)
            for column in range(columns)
        }

    @property
    def zone_middles_mm(self) -> np.ndarray:
        """zones × 2: the mean of each zone's corners."""
        return np.array([np.mean(outline, axis=0) for outline in self.zone_outlines_mm.values()])

    @property
    def fittings(self) -> tuple[Patch | Stiffener, ...]:
        """All that is fixed to the plate."""
        return (*self.clamps, *self.masses, *self.stiffeners)

    def zone_index(self, xy_mm: np.ndarray) -> np.ndarray:
        """The index of the zone at each point (… × 2), or -1 where there is none."""
        # A point on the plate's far edge belongs to the zone that ends there.
        far_mm = np.array(self.plate.size_mm)
        xy_mm = np.where(xy_mm == far_mm, far_mm - 1e-6, xy_mm)
        if self.zones.grid:
            return geometry.grid_index(self.plate.size_mm, *self.zones.grid, xy_mm)
        index = np.full(xy_mm.shape[:-1], -1)
        for number, zone in enumerate(self.zones.polygons):
            index[geometry.contains(zone.points_mm, xy_mm)] = number
        return index

    def on_plate(self, xy_mm: np.ndarray) -> np.ndarray:
        """Which points (… × 2) lie on material: within the edges and in no hole."""
        solid = np.asarray(((xy_mm >= 0) & (xy_mm <= self.plate.size_mm)).all(axis=-1))
        for hole in self.holes:
            solid &= ~geometry.contains(hole.outline_mm, xy_mm)
        return solid

    def _check_placement(self) -> None:
        size = np.array(self.plate.size_mm)
        off_plate = f"is off the {size[0]:g} × {size[1]:g} mm plate; the origin is its lower left corner"
        for key in ("holes", "clamps", "masses", "stiffeners"):
            for number, part in enumerate(getattr(self, key), 1):
                corners = np.array(part.outline_mm)
                overlaps = (corners.max(axis=0) > 0).all() and (corners.min(axis=0) < size).all()
                require(overlaps, f"{key}[{number}] {off_plate}")
        for number, sensor in enumerate(self.sensors, 1):
            position = np.array(sensor.position_mm)
            require(((position >= 0) & (position <= size)).all(), f"sensors[{number}] {off_plate}")
            require(self.on_plate(position), f"sensors[{number}] is in a hole")
        for zone in self.zones.polygons:
            corners = np.array(zone.points_mm)
            require(((corners >= 0) & (corners <= size)).all(), f"a corner of zone '{zone.name}' {off_plate}")

    def _check_zones(self) -> None:
        # Unequal, prime counts keep the probes off borders that two zones share.
        probes = geometry.grid_points(self.plate.size_mm, 151, 149)
        owner = np.full(len(probes), -1)
        for number, zone in enumerate(self.zones.polygons):
            inside = geometry.contains(zone.points_mm, probes)
            shared = owner[inside & (owner >= 0)]
            if len(shared) > 0.01 * inside.sum():
                raise UserError(f"zones '{self.zones.polygons[shared[0]].name}' and '{zone.name}' overlap")
            owner[inside] = number


def load_site(path: Path | str) -> Site:
    return read_toml(Site, Path(path))
