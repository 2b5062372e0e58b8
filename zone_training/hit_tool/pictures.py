"""Waveforms, spectrograms and the overview of a set."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from edge.features import Features
from edge.node.messages import printable
from firmware_bridge.files import write_whole
from firmware_bridge.hits import Hits, volts_from_db
from zone_training.hit_tool import measures
from zone_training.hit_tool.summary import time_unit

_MOST_BARS = 30
_MOST_POINTS = 4000
_SPECTROGRAM_RANGE_DB = 50


def save_overview(
    path: Path, title: str, hits: Hits, features: Features, notes: dict[int, list[str]]
) -> None:
    """The set at the top; below it the waveform and the spectrogram of each row in `notes`."""
    with plain_style():
        figure = Figure((12, 3 + 1.7 * len(notes)), layout="constrained")
        top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(3, 1.7 * len(notes)))[:, 0]
        top.suptitle(title, fontsize=12)
        _draw_set(top.subplots(1, 3), hits, features)
        band = measures.signal_band(hits)
        panels = bottom.subplots(len(notes), 2, squeeze=False, sharex=True)
        for (left, right), (row, faults) in zip(panels, notes.items(), strict=True):
            hit = hits[row : row + 1]
            draw_waveform(left, hit, "tab:red" if faults else "tab:blue")
            left.set_title(", ".join([f"Hit {row + 1}", *_labels(hit), *faults]), loc="left")
            picture = _draw_spectrogram(right, hit, band)
        for axes in panels[-1]:
            axes.set_xlabel(time_label(hits))
        bottom.colorbar(picture, ax=panels[:, 1], label="dB under the hit's peak", aspect=12 * len(notes))
        save(path, figure)


def plain_style() -> Any:
    """Names are text, even with a dollar sign in them."""
    return rc_context({"text.parse_math": False, "font.size": 9, "axes.titlesize": 10})


def save(path: Path, figure: Figure) -> None:
    with write_whole(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=100)


def time_label(hits: Hits) -> str:
    origin = "in the record" if hits.acquisition.pretrigger is None else "from the trigger"
    return f"Time {origin} ({time_unit(hits.samples / hits.acquisition.sample_rate_hz)[1]})"


def draw_waveform(axes: Axes, hit: Hits, colour: Any) -> None:
    """The loudest channel of one hit."""
    times, volts = _times(hit), measures.loudest(hit)[0] * hit.acquisition.volts_per_count
    if (step := len(volts) // _MOST_POINTS) > 1:  # each stretch's extremes look the same, and draw far sooner
        stretches = volts[: len(volts) // step * step].reshape(-1, step)
        volts = np.stack([stretches.min(axis=1), stretches.max(axis=1)], axis=1).ravel()
        times = np.repeat(times[::step][: len(stretches)], 2)
    axes.plot(times, volts, color=colour, linewidth=0.6)
    if hit.acquisition.threshold_db is not None:
        for sign in (-1, 1):
            axes.axhline(
                sign * volts_from_db(hit.acquisition.threshold_db), color="0.5", linewidth=0.5, linestyle=":"
            )
    axes.yaxis.set_major_formatter(EngFormatter("V"))
    axes.margins(x=0)


def _times(hits: Hits) -> np.ndarray:
    rate_hz = hits.acquisition.sample_rate_hz
    return (
        (np.arange(hits.samples) - (hits.acquisition.pretrigger or 0))
        / rate_hz
        / time_unit(hits.samples / rate_hz)[0]
    )


def _labels(hit: Hits) -> list[str]:
    labels = [f"zone {hit.zone[0]}"] if hit.zone is not None and hit.zone[0] else []
    labels += [str(hit.kind[0])] if hit.kind is not None and hit.kind[0] else []
    if hit.channels > 1:
        labels.append(f"channel {np.ptp(hit.waveforms[0].astype(float), axis=1).argmax() + 1}")
    return [printable(label)[:30] for label in labels]


def _draw_spectrogram(axes: Axes, hit: Hits, band: float) -> Any:
    record = measures.loudest(hit)[0].astype(float)
    size = int(np.clip(np.sqrt(3 * hit.samples / band), 2, max(2, hit.samples // 2)))
    padded = np.pad(record - record.mean(), size // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: max(1, hit.samples // 600)]
    power = (
        np.abs(np.fft.rfft(frames * np.hanning(size + 2)[1:-1], 4 * size))[:, : round(band * 2 * size) + 1]
        ** 2
    )
    level_db = 10 * np.log10(power.T / (power.max() or 1) + 1e-12)
    times = _times(hit)
    extent = (times[0], times[-1], 0, band * hit.acquisition.sample_rate_hz / 2)
    axes.yaxis.set_major_formatter(EngFormatter("Hz"))
    return axes.imshow(
        level_db, "magma", vmin=-_SPECTROGRAM_RANGE_DB, vmax=0, origin="lower", extent=extent, aspect="auto"
    )


def _draw_set(panels: np.ndarray, hits: Hits, features: Features) -> None:
    amplitude = "Amplitude (dB)" if hits.acquisition.calibrated else "Amplitude (dB, uncalibrated)"
    low_db, high_db = np.floor(features.amplitude_db.min()) - 1, np.ceil(features.amplitude_db.max()) + 1
    panels[0].hist(features.amplitude_db, bins=min(60, int(high_db - low_db)), range=(low_db, high_db))
    panels[0].set(xlabel=amplitude, ylabel="Hits")
    has_times = hits.time_s is not None and np.isfinite(hits.time_s).all()
    order = (
        hits.time_s - hits.time_s.min() if hits.time_s is not None and has_times else np.arange(len(hits)) + 1
    )
    panels[1].plot(
        order, features.amplitude_db, ".", markersize=4 if len(hits) < 2000 else 1, rasterized=True
    )
    panels[1].set(
        xlabel="Time from the first hit (s)" if has_times else "Hit", ylabel=amplitude, ylim=(low_db, high_db)
    )
    for name in ("zone", "kind"):
        if (labels := getattr(hits, name)) is not None and (labels != "").any():
            counts = dict(
                sorted(Counter(labels.tolist()).most_common(_MOST_BARS), key=lambda item: item[0].zfill(12))
            )
            names = [printable(label)[:14] or "none" for label in counts]
            panels[2].bar(range(len(counts)), counts.values(), tick_label=names)
            panels[2].tick_params(axis="x", rotation=90 * (sum(map(len, names)) > 30))
            panels[2].set(xlabel=name.title(), ylabel="Hits")
            break
    else:
        panels[2].plot(features.duration_s, features.amplitude_db, ".", markersize=3, rasterized=True)
        panels[2].xaxis.set(major_formatter=EngFormatter("s"), major_locator=MaxNLocator(4))
        panels[2].set(xlabel="Duration", ylabel=amplitude)
