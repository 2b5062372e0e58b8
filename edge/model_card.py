"""Everything about a model but its weights. It is defined once, for the model folder and the bundle."""

from dataclasses import dataclass
from typing import Literal

from edge.geometry import Point
from edge.preprocess import Preprocessing
from edge.schema import require
from edge.site import Site
from firmware_bridge.hits import Acquisition


@dataclass(frozen=True)
class Kind:
    name: str
    is_noise: bool = False
    simulated_only: bool = False  # no measured hit of this kind was among those that it learned from


@dataclass(frozen=True)
class Readout:
    """What the network's one output means.

    It holds a score for each zone or cell, then perhaps one for "unknown", then one for each kind.
    """

    scores: Literal["logits", "probabilities"] = "logits"
    cell_zones: tuple[int, ...] = ()  # each cell's zone, -1 for none; empty where the scores are the zones'
    cell_xy_mm: tuple[Point, ...] = ()
    cell_pitch_mm: float = 20.0
    has_unknown: bool = False
    temperature: float = 1.0  # divides the logits, so that confidence matches accuracy
    min_confidence: float = 0.5  # below it a hit gets no zone
    kinds: tuple[Kind, ...] = ()

    def __post_init__(self) -> None:
        require(self.temperature > 0, "temperature must be above 0")
        require(0 <= self.min_confidence <= 1, "min_confidence must be 0 to 1")
        require(len(self.cell_xy_mm) in (0, len(self.cell_zones)), "each cell needs one position")


@dataclass(frozen=True)
class ModelCard:
    zones: tuple[str, ...]
    acquisition: Acquisition  # the front end's settings at calibration
    preprocessing: Preprocessing
    readout: Readout = Readout()
    site: Site | None = None
    summary: tuple[str, ...] = ()  # what `fit` reported, a sentence each

    def __post_init__(self) -> None:
        require(self.zones or self.readout.kinds, "a model needs zones or kinds")
        require(all(self.zones), "every zone needs a name")
        require(len(set(self.zones)) == len(self.zones), "two zones have the same name")
        require(
            all(-1 <= zone < len(self.zones) for zone in self.readout.cell_zones), "a cell has no such zone"
        )

    @property
    def score_count(self) -> int:
        """The width of the network's output."""
        return len(self.readout.cell_zones or self.zones) + self.readout.has_unknown + len(self.readout.kinds)
