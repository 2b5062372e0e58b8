"""The host's side of a spotWave: set it up, read the settings back, and poll it."""

import math
import re
import time
from collections.abc import Callable

from firmware_bridge.hits import Acquisition, volts_from_db
from firmware_bridge.port import LinkError, Port
from firmware_bridge.spotwave.decoder import SpotWaveDecoder
from firmware_bridge.spotwave.protocol import ANALOG_BAND_HZ, Filter, Setup
from firmware_bridge.stream import Description, Event, Losses, Pulse, Record, Restart

_OLDEST_FIRMWARE = (0x00, 0x25)
_POLL = b"get_ae_data\nget_tr_data\n"
_IDLE_POLL_S = 0.04  # the device's buffer holds 0.1 s of samples
_QUIET_S = 0.1
_REPLY_S = 2.0
_MISSED_STATUS_RECORDS = 4
_MAX_REPLY_BYTES = 1 << 20
_PULSE_SAMPLES = 2048
_SNAPSHOT_HEADER = b"NS=%d\n" % _PULSE_SAMPLES


class SpotWaveDriver:
    def __init__(self, setup: Setup, losses: Losses) -> None:
        self.setup, self._losses = setup, losses
        self._decoder: SpotWaveDecoder | None = None
        self._replies_due = 0
        self._unheard_s = 0.0
        self._is_idle = False

    def start(self, port: Port) -> list[Event]:
        events = self._finish()
        # An earlier host may have left it recording, or half a command in its input.
        port.write(b"\nstop_acq\nstop_pulsing\n" + _POLL + b"get_info\n")
        stale, info = _read_table(port, "fw_version")
        self._losses.lost_hits += len(re.findall(rb"(?m)^H \w+=", stale))
        edges = " ".join(self.setup.filter.edges)
        commands = [f"set_acq {name} {value}" for name, value in self.setup.acq_values.items()]
        commands += [f"set_filter {edges} {self.setup.filter.order or 4}", "set_cct interval 0", "get_setup"]
        port.write("".join(f"{command}\n" for command in commands).encode())
        try:
            self._description = self._verified(info, _read_table(port, "tr_decimation")[1])
        except (KeyError, ValueError, IndexError, OverflowError) as error:
            raise LinkError(f"its settings are unreadable ({error}); check that it is a spotWave") from None
        return [*events, self._description, *self._acquire(port)]

    def read(self, port: Port) -> list[Event]:
        assert self._decoder is not None
        parser, started_s = self._decoder.parser, time.monotonic()
        if parser.replies >= self._replies_due:
            if self._is_idle:
                time.sleep(_IDLE_POLL_S)
            self._replies_due, self._is_idle = parser.replies + 2, True
            port.write(_POLL)
        chunk = port.read(_QUIET_S)
        events = self._decoder.feed(chunk)
        if not chunk:
            self._replies_due = 0  # the end of a reply may have been lost, so ask again
        if len(chunk) > 2:
            self._is_idle = False
        # Only time spent listening counts, so that a stall of the host is not blamed on the device.
        self._unheard_s += min(time.monotonic() - started_s, 2 * _QUIET_S)
        if events or (len(chunk) > 2 and parser.is_in_waveform):
            self._unheard_s = 0.0
        elif self._unheard_s > _MISSED_STATUS_RECORDS * self.setup.status_interval / 1000:
            self._losses.restarts += bool(chunk)
            raise LinkError("it has stopped recording" if chunk else "it does not answer")
        return events

    def pulse(self, port: Port) -> list[Event]:
        """The pulser fires only while acquisition is stopped, so that a pulse cannot be taken for a hit."""
        events = self.stop(port)
        port.write(b"set_cct interval -1\nget_tr_snapshot %d\nset_cct interval 0\n" % _PULSE_SAMPLES)
        size = 2 * _PULSE_SAMPLES
        reply = _read_until(port, lambda reply: len(reply.partition(_SNAPSHOT_HEADER)[2]) >= size)
        if len(samples := reply.partition(_SNAPSHOT_HEADER)[2]) == size:
            events.append(Pulse(Record(self._description, 0.0, samples)))
        return events + self._acquire(port)

    def stop(self, port: Port) -> list[Event]:
        """Stop acquiring, and collect the hits that the device still holds."""
        assert self._decoder is not None
        parser, events = self._decoder.parser, []
        replies_due, deadline_s = max(self._replies_due, parser.replies) + 2, time.monotonic() + _REPLY_S
        port.write(b"stop_acq\n" + _POLL)
        while parser.replies < replies_due and time.monotonic() < deadline_s:
            events += self._decoder.feed(port.read(_QUIET_S))
        return events + self._finish()

    def _finish(self) -> list[Event]:
        decoder, self._decoder = self._decoder, None
        return decoder.finish() if decoder else []

    def _acquire(self, port: Port) -> list[Event]:
        self._decoder = SpotWaveDecoder(self._description, self.setup, self._losses)
        self._replies_due, self._unheard_s, self._is_idle = 0, 0.0, False
        port.write(b"start_acq\n")
        return [Restart()]

    def _verified(self, info: dict[str, str], reported: dict[str, str]) -> Description:
        if tuple(int(part, 16) for part in info["fw_version"].split(".")) < _OLDEST_FIRMWARE:
            raise LinkError(f"its firmware {info['fw_version']} is older than 00.25; update it")
        microvolts = _number(reported["adc2uv"])
        if not 0 < microvolts == _number(info["adc2uv"]) < math.inf:
            raise ValueError("it gives two scales")
        for name, wanted in self.setup.acq_values.items():
            # The device keeps its threshold in whole counts.
            if not abs(_number(reported[name]) - wanted) <= (max(microvolts, 1) if name == "thr" else 0):
                raise LinkError(f"it was set to {name} {wanted:g}, but reports {reported[name]}")
        actual, wanted_filter = Filter.parse(reported["filter"]), self.setup.filter
        if (actual.edges, actual.order) != (wanted_filter.edges, wanted_filter.order):
            raise LinkError(f"its filter was set to {wanted_filter}, but it reports {actual}")
        low_hz, high_hz = actual.highpass_khz, actual.lowpass_khz
        acquisition = Acquisition(
            self.setup.sample_rate_hz,
            float(f"{microvolts / 1e6:.15g}"),
            self.setup.tr_pre_trig,
            round(20 * math.log10(self.setup.thr), 3),
            (1e3 * low_hz if low_hz else ANALOG_BAND_HZ[0], 1e3 * high_hz if high_hz else ANALOG_BAND_HZ[1])
            if actual.order
            else None,
        )
        full_scale = volts_from_db(_number(info["input_range"])) / acquisition.volts_per_count
        return Description(
            acquisition, full_scale_counts=min(full_scale, 32767), has_pulser=True, single_sensor=True
        )


def _number(text: str) -> float:
    return float(text.split()[0])  # a unit may follow


def _read_until(port: Port, is_whole: Callable[[bytes], bool], quiet_s: float = _REPLY_S) -> bytes:
    """A reply, or as much of it as came before the line fell quiet."""
    reply, deadline_s = b"", time.monotonic() + 5 * _REPLY_S
    while not is_whole(reply) and len(reply) < _MAX_REPLY_BYTES and time.monotonic() < deadline_s:
        if not (chunk := port.read(quiet_s)):
            break
        reply += chunk
    return reply


def _read_table(port: Port, key: str) -> tuple[bytes, dict[str, str]]:
    """All that came, and the keys and values of the reply that holds `key`."""
    reply = _read_until(port, lambda reply: key.encode() in reply)
    if key.encode() not in reply:
        raise LinkError("it does not answer as a spotWave does; check the port and --protocol")
    if not reply.endswith(b"\n\n"):  # the closing empty line is optional
        reply += _read_until(port, lambda rest: (reply[-1:] + rest).endswith(b"\n\n"), 3 * _QUIET_S)
    pairs = (line.partition("=") for line in reply[-2048:].decode(errors="replace").split("\n"))
    return reply, {name.strip(): value.strip() for name, _, value in pairs}
