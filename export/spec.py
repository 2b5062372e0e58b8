"""The spec, which says how a model from elsewhere was trained (docs/export.md)."""

from dataclasses import dataclass
from typing import Literal

from edge.conversion import Window
from edge.model_card import ModelCard, Readout
from edge.preprocess import Normalization, Preprocessing
from edge.schema import require
from firmware_bridge.hits import Hits

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Spec:
    sample_rate_hz: float
    samples: int
    normalization: Normalization
    axis_order: Literal["channels-first", "channels-last"]
    classes: tuple[str, ...]
    output: Literal["logits", "probabilities"]
    channels: tuple[int, ...] | None = None  # None: all that the labelled hits have
    pretrigger: int | None = None  # None: the window starts where the labelled records do
    per_channel: bool = True
    scale: float = 1.0
    format_version: int = FORMAT_VERSION

    def __post_init__(self) -> None:
        require(self.format_version <= FORMAT_VERSION, "its format_version is newer; upgrade aezone")
        require(self.sample_rate_hz >= 1000, "sample_rate_hz must be at least 1000 (in Hz, not MHz)")
        require(len(self.zones) >= 2 and all(self.zones), "classes must name at least two zones")
        require(len(set(self.zones)) == len(self.zones), "classes names a zone twice")
        require(self.scale != 0, "scale must not be 0")
        Window(
            self.sample_rate_hz,
            self.samples,
            (1,) if self.channels is None else self.channels,
            self.pretrigger,
        )

    @property
    def zones(self) -> tuple[str, ...]:
        return tuple(name.strip() for name in self.classes)

    def card(self, hits: Hits) -> ModelCard:
        """The card of this model for a front end that is set as it was for `hits`."""
        acquisition, pretrigger = hits.acquisition, self.pretrigger
        if pretrigger is None and acquisition.pretrigger is not None:
            # Tied to the trigger, the window stays in place on a front end with another pretrigger.
            pretrigger = round(acquisition.pretrigger * self.sample_rate_hz / acquisition.sample_rate_hz)
            require(
                pretrigger < self.samples,
                f"the spec's {self.samples} samples end before the trigger; state its pretrigger",
            )
        channels = self.channels or tuple(range(1, hits.channels + 1))
        preprocessing = Preprocessing(
            Window(self.sample_rate_hz, self.samples, channels, pretrigger),
            normalization=self.normalization,
            per_channel=self.per_channel,
            scale=self.scale,
            channels_last=self.axis_order == "channels-last",
        )
        return ModelCard(self.zones, acquisition, preprocessing, Readout(self.output))
