"""An emulated spotWave's commands, with no I/O. A command that is unknown or out of turn gets silence."""

import math
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from firmware_bridge.replay import Replay
from firmware_bridge.spotwave.protocol import BUFFER_SAMPLES, CLOCK_HZ, Filter, Setup
from firmware_bridge.spotwave.recorder import Recorder
from firmware_bridge.spotwave.signals import at_rate

_LONGEST_COMMAND_BYTES = 256
_UNITS = {"thr": " uV", "ddt": " us", "status_interval": " ms"}


class SpotWaveDevice:
    is_bus_powered = True
    due_s = math.inf  # it sends nothing unasked

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        microvolts = float(f"{replay.files[0].acquisition.volts_per_count * 1e6:.15g}")
        self._scale = f"{np.format_float_positional(microvolts, trim='0')} uV"
        self._range = f"{20 * math.log10(32767 * microvolts):.1f} dBAE"

    @property
    def holds_hits(self) -> bool:
        return bool(self._recorder.lines or self._recorder.waveforms)

    def boot(self, now_s: float) -> None:
        self._input = b""
        self._recorder = Recorder(self._replay, Setup(), now_s)
        self._is_recording = self._is_logging = self._pulses_snapshots = False
        self._clock_offset = timedelta()

    def greet_reader(self, now_s: float) -> None:
        self._replay.resume(now_s)

    def lose_reader(self, received: bytes, now_s: float) -> None:
        if received:  # a host that leaves says stop_acq last
            self.exchange(received, now_s)

    def exchange(self, received: bytes, now_s: float) -> list[bytes]:
        *lines, rest = (self._input + received).split(b"\n")
        self._input = rest[:_LONGEST_COMMAND_BYTES]
        replies: list[bytes] = []
        for line in lines:
            words = line.decode(errors="replace").split(" ")
            if self._is_recording:
                self._recorder.advance(now_s, is_poll=words == ["get_ae_data"])
            with suppress(ValueError, OverflowError, TypeError):
                replies += self._answer(words)
                self._obey(words, now_s)
        return replies

    def _answer(self, words: list[str]) -> list[bytes]:
        recorder = self._recorder
        match words:
            case ["get_ae_data"]:
                lines = list(recorder.lines)
                recorder.lines.clear()
                return [*lines, b"\n"]
            case ["get_tr_data"]:
                return [*recorder.take_waveforms(), b"\n"]
            case ["get_tr_snapshot", count] if not self._is_recording and 0 <= int(count) <= BUFFER_SAMPLES:
                return [b"NS=%d\n%b" % (int(count), self._snapshot(int(count)))]
            case ["get_data_log"] if not self._is_recording:
                return [b"\n"]
            case ["get_info"]:
                return _table(
                    hw_id="0" * 24,
                    fw_version="00.2E",
                    type="spotWave",
                    model="201 (emulated)",
                    adc2uv=self._scale,
                    input_range=self._range,
                    max_samplerate="2 MHz",
                    analog_bandwidth="20-500 kHz",
                    cct_voltage="3.3 V",
                )
            case ["get_status"]:
                return _table(
                    temp="25 °C",
                    recording=int(self._is_recording),
                    logging=int(self._is_logging),
                    pulsing=int(recorder.pulses_left > 0),
                    usb_speed="high",
                    log_data_usage="0 sets (0.00 %)",
                    date=(datetime.now() + self._clock_offset).isoformat(" ", "milliseconds"),
                )
            case ["get_setup"]:
                values = recorder.setup.acq_values
                return _table(
                    recording=int(self._is_recording),
                    logging=int(self._is_logging),
                    adc2uv=self._scale,
                    filter=recorder.setup.filter,
                    **{name: f"{value}{_UNITS.get(name, '')}" for name, value in values.items()},
                )
        return []

    def _obey(self, words: list[str], now_s: float) -> None:
        recorder = self._recorder
        setup = recorder.setup
        match words:
            case ["set_acq", name, text] if name in setup.acq_values and math.isfinite(float(text)):
                value = max(float(text) if name == "thr" else int(text), int(name == "tr_decimation"))
                recorder.change(replace(setup, **{name: value}))  # type: ignore[arg-type]
            case ["set_filter", *values] if not self._is_recording:
                recorder.change(replace(setup, filter=_possible(Filter.from_words(*values))))
            case ["set_cct", "interval", seconds]:
                self._pulses_snapshots = float(seconds) < 0
            case ["start_pulsing", seconds, count] if float(seconds) > 0 and int(count) >= 0:
                recorder.pulse_interval_s, recorder.next_pulse_s = float(seconds), now_s + float(seconds)
                recorder.pulses_left = int(count) or math.inf
            case ["stop_pulsing"]:
                recorder.pulses_left = 0
            case ["set_datetime", day, hour]:
                self._clock_offset = datetime.fromisoformat(f"{day} {hour}") - datetime.now()
            case ["set_data_log", "enabled", flag]:
                self._is_logging = flag == "1"
            case ["start_acq"] if not self._is_recording:
                self._recorder, self._is_recording = Recorder(self._replay, setup, now_s), True
            case ["stop_acq"]:
                self._is_recording = self._is_logging = False

    def _snapshot(self, samples: int) -> bytes:
        counts = self._recorder.noise(samples).astype(float)
        if self._pulses_snapshots:
            response = at_rate(self._replay.files[0], 0, self._recorder.setup.sample_rate_hz)[:samples]
            counts[: len(response)] = response * self._replay.gain
        return np.rint(counts).astype("<i2").tobytes()


def _possible(wanted: Filter) -> Filter:
    """The filter that the device makes of a request."""
    high, low = wanted.highpass_khz, wanted.lowpass_khz
    high = high if high is None or high >= 0.5 else None
    low = low if low is None or low <= CLOCK_HZ / 2000 else None
    if wanted.order not in (2, 4, 6, 8) or (high, low) == (None, None) or (high or 0) > (low or math.inf):
        return Filter()
    return Filter(high, low, wanted.order)


def _table(**values: object) -> list[bytes]:
    return ["".join(f"{key}={value}\n" for key, value in values.items()).encode() + b"\n"]
