"""Files laid out as instruments write them, with made-up signals; and a way to run edge-hits."""

import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from vallenae.io import TraDatabase, TraRecord

from firmware_bridge.hit_file import load_hits
from zone_training.hit_tool.cli import main


class Tool:
    """edge-hits in this process, working in a folder."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def run(self, *arguments, status=0):
        self._capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        self.out, self.said = self._capsys.readouterr()
        assert actual == status, self.said
        return self.out

    def imported(self, *arguments):
        self.run("import", *arguments, "-o", "imported.npz")
        return load_hits(self.folder / "imported.npz")

    def refusal(self, *arguments):
        """The message, once it is sure that nothing was written."""
        before = set(self.folder.rglob("*"))
        self.run(*arguments, status=1)
        assert all(path.name.endswith(("-shm", "-wal")) for path in set(self.folder.rglob("*")) - before)
        return self.said.splitlines()[-1]

    def import_refusal(self, *arguments):
        return self.refusal("import", *arguments, "-o", "refused.npz")

    def write(self, name, text, encoding="utf-8"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return name


def volts(hits):
    return hits.waveforms * hits.acquisition.volts_per_count


def burst(samples=256, pretrigger=32, peak=1000, seed=0):
    after = np.maximum(np.arange(samples) - pretrigger, 0)
    ring = np.sin(after * np.random.default_rng(seed).uniform(0.5, 1)) * np.exp(-after / 50)
    return np.rint(ring / np.abs(ring).max() * peak).astype(np.int16)


def write_tradb(path, records, compression=False, count_mv=0.002):
    """Each record is (time_s, channel, pretrigger, counts). vallenae does the writing."""
    TraDatabase.create(str(path))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO tr_params VALUES (1, 1, 1, 1, ?)", (count_mv,))
    with TraDatabase(str(path), "rw", compression=compression) as database:
        for number, (time_s, channel, pretrigger, counts) in enumerate(records, 1):
            data = counts * count_mv * 1e-3
            database.write(
                TraRecord(
                    time_s + 1e-8, channel, 1, pretrigger, 100.5e-6, 2_000_000, len(data), data, trai=number
                )
            )


def dta_bytes(records, preamplifier_db=40, gain_db=6, features=(1, 5, 6), amplitude_error_db=0):
    """Each record is (time_s, channel, counts), at 5 MHz with 32 samples of pretrigger."""

    def message(*parts):
        body = b"".join(bytes(part) for part in parts)
        return struct.pack("<H", len(body)) + body

    setup = [message([5, len(features), *features])]
    for channel in sorted({channel for _, channel, _ in records}):
        timing = struct.pack("<BBBBxHBH2xHHHhHH", 100, 0, 2, 1, 17, channel, 1, 5000, 0, 1, -32, 10, 45)
        setup += [
            message([key, channel, value]) for key, value in ((20, preamplifier_db), (22, 45), (23, gain_db))
        ]
        setup.append(message([173, 42], timing))
    parts = [message([99], b"Fri Mar 01 14:27:09 2019\n"), message([42, 0, 0, 0], *setup)]
    parts.append(message([116], bytes(200)))  # MistrasDTA reads past a setup, into whatever follows it
    for time_s, channel, counts in records:
        ticks = round(time_s * 4e6).to_bytes(6, "little")
        level_db = 20 * np.log10(np.abs(counts).max() * 1e7 / 32768) - preamplifier_db - gain_db
        parts.append(message([173, 1], ticks, [channel, 0], counts.tobytes()))
        parts.append(message([1], ticks, [channel], bytes(6), [int(level_db + amplitude_error_db)], bytes(4)))
    return b"".join(parts)


def aewin_text(channel, time_s, values, more_header=()):
    header = [
        "SOURCE FILE NAME: C:\\tests\\plate.DTA",
        "DATE: Monday, May 04, 2026",
        *more_header,
        "SAMPLE INTERVAL (Seconds):   0.0000002000",
        "SIGNAL UNITS: volts",
        "TIME UNITS: Seconds",
        f"NUMBER OF DATA POINTS PER WAVEFORM: {len(values)}",
        f"CHANNEL NUMBER: {channel}",
        f"TIME OF TEST: {time_s:.7f}",
        "",
    ]
    return "\n".join([*header, *(f"{value:.8f}" for value in values)]) + "\n"


def scope_text(layout, values):
    """Two channels at 1 MHz, with the trigger at sample 20. Tektronix's side layout holds the first alone."""
    rows = [(at, (at - 20) * 1e-6, one, two) for at, (one, two) in enumerate(values.T)]
    if layout == "rigol-sequence":
        head = ["X,CH1,CH2,Start,Increment,", "Sequence,Volt,Volt,-2.000000e-05,1.000000e-06"]
        body = [f"{at},{one:.3e},{two:.3e}," for at, _, one, two in rows]
    elif layout == "rigol-seconds":
        head, body = ["X,CH1,CH2,", "Second,Volt,Volt,"], [f"{t:.7e},{a:.5e},{b:.5e}," for _, t, a, b in rows]
    elif layout == "picoscope":
        head = ["Zeit,Kanal A,Kanal B", "(µs),(V),(mV)", ""]
        body = [f"{t * 1e6:.8f},{a:.8f},{b * 1e3:.8f}" for _, t, a, b in rows]
    elif layout == "tektronix":
        head = [
            "Model,MSO",
            "",
            "Horizontal Units,S,",
            "Sample Interval,1.0e-06,",
            "Vertical Units,V,V",
            "Label,,",
        ]
        head, body = [*head, "TIME,CH1,CH2"], [f"{t:.5e},{a:.4f},{b:.4f}" for _, t, a, b in rows]
    else:
        side = [
            f"Record Length,{len(rows)}",
            "Sample Interval,1.0e-06",
            ",",
            "Source,CH1",
            "Vertical Units,V",
        ]
        side += [","] * len(rows)
        head, body = [], [f"{side[at]},,  {t:.12f},   {a:.5f}," for at, t, a, _ in rows]
    return "\n".join(head + body) + "\n"


SCOPE_LAYOUTS = ("rigol-sequence", "rigol-seconds", "picoscope", "tektronix", "tektronix-side")


def european(text):
    return text.replace(",", ";").replace(".", ",")


# How Windows and spreadsheets save a file: the change to its text, and its encoding.
SAVED_AS = {
    "clean": (str, "utf-8"),
    "windows": (lambda text: text.replace("\n", "\r\n"), "utf-8-sig"),
    "european": (lambda text: european(text).replace("\n", "\r\n"), "utf-8-sig"),
    "tabs": (lambda text: european(text).replace(";", "\t"), "utf-8"),
    "separator-line": (lambda text: "sep=;\n" + european(text) + ";;\n;;\n", "utf-8"),
    "quoted": (
        lambda text: "\n".join('"' + european(line).replace(";", '","') + '"' for line in text.splitlines()),
        "utf-8",
    ),
}


@pytest.fixture
def tool(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Tool(tmp_path, capsys)
