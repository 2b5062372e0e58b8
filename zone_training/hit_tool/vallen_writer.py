"""Hits as the rows of a Vallen pridb and tradb. vallenae would commit each row on its own."""

import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from vallenae.io import SetType

from edge.features import measure
from edge.node.messages import iso_time
from edge.schema import require
from firmware_bridge.hit_arrays import extremes
from firmware_bridge.hits import Hits, volts_from_db
from zone_training.hit_tool import measures
from zone_training.hit_tool.stored import StoredHit, StoredHits
from zone_training.hit_tool.summary import counted
from zone_training.hit_tool.vallen_databases import new_databases
from zone_training.importers.vallen import UNCALIBRATED_KEY
from zone_training.progress import say

_TICKS_PER_S = 1e7  # vallenae's time base
_UNIX_TIME_S = 1e8  # later times are dates, and are written from the first hit
_FINE = 1e-3  # the features' unit, as a share of a count
_RMS_UNIT = 0.0065536
_HIT_COLUMNS = "SetType, Time, Chan, Status, ParamID, Thr, Amp, RiseT, Dur, Eny, RMS, Counts, TRAI"


def write_hits(output: Path, hits: Hits) -> str:
    if hits.time_s is None or not np.isfinite(hits.time_s).all():
        say("The hits have no times, so they are written 1 s apart")
        hits = replace(hits, time_s=np.arange(len(hits), dtype=float))
    assert hits.time_s is not None
    order = np.argsort(hits.time_s, kind="stable")
    hits = replace(hits, acquisition=replace(hits.acquisition, threshold_db=measures.threshold_db(hits)))
    highs, lows = extremes(hits.waveforms)
    peak_counts = max(float(highs.max()), -float(lows.min()))
    with new_databases(output) as databases:
        writer = _Writer(*databases)
        for batch in measures.batches(hits, order):
            zones, kinds = (
                np.full(len(batch), "") if each is None else each for each in (batch.zone, batch.kind)
            )
            writer.add(batch, [_label(*names) for names in zip(zones, kinds, strict=True)], peak_counts)
        if not hits.acquisition.calibrated:
            say("The amplitudes are uncalibrated, though Vallen's programs will show them as at the sensor")
            writer.tradb.execute("INSERT INTO tr_globalinfo VALUES (?, 1)", (UNCALIBRATED_KEY,))
    return _written(output, len(hits), len(hits))


def write_store(output: Path, stored: StoredHits) -> str:
    waveforms = 0
    with new_databases(output) as databases:
        writer = _Writer(*databases)
        for rows, hits in stored.batches():
            if hits is None:
                writer.add_bare(rows)
                continue
            writer.add(
                hits, [_label(row["zone"], row["kind"]) for row in rows], float(np.abs(hits.waveforms).max())
            )
            waveforms += len(hits)
    return _written(output, stored.count, waveforms)


def _written(output: Path, hits: int, waveforms: int) -> str:
    return f"{output.with_suffix('.pridb')} and .tradb: {counted(hits, 'hit')}, {waveforms:,} with waveforms"


def _label(zone: str | None, kind: str | None) -> str:
    return ", ".join(f"{name} {value}" for name, value in (("zone", zone), ("kind", kind)) if value)


