"""From hits to a network's input. Training, export and the node all call this."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge import bands
from edge.conversion import Window, cut_window
from firmware_bridge.hits import Hits

Normalization = Literal["none", "peak", "rms", "standard", "min-max", "root", "envelopes", "phases"]

_TINY = np.float32(1e-20)


@dataclass(frozen=True)
class Preprocessing:
    window: Window
    normalization: Normalization = "root"
    per_channel: bool = True  # False: one scale for all of a hit's channels
    scale: float = 1.0  # multiplies the result; with "none", the network's units per volt
    channels_last: bool = False


def prepare(hits: Hits, settings: Preprocessing) -> np.ndarray:
    """The network's float32 input, a row per hit. Raises `MismatchError` for hits that do not fit."""
    return network_input(cut_window(hits, settings.window), settings)


def network_input(volts: np.ndarray, settings: Preprocessing) -> np.ndarray:
    if settings.normalization == "envelopes":
        values = bands.envelopes(volts, settings.window)
    elif settings.normalization == "phases":
        values = bands.phases(volts, settings.window)
    else:
        values = _normalized(volts, settings.normalization, (2,) if settings.per_channel else (1, 2))
    if settings.scale != 1:
        values = values * np.float32(settings.scale)
    return np.ascontiguousarray(values.swapaxes(1, 2) if settings.channels_last else values, np.float32)


def _normalized(volts: np.ndarray, method: Normalization, axes: tuple[int, ...]) -> np.ndarray:
    if method == "none":
        return volts
    if method == "min-max":
        volts = volts - volts.min(axis=axes, keepdims=True)
    elif method in ("standard", "root"):
        volts = volts - volts.mean(axis=axes, keepdims=True)
    if method in ("rms", "standard"):
        return volts / (np.sqrt(np.square(volts).mean(axis=axes, keepdims=True)) + _TINY)
    size = np.abs(volts)
    peak = size.max(axis=axes, keepdims=True) + _TINY
    if method == "root":
        # The square root lifts the weak first arrival and late echoes above int8's rounding.
        return np.copysign(np.sqrt(size / peak), volts)
    return volts / peak
