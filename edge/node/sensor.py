"""Whether the sensor still hears: its noise and its pulse response, against those at commissioning."""

import math
from collections import deque
from typing import Any

import numpy as np

from edge.node.conditions import Conditions
from edge.node.config import HealthSettings
from edge.node.ledger import Ledger
from firmware_bridge.stream import Description, Record, hits_from

_NOISE_READINGS = 5
_NO_SIGNAL_DB = -200.0
_RECOVERY_DB = 3.0  # hysteresis
_RESPONSE_MARGIN_DB = 20.0  # over the noise's RMS; a weaker response means that nothing is driven
_SPECTRUM_BANDS = 16
_LEAST_LIKENESS = 0.8
_PULSE_RETRY_S = 3.0
_PULSE_TRIES = 3  # a pulse may meet a real hit, or be damaged on the line
_RECOMMISSION = "if that is as it should be, run edge-node ack --recommission"


class SensorCheck:
    def __init__(self, settings: HealthSettings, ledger: Ledger, conditions: Conditions) -> None:
        self.noise_db: list[float] | None = None  # RMS over 1 µV, for each channel in use
        self.coupling = "unverified"
        self.coupling_note = "the front end has no pulser"
        self.pulses = 0
        self._settings, self._ledger, self._conditions = settings, ledger, conditions
        self._readings: deque[list[float]] = deque(maxlen=_NOISE_READINGS)
        self._key, self._rows, self._pulse_s, self._tries = "", [0], math.inf, 0

    def describe(self, description: Description, channels: tuple[int, ...]) -> None:
        """Levels compare only under one scale, rate and band, so each set has its own baseline."""
        acquisition = description.acquisition
        self._rows = [channel - 1 for channel in channels if channel <= description.channels] or [0]
        key = f"{acquisition.volts_per_count} {acquisition.sample_rate_hz} {acquisition.band_hz} {self._rows}"
        if key != self._key:
            self._key = key
            self._readings.clear()
        if not (description.has_pulser and self._settings.pulse_interval_s):
            self._pulse_s, self.coupling = math.inf, "unverified"
            self.coupling_note = "pulses are off" if description.has_pulser else "the front end has no pulser"
        elif self._pulse_s == math.inf:
            self._pulse_s, self.coupling_note = 0.0, "no pulse yet"

    def recommission(self) -> None:
        self._ledger.keep("baselines", {})
        self._readings.clear()
        self._pulse_s = math.inf if self._pulse_s == math.inf else 0.0
        for cause in ("sensor", "coupling"):
            self._conditions.report(cause, None)

    def hear_noise(self, rms_volts: tuple[float, ...]) -> None:
        self.noise_db = [_db(rms_volts[row]) for row in self._rows]
        self._readings.append(self.noise_db)
        if len(self._readings) < _NOISE_READINGS:
            return
        levels = [sorted(channel)[_NOISE_READINGS // 2] for channel in zip(*self._readings, strict=True)]
        baseline = self._baseline("noise") or levels
        if min(levels) > _NO_SIGNAL_DB and not self._baseline("noise"):
            self._commission("noise", levels)
        margin_db = _RECOVERY_DB * ("sensor" in self._conditions.standing)
        drop_db, rise_db = (
            max(limit - margin_db, limit / 2)
            for limit in (self._settings.noise_drop_db, self._settings.noise_rise_db)
        )
        reason = None
        for row, level, usual in zip(self._rows, levels, baseline, strict=True):
            change = (
                f"the noise on channel {row + 1} is {level:.0f} dB, and was {usual:.0f} dB at commissioning"
            )
            if level <= _NO_SIGNAL_DB:
                reason = f"the sensor is dead: channel {row + 1} carries no signal at all"
            elif level < usual - drop_db:
                reason = f"the sensor may be dead or detached: {change}; {_RECOMMISSION}"
            elif level > usual + rise_db:
                reason = f"the sensor may be deafened, or its cable open: {change}; {_RECOMMISSION}"
        self._conditions.report("sensor", reason, noise_db=levels, commissioned_db=baseline)

    def is_pulse_due(self, now_s: float) -> bool:
        """If so, the caller fires the pulser. The noise must be known first, to tell a response from it."""
        if now_s < self._pulse_s or (self.noise_db is None and not self._baseline("pulse")):
            return False
        if self._tries >= _PULSE_TRIES:
            self._fail("the front end returns no response to its pulser", now_s)
            return False
        self._tries += 1
        self._pulse_s = now_s + _PULSE_RETRY_S
        return True

    def hear_pulse(self, record: Record, now_s: float) -> None:
        self.pulses += 1
        hit = hits_from(record.description, [record.payload])
        volts = hit.waveforms[0, self._rows] * float(hit.acquisition.volts_per_count)
        volts -= volts.mean(axis=1, keepdims=True)
        levels, spectra = [_db(float(peak)) for peak in np.abs(volts).max(axis=1)], _spectra(volts)
        if problem := self._judge(levels, spectra):
            if self._tries >= _PULSE_TRIES:
                self._fail(problem, now_s, response_db=levels)
            return
        self.coupling, self.coupling_note = "ok", f"the pulse response is {min(levels):.1f} dB"
        self._conditions.report("coupling", None, response_db=levels)
        self._tries, self._pulse_s = 0, now_s + self._settings.pulse_interval_s

    def _judge(self, levels: list[float], spectra: np.ndarray) -> str | None:
        if not (baseline := self._baseline("pulse")):
            floors = self.noise_db or levels
            if any(level < floor + _RESPONSE_MARGIN_DB for level, floor in zip(levels, floors, strict=False)):
                return "the sensor does not hear the pulser"
            self._commission("pulse", {"levels_db": levels, "spectra": spectra.round(4).tolist()})
            return None
        likeness = (spectra * baseline["spectra"]).sum(axis=1)
        for row, level, usual, alike in zip(self._rows, levels, baseline["levels_db"], likeness, strict=True):
            response = f"the pulse response on channel {row + 1}"
            if abs(level - usual) > self._settings.pulse_change_db:
                return f"{response} is {level:.0f} dB, and was {usual:.0f} dB at commissioning"
            if alike < _LEAST_LIKENESS:
                return f"{response} has another spectrum than at commissioning"
        return None

    def _fail(self, problem: str, now_s: float, **evidence: Any) -> None:
        self._tries, self._pulse_s = 0, now_s + self._settings.pulse_interval_s
        self.coupling, self.coupling_note = "failed" if self._baseline("pulse") else "unverified", problem
        if self.coupling == "failed":
            reason = f"the sensor may be detached: {problem}; {_RECOMMISSION}"
            self._conditions.report("coupling", reason, **evidence)

    def _baseline(self, what: str) -> Any:
        return self._ledger.state.get("baselines", {}).get(f"{what} {self._key}")

    def _commission(self, what: str, value: Any) -> None:
        self._ledger.keep(
            "baselines", self._ledger.state.get("baselines", {}) | {f"{what} {self._key}": value}
        )


def _db(volts: float) -> float:
    return max(round(20 * math.log10(volts / 1e-6), 1), _NO_SIGNAL_DB) if volts > 0 else _NO_SIGNAL_DB


def _spectra(volts: np.ndarray) -> np.ndarray:
    """Coarse and of unit length, so that the shift of echoes with temperature leaves them alike."""
    power = np.abs(np.fft.rfft(volts, max(volts.shape[1], 2 * _SPECTRUM_BANDS))) ** 2
    bands = np.sqrt([band.sum(axis=1) for band in np.array_split(power, _SPECTRUM_BANDS, axis=1)]).T
    return bands / (np.linalg.norm(bands, axis=1, keepdims=True) + 1e-300)
