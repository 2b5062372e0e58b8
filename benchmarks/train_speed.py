"""Time and peak memory of `edge-train`, on synthetic inputs of the usual size and of ten times that.

python -m benchmarks.train_speed [WORD]    # a word keeps only the rows whose job has it

Whole site fits take too long for this. Their rows are the solves' stated cost, and one fit at low effort.
"""

import math
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks import timing
from edge.site import load_site
from firmware_bridge.hit_file import save_hits
from firmware_bridge.hits import Acquisition, Hits
from zone_training.site_jobs import job_as_drawn
from zone_training.waves.job import affordable_cost
from zone_training.windows import window_for_site

SITE = """
plate = {{ size_mm = [{width:.0f}, {height:.0f}], thickness_mm = 3, material = "steel" }}
sensors = [{sensors}]
zones = {{ grid = {grid} }}
acquisition = {{ band_hz = [40_000, {highest_hz}], samples = {samples} }}
"""


def hits(count: int = 90, zones: int = 9, channels: int = 1, samples: int = 1024, kinds: int = 0) -> Path:
    """Each zone has its own echoes, and each kind its own ringing."""
    path, rng = Path(f"hits-{count}-{zones}-{channels}-{samples}-{kinds}.npz"), np.random.default_rng(count)
    zone, kind = np.arange(count) % zones, np.arange(count) // zones % max(kinds, 1)
    since = np.arange(samples) - 128
    echoes = np.random.default_rng(0).normal(size=(zones, channels, samples)) ** 3 * (since >= 0)
    echoes = np.fft.rfft(echoes * np.exp(-np.abs(since) / 300))
    share = np.linspace(0, 1, samples // 2 + 1)
    waveforms = np.empty((count, channels, samples), np.int16)
    for row in range(count):
        ringing = np.exp(-(((share - 0.15 - 0.07 * kind[row] - rng.normal(0, 0.01)) / 0.08) ** 2))
        record = np.fft.irfft(echoes[zone[row]] * ringing)
        waveforms[row] = record * rng.uniform(2e3, 2e4) / np.abs(record).max() + rng.normal(
            0, 9, record.shape
        )
    names = np.char.add("kind-", kind.astype(str)) if kinds else None
    save_hits(path, Hits(waveforms, Acquisition(2e6, 1e-6, 128), zone=(zone + 1).astype(str), kind=names))
    return path


def site(
    area: float = 1, grid: tuple = (3, 3), sensors: int = 1, samples: int = 1024, highest_hz: int = 400_000
) -> Path:
    """`area` counts in plates of 340 × 260 mm."""
    path = Path(f"site-{area}-{math.prod(grid)}-{sensors}-{samples}-{highest_hz}.toml")
    width, height = size = np.array([340, 260]) * math.sqrt(area)
    places = np.rint(((0.12, 0.29) + np.arange(sensors)[:, None] * np.array([0.618, 0.414])) % 1 * size)
    listed = ", ".join(f"{{ position_mm = {place} }}" for place in places.tolist())
    settings = {"grid": list(grid), "samples": samples, "highest_hz": highest_hz}
    path.write_text(SITE.format(width=width, height=height, sensors=listed, **settings))
    return path


def commands() -> Iterator[tuple]:
    """A job, its size, and its arguments."""
    yield "`check`", "340 × 260 × 3 mm, 1 sensor, 9 zones", "check", site()
    for size, drawing in list(tenfold_sites())[:3]:
        yield "`check`", size, "check", drawing
    for size, file in (
        ("90 hits, 9 zones, 1 channel, 1,024 samples", hits()),
        ("900 hits", hits(900)),
        ("900 hits, 90 zones", hits(900, zones=90)),
        ("10 channels", hits(channels=10)),
        ("10,240 samples", hits(samples=10_240)),
    ):
        yield "`fit --hits`", size, "fit", "--hits", file
    narrow = site(highest_hz=150_000)
    yield "`fit --site`, effort 0.02", "Drawing alone, to 150 kHz", "fit", "--site", narrow, "--effort", 0.02
    for count in (90, 900):
        options = "--hits", hits(count, kinds=3), "--effort", 0.02, "--folds", 2, "-o", f"study-{count}"
        yield "`study`, effort 0.02, 2 folds", f"{count} hits, every method", "study", *options
    for method in ("rbf-svm", "network"):
        for count in (300, 3000):
            files = hits(10 * count, kinds=3), "--hits", hits(count, kinds=3)
            size = f"{count:,} hits taught, {10 * count:,} named"
            yield f"`classify --method {method}`", size, "classify", *files, "--method", method


def tenfold_sites() -> Iterator[tuple[str, Path]]:
    yield "10 times the area", site(area=10)
    yield "10 sensors", site(sensors=10)
    yield "90 zones", site(grid=(10, 9))
    yield "10,240 samples", site(samples=10_240)


def stated_cost(path: Path) -> tuple[float, int]:
    """Seconds and bytes for one solve, as `fit` states them before it starts."""
    drawing = load_site(path)
    window = window_for_site(drawing, {}, tuple(range(1, len(drawing.sensors) + 1)))
    return affordable_cost([job_as_drawn(drawing, window, 1, np.random.default_rng(0))])


def main(word: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["AEZONE_CACHE"] = folder
        # Every study without a drawing shares this solve, so it belongs to neither row.
        first = "--hits", hits(), "--arch", "cnn", "--effort", 0.02, "--folds", 2, "-o", "first"
        timing.print_header()
        for job, size, *arguments in [("`study`'s one-off solve", "Any", "study", *first), *commands()]:
            if word in job:
                timing.measure(job, size, "edge-train", *arguments)
        job = "One solve of `fit --site`, estimated"
        for size, path in [("340 × 260 × 3 mm, to 400 kHz", site()), *tenfold_sites()] if word in job else []:
            seconds, size_bytes = stated_cost(path)
            timing.print_row(job, size, f"{seconds:.0f}", f"{size_bytes / 1e6:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
