"""The device's constants and settings, which the driver and the emulator share."""

import re
from dataclasses import dataclass

CLOCK_HZ = 2_000_000
ANALOG_BAND_HZ = (20e3, 500e3)
BUFFER_SAMPLES = 200_000
MAX_RECORD_SAMPLES = BUFFER_SAMPLES // 2
MAX_PRETRIGGER_TICKS = 2000
MAX_DDT_US = 100_000

_FILTER = re.compile(r"([\d.]+|none)\s*-\s*([\d.]+|none)\s*kHz\W+order\s*(\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Filter:
    highpass_khz: float | None = None
    lowpass_khz: float | None = None
    order: int = 0

    @property
    def edges(self) -> list[str]:
        return ["none" if edge is None else f"{edge:g}" for edge in (self.highpass_khz, self.lowpass_khz)]

    @classmethod
    def from_words(cls, highpass: str, lowpass: str, order: str = "4") -> "Filter":
        high, low = (None if edge.lower() == "none" else float(edge) for edge in (highpass, lowpass))
        return cls(high, low, int(order))

    @classmethod
    def parse(cls, text: str) -> "Filter":
        if not (match := _FILTER.search(text)):
            raise ValueError(f"filter={text}")
        return cls.from_words(*match.groups())

    def __str__(self) -> str:
        return f"{'-'.join(self.edges)} kHz, order {self.order}"


@dataclass(frozen=True)
class Setup:
    """The fields bear the device's own names."""

    thr: float = 100.0  # µV
    ddt: int = 400  # µs of quiet that end a hit
    cont: int = 0
    status_interval: int = 1000  # ms
    tr_enabled: int = 0
    tr_decimation: int = 1
    tr_pre_trig: int = 0  # samples
    tr_post_dur: int = 0  # samples
    filter: Filter = Filter()

    @property
    def sample_rate_hz(self) -> float:
        return CLOCK_HZ / self.tr_decimation

    @property
    def acq_values(self) -> dict[str, float]:
        """Those that `set_acq` takes."""
        return {name: value for name, value in vars(self).items() if name != "filter"}
