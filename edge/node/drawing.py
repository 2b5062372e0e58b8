"""What the store keeps of the bundle in use, so that its hits can be drawn without that bundle."""

from dataclasses import dataclass

from edge.geometry import Point
from edge.model_card import ModelCard
from edge.node.store import MAINTENANCE_KIND
from edge.site import Site

KEY = "drawing"


@dataclass(frozen=True)
class Drawing:
    node: str = ""
    zones: tuple[str, ...] = ()
    noise_kinds: tuple[str, ...] = ()
    site: Site | None = None
    corners_mm: tuple[Point, Point] | None = None  # around all positions that the model can give

    @property
    def kinds_left_out(self) -> tuple[str, ...]:
        """Hits of these kinds say nothing about the structure."""
        return (*self.noise_kinds, MAINTENANCE_KIND)

    @classmethod
    def of(cls, node: str, card: ModelCard) -> "Drawing":
        corners_mm = None
        if card.site is not None:
            corners_mm = ((0.0, 0.0), card.site.plate.size_mm)
        elif card.readout.cell_xy_mm:
            (x, y), pitch = zip(*card.readout.cell_xy_mm, strict=True), card.readout.cell_pitch_mm or 1
            corners_mm = ((min(x) - pitch, min(y) - pitch), (max(x) + pitch, max(y) + pitch))
        noise_kinds = tuple(kind.name for kind in card.readout.kinds if kind.is_noise)
        return cls(node, card.zones, noise_kinds, card.site, corners_mm)
