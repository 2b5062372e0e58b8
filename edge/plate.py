"""The hardware on a drawing: the plate, its material, its sensors and its parts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge import geometry
from edge.geometry import Outline, Point
from edge.schema import require

EdgeSupport = Literal["free", "clamped", "continuing"]


@dataclass(frozen=True)
class Material:
    youngs_modulus_gpa: float
    poisson_ratio: float
    density_kg_m3: float

    def __post_init__(self) -> None:
        require(0.5 <= self.youngs_modulus_gpa <= 1200, "youngs_modulus_gpa must be 0.5 to 1200 (in GPa)")
        require(0 <= self.poisson_ratio <= 0.45, "poisson_ratio must be 0 to 0.45")
        require(300 <= self.density_kg_m3 <= 23000, "density_kg_m3 must be 300 to 23000 (in kg/m³)")


MATERIALS = {
    "aluminium": Material(69, 0.33, 2700),
    "aluminum": Material(69, 0.33, 2700),
    "steel": Material(210, 0.29, 7850),
    "stainless-steel": Material(195, 0.29, 7950),
    "titanium": Material(114, 0.34, 4430),
    "copper": Material(124, 0.34, 8940),
    "brass": Material(103, 0.35, 8500),
    "glass": Material(72, 0.22, 2500),
}


@dataclass(frozen=True)
class Edges:
    left: EdgeSupport = "free"
    right: EdgeSupport = "free"
    bottom: EdgeSupport = "free"
    top: EdgeSupport = "free"


@dataclass(frozen=True)
class Plate:
    size_mm: Point
    thickness_mm: float
    material: str | None = None
    edges: Edges = Edges()

    def __post_init__(self) -> None:
        require(0.1 <= self.thickness_mm <= 100, "thickness_mm must be 0.1 to 100 (in mm)")
        require(
            min(self.size_mm) >= max(10, 5 * self.thickness_mm) and max(self.size_mm) <= 50_000,
            "size_mm must be 10 to 50,000 (in mm), and at least 5 times the thickness",
        )


@dataclass(frozen=True)
class Sensor:
    position_mm: Point
    diameter_mm: float = 6.0  # of the sensitive face

    def __post_init__(self) -> None:
        require(0 < self.diameter_mm <= 50, "diameter_mm must be above 0 and at most 50")


@dataclass(frozen=True)
class Patch:
    """A part of the plate: a circle, a rectangle or a polygon. Holes and clamps are patches."""

    position_mm: Point | None = None  # the centre
    diameter_mm: float | None = None
    size_mm: Point | None = None
    points_mm: Outline | None = None

    def __post_init__(self) -> None:
        shapes = [shape for shape in (self.diameter_mm, self.size_mm, self.points_mm) if shape is not None]
        require(
            len(shapes) == 1 and (self.position_mm is None) == (self.points_mm is not None),
            "give position_mm with diameter_mm, position_mm with size_mm, or points_mm",
        )
        require(self.points_mm is not None or np.min(shapes[0]) > 0, "its size must be above 0")
        require_polygon(self.outline_mm)

    @property
    def outline_mm(self) -> Outline:
        if self.position_mm and self.diameter_mm:
            return geometry.circle(self.position_mm, self.diameter_mm)
        if self.position_mm and self.size_mm:
            (x, y), (width, height) = self.position_mm, self.size_mm
            return geometry.rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return self.points_mm or ()


@dataclass(frozen=True, kw_only=True)
class Mass(Patch):
    mass_g: float

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.mass_g > 0, "mass_g must be above 0")


@dataclass(frozen=True)
class Stiffener:
    from_mm: Point
    to_mm: Point
    width_mm: float
    height_mm: float  # above the plate

    def __post_init__(self) -> None:
        require(self.from_mm != self.to_mm, "from_mm and to_mm must differ")
        require(self.width_mm > 0 and self.height_mm > 0, "width_mm and height_mm must be above 0")

    @property
    def outline_mm(self) -> Outline:
        return geometry.strip(self.from_mm, self.to_mm, self.width_mm)


def require_polygon(points: Outline) -> None:
    require(
        len(points) >= 3 and geometry.area(points) > 0,
        "points_mm needs at least 3 corners, in order around the outline",
    )
