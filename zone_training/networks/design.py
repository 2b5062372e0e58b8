"""A choice of network: what it takes in, and how to build it."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from edge.conversion import Window
from edge.preprocess import Normalization, Preprocessing
from zone_training.augment import Rng
from zone_training.networks.architectures import BUILDERS
from zone_training.networks.base import Network, seeded
from zone_training.options import WIDTHS
from zone_training.strided import StridedNetwork
from zone_training.trainer import Plan, hit_inputs

_NORMALIZATIONS: dict[str, Normalization] = {"matched": "phases", "strided": "envelopes", "scnn": "peak"}


@dataclass(frozen=True)
class Design:
    arch: str = "strided"
    width: int | None = None  # None: the architecture's default

    @property
    def normalization(self) -> Normalization:
        return _NORMALIZATIONS.get(self.arch, "root")

    def inputs(self, volts: np.ndarray, window: Window) -> np.ndarray:
        return hit_inputs(volts, Preprocessing(window, self.normalization))

    def plan(self, steps: float, rate: float, window: Window) -> Plan:
        """For labelled hits. More channels make each step dearer and the task easier."""
        steps = max(1, round(steps / len(window.channels) ** 0.5))
        return Plan(steps, 64, rate, 0.05, half_precision=self.arch == "strided")

    def build(self, window: Window, scores: int, rng: Rng) -> Network:
        """With random weights. The matched network has none: it starts as the hits themselves."""
        if self.arch == "strided":
            return StridedNetwork(window, scores, rng)
        with seeded(rng):
            return BUILDERS[self.arch](window, self.width or WIDTHS[self.arch], scores)

    def in_parts(self, window: Window, scores: int, rng: Rng) -> Network:
        """With a trunk that runs by itself, so that it can be frozen."""
        network = self.build(window, scores, rng)
        if not isinstance(network, StridedNetwork):
            return network
        return Network(nn.Sequential(nn.Unflatten(2, (1, -1)), network.trunk, nn.Flatten(2)), network.head)
