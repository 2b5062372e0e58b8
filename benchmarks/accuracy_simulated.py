"""Accuracy anywhere on a simulated plate: from the drawing to an int8 bundle, with default options.

python -m benchmarks.accuracy_simulated DATA, where DATA/simulated holds plain-plate and riveted-plate.
It starts from an empty cache, takes about 40 minutes on 2 cores, and draws an error map.
"""

import argparse
import os
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.scoring import Score, fit_and_export, float_right, score
from edge.conversion import delayed
from edge.site import load_site
from firmware_bridge.hit_file import load_hits, save_hits
from firmware_bridge.hits import Hits
from zone_training import plots

SOURCES = ("lead-break", "impact", "crack")
AMPLITUDE_STEPS_DB = (43, 48, 53, 58, 63, 76, 89)
HEADER = (
    "| Hits | best_zone right | Given a zone | Right among those | "
    "Median error, mm | Kind right | Called noise |"
)


def train(title: str, plate: Path, work: Path, *calibration: str) -> Path:
    options = [part for name in calibration for part in ("--hits", plate / f"calibration-{name}.npz")]
    model = work / "-".join((plate.name, *calibration))
    bundle, fit, export = fit_and_export(model, "--site", plate / "site.toml", *options)
    print(f"\n## {plate.name}, {title}\n\n{fit.output}")
    print(
        f"Fit {fit.seconds / 60:.1f} min and {fit.peak_mb / 1000:.1f} GB; "
        f"export {export.seconds:.1f} s; {bundle.stat().st_size / 1000:.0f} kB."
    )
    print(
        f"Lead breaks right in float: {float_right(model, plate / 'field-lead-break.npz')}\n\n"
        f"{HEADER}\n{'|---' * 7}|"
    )
    return bundle


def report(title: str, bundle: Path, path: Path) -> Score:
    result, kinds = score(bundle, path), load_hits(path).kind
    called_noise = np.isin(result.kind, ("electrical", "rubbing")).mean()
    print(
        f"| {title} | {result.cells()} | {result.median_error_mm:.1f} | "
        f"{np.mean(result.kind == kinds):.1%} | {called_noise:.1%} |",
        flush=True,
    )
    return result


def field_files(bundle: Path, plate: Path) -> dict[str, Score]:
    paths = {name: plate / f"field-{name}.npz" for name in (*SOURCES, "weak", "noise")}
    return {name: report(name, bundle, path) for name, path in paths.items() if path.exists()}


def overlapping(hits: Hits, second_db: float) -> Hits:
    """Each hit with another, from elsewhere, that starts 60 to 380 µs after it."""
    rng = np.random.default_rng(0)
    first = hits.waveforms.astype(np.float32)
    second = rng.permutation(first)
    second *= (
        10 ** (second_db / 20) * np.abs(first).max(2, keepdims=True) / np.abs(second).max(2, keepdims=True)
    )
    later = rng.uniform(60e-6, 380e-6, first.shape[:2]) * hits.acquisition.sample_rate_hz
    return replace(hits, waveforms=first + delayed(second, later))


def retriggered(hits: Hits) -> Hits:
    """Records that start 250 µs into a hit. The files end too soon, so the rest is mirrored."""
    start = (hits.acquisition.pretrigger or 0) + round(250e-6 * hits.acquisition.sample_rate_hz)
    tail = np.pad(hits.waveforms[..., start:], ((0, 0), (0, 0), (0, start)), "reflect")
    return replace(
        hits, waveforms=tail * np.exp(-np.maximum(np.arange(hits.samples) - (hits.samples - start), 0) / 250)
    )


def hard_cases(bundle: Path, plate: Path, work: Path, scores: dict[str, Score]) -> None:
    breaks = load_hits(plate / "field-lead-break.npz")
    cases = {f"second hit at {level} dB": overlapping(breaks, level) for level in (-10, 0)}
    for title, hits in (cases | {"retriggers": retriggered(breaks)}).items():
        save_hits(work / "case.npz", hits)
        report(title, bundle, work / "case.npz")
    damage = Score.joined([result for name, result in scores.items() if name != "noise"])
    print("\n| Amplitude, dB | best_zone right | Given a zone | Right among those |\n" + "|---" * 4 + "|")
    for low, high in pairwise(AMPLITUDE_STEPS_DB):
        if (rows := (damage.amplitude_db >= low) & (damage.amplitude_db < high)).any():
            print(f"| {low} to {high} | {damage.cells(rows)} |")
    print("\n| Confidence | Hits | Mean confidence | best_zone right |\n" + "|---" * 4 + "|")
    for low, high in ((0, 0.6), (0.6, 0.8), (0.8, 0.95), (0.95, 1.01)):
        rows = (damage.confidence >= low) & (damage.confidence < high)
        print(
            f"| {low} to {min(high, 1)} | {rows.sum()} | "
            f"{damage.confidence[rows].mean():.1%} | {damage.right[rows].mean():.1%} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--map", type=Path, default=Path("error-map.png"))
    parser.add_argument("--work", type=Path, help="keep the models and the cache in this folder")
    arguments = parser.parse_args()
    plates = [arguments.data / "simulated" / name for name in ("plain-plate", "riveted-plate")]
    figure, panels = plots.new_figure(load_site(plates[0] / "site.toml"), len(plates))
    with tempfile.TemporaryDirectory() as name:
        work = arguments.work or Path(name)
        os.environ["AEZONE_CACHE"] = str(work / "cache")
        for plate, axes in zip(plates, panels, strict=True):
            bundle = train("grid calibration, nothing cached", plate, work, "grid")
            scores = field_files(bundle, plate)
            hard_cases(bundle, plate, work, scores)
            every = Score.joined([scores[source] for source in SOURCES])
            plots.draw_errors(
                axes, load_site(plate / "site.toml"), f"{plate.name} (simulated)", every.xy_mm, every.found_mm
            )
            plots.save(arguments.map, figure)
        field_files(train("no calibration hits", plates[0], work), plates[0])
        for plate in plates:
            field_files(train("again with noise hits", plate, work, "grid", "noise"), plate)


if __name__ == "__main__":
    main()
