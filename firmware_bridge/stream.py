"""What a front end tells the node, whatever the protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from firmware_bridge.hits import Acquisition, Hits

SampleType = Literal["int16", "float32"]
SAMPLE_DTYPES: dict[str, np.dtype] = {"int16": np.dtype("<i2"), "float32": np.dtype("<f4")}
DELAY_DTYPE = np.dtype("<f8")


@dataclass(frozen=True)
class Description:
    """The settings behind a front end's records, and their layout."""

    acquisition: Acquisition
    channels: int = 1
    sample_type: SampleType = "int16"
    has_delays: bool = False
    shortest_samples: int = 0  # no record is shorter; 0 is unknown
    full_scale_counts: float = 0.0  # where the converter clips; 0 is unknown
    has_pulser: bool = False
    single_sensor: bool = False  # the device has one input, which serves as whichever channel a model uses

    @property
    def clipping_counts(self) -> float:
        return 0.99 * self.full_scale_counts

    @property
    def delay_bytes(self) -> int:
        return self.has_delays * self.channels * DELAY_DTYPE.itemsize


class Record(NamedTuple):
    """One hit as it came."""

    description: Description
    device_s: float  # the front end's clock at the trigger
    payload: bytes  # each channel's delay if there are delays, then each channel's samples


class BareHit(NamedTuple):
    """A hit that the front end measured, but whose waveform it had no room for."""

    device_s: float
    features: dict[str, float]


class Heartbeat(NamedTuple):
    device_s: float | None
    noise_rms_volts: tuple[float, ...] | None  # by channel


class Pulse(NamedTuple):
    """The sensor's response to the pulser. It is never a hit."""

    record: Record


class Restart(NamedTuple):
    """The front end's clock starts afresh."""


class Fault(NamedTuple):
    reason: str


Event = Description | Record | BareHit | Heartbeat | Pulse | Restart | Fault


@dataclass
class Losses:
    """Counts since the node started."""

    lost_hits: int = 0
    lost_waveforms: int = 0
    damaged_frames: int = 0
    junk_bytes: int = 0
    restarts: int = 0
    disconnects: int = 0


def hits_from(description: Description, payloads: Sequence[bytes]) -> Hits:
    """Payloads of one length as a batch."""
    rows = np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), -1)
    split = description.delay_bytes
    waveforms = np.ascontiguousarray(rows[:, split:]).view(SAMPLE_DTYPES[description.sample_type])
    delays_s = np.ascontiguousarray(rows[:, :split]).view(DELAY_DTYPE) if split else None
    return Hits(waveforms.reshape(len(rows), description.channels, -1), description.acquisition, delays_s)


def payload_of(description: Description, hits: Hits, row: int) -> bytes:
    samples = hits.waveforms[row].astype(SAMPLE_DTYPES[description.sample_type], copy=False).tobytes()
    if hits.channel_delay_s is None:
        return samples
    return hits.channel_delay_s[row].astype(DELAY_DTYPE).tobytes() + samples