class _Writer:
    def __init__(self, pridb: sqlite3.Connection, tradb: sqlite3.Connection) -> None:
        self.pridb, self.tradb = pridb, tradb
        self._parameters: dict[tuple[int, float], int] = {}
        self._origin_s: float | None = None
        self._label, self._markers, self._records = "", 0, 0

    def add(self, hits: Hits, labels: list[str], peak_counts: float) -> None:
        """A record for each channel with a signal. Floats are scaled so that `peak_counts` fits int16."""
        stated, level_db = hits.acquisition, measures.threshold_db(hits)
        rate_hz = round(stated.sample_rate_hz)
        require(
            abs(rate_hz / stated.sample_rate_hz - 1) < 1e-4 and hits.time_s is not None,
            f"a tradb's sample rate is a whole number, unlike {stated.sample_rate_hz:g} Hz; export to CSV",
        )
        step = 1 if hits.waveforms.dtype == np.int16 else (peak_counts or 1) / 32767
        counts = hits.waveforms if step == 1 else np.rint(hits.waveforms / step)
        counts, count_uv = counts.astype("<i2", copy=False), 1e6 * stated.volts_per_count * step
        unit_uv, pretrigger = _FINE * count_uv, stated.pretrigger or 0
        features = measure(Hits(hits.waveforms.reshape(-1, 1, hits.samples), stated), level_db)
        noise_counts = counts[..., : max(2, pretrigger // 2)].std(axis=2).ravel()
        values = np.stack(
            [
                np.full(len(noise_counts), 1e6 * volts_from_db(level_db) / unit_uv),
                10 ** (features.amplitude_db / 20) / unit_uv,
                features.rise_time_s * _TICKS_PER_S,
                features.duration_s * _TICKS_PER_S,
                features.energy_eu / _energy_unit(count_uv),
                noise_counts / _FINE / _RMS_UNIT,
                features.counts,
            ],
            axis=1,
        )
        by_hit = np.rint(values).astype(np.int64).reshape(len(hits), hits.channels, -1).tolist()
        delays_s = np.zeros(counts.shape[:2]) if hits.channel_delay_s is None else hits.channel_delay_s
        is_heard = np.array(counts.any(axis=2))
        is_heard[~is_heard.any(axis=1)] = True  # a hit of zeros is still a hit
        for row, time_s in enumerate(np.asarray(hits.time_s).tolist()):
            start = self._start(time_s, labels[row])
            for channel in np.argsort(delays_s[row], kind="stable").tolist():
                if not is_heard[row, channel]:
                    continue
                ticks = start + round(delays_s[row, channel] * _TICKS_PER_S)
                parameter, measured = self._parameter(channel + 1, count_uv), by_hit[row][channel]
                self._records += 1
                self._add_hit(ticks, channel + 1, parameter, *measured, self._records)
                record = (ticks, self._records, parameter, channel + 1, pretrigger, measured[0], rate_hz)
                self.tradb.execute(
                    "INSERT INTO tr_data VALUES (NULL, ?, ?, 0, ?, ?, ?, ?, ?, ?, 0, ?)",
                    (*record, hits.samples, counts[row, channel].tobytes()),
                )

    def add_bare(self, rows: list[StoredHit]) -> None:
        """Hits whose waveforms are gone. The store does not say which channel was the loudest."""
        for row in rows:
            amplitude_uv = 10 ** ((row["amplitude_db"] or 0) / 20)
            times = ((row[name] or 0) * _TICKS_PER_S for name in ("rise_time_s", "duration_s"))
            values = map(round, (amplitude_uv / _FINE, *times, (row["energy_eu"] or 0) / _energy_unit(1)))
            ticks = self._start(row["time_s"], _label(row["zone"], row["kind"]))
            self._add_hit(ticks, 1, self._parameter(1, 1), None, *values, 0, row["counts"], None)

    def _add_hit(self, ticks: int, channel: int, *values: Any) -> None:
        query = f"INSERT INTO ae_data ({_HIT_COLUMNS}) VALUES ({SetType.HIT:d}, ?, ?, 0{', ?' * len(values)})"
        self.pridb.execute(query, (ticks, channel, *values))

    def _start(self, time_s: float, label: str) -> int:
        """A hit's time in ticks, after any markers that must precede it."""
        if self._origin_s is None:
            self._origin_s = time_s // 1 if time_s > _UNIX_TIME_S else min(0, time_s)
            if time_s > _UNIX_TIME_S:
                self._mark(SetType.DATETIME, 0, iso_time(self._origin_s)[:19].replace("T", " "))
        ticks = round((time_s - self._origin_s) * _TICKS_PER_S)
        if label != self._label:
            self._label = label
            self._mark(SetType.LABEL, ticks, label or "unlabelled")
        return ticks

    def _mark(self, set_type: int, ticks: int, text: str) -> None:
        self._markers += 1
        row = self.pridb.execute(
            "INSERT INTO ae_data (SetType, Time) VALUES (?, ?)", (int(set_type), ticks)
        ).lastrowid
        self.pridb.execute("INSERT INTO ae_markers VALUES (?, ?, ?)", (row, self._markers, text))

    def _parameter(self, channel: int, count_uv: float) -> int:
        if (channel, count_uv) not in self._parameters:
            number = self._parameters[channel, count_uv] = len(self._parameters) + 1
            shared = (number, channel, _FINE * count_uv)
            self.pridb.execute(
                "INSERT INTO ae_params VALUES (?, 1, ?, ?, ?, 1)", (*shared, _energy_unit(count_uv))
            )
            self.tradb.execute("INSERT INTO tr_params VALUES (?, 1, ?, ?, ?)", (*shared, count_uv / 1e3))
        return self._parameters[channel, count_uv]


def _energy_unit(count_uv: float) -> float:
    """In eu: one count for one tick."""
    return (count_uv * 1e-6) ** 2 / _TICKS_PER_S * 1e14
