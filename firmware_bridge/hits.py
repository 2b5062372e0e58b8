"""Hits in memory: a batch of records and the settings that they were taken with."""

from dataclasses import dataclass, replace

import numpy as np

MAX_CHANNELS = 16
MAX_SAMPLES = 1 << 20
TEXT_COLUMNS = ("zone", "kind", "group")
COLUMNS = ("channel_delay_s", *TEXT_COLUMNS, "xy_mm", "time_s")


@dataclass(frozen=True)
class Acquisition:
    """A front end's settings. `None` means unknown."""

    sample_rate_hz: float
    volts_per_count: float
    pretrigger: int | None = None
    threshold_db: float | None = None
    band_hz: tuple[float, float] | None = None
    calibrated: bool = True  # False: volts and levels include a gain that nobody stated


@dataclass(frozen=True, eq=False)
class Hits:
    """Records of one length. Each optional column has a row per hit."""

    waveforms: np.ndarray  # hits × channels × samples, in counts: int16 or float
    acquisition: Acquisition
    channel_delay_s: np.ndarray | None = None  # hits × channels
    zone: np.ndarray | None = None  # text; "" is unlabelled
    kind: np.ndarray | None = None
    group: np.ndarray | None = None
    xy_mm: np.ndarray | None = None  # hits × 2; NaN is unknown
    time_s: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.waveforms)

    def __getitem__(self, rows: slice | np.ndarray) -> "Hits":
        columns = {name: column[rows] for name in COLUMNS if (column := getattr(self, name)) is not None}
        return replace(self, waveforms=self.waveforms[rows], **columns)

    @property
    def channels(self) -> int:
        return self.waveforms.shape[1]

    @property
    def samples(self) -> int:
        return self.waveforms.shape[2]


def volts_from_db(level_db: float) -> float:
    """AE levels are in dB over 1 µV."""
    return 1e-6 * 10 ** (level_db / 20)
