"""Accuracy on measured hits: train on calibration.npz with default options, score test.npz in int8.

python -m benchmarks.accuracy_measured DATA, where DATA/real holds aluminium-plate and cfrp-panel.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.scoring import Score, fit_and_export, float_right, score
from benchmarks.timing import run
from export.replay import replay


def measure(title: str, folder: Path, work: Path, *options: object) -> Score:
    model = work / title.replace(" ", "-")
    bundle, fit, export = fit_and_export(model, "--hits", folder / "calibration.npz", *options)
    result = score(bundle, folder / "test.npz")
    elsewhere = folder / "elsewhere.npz"
    refused = f"{1 - score(bundle, elsewhere).has_zone.mean():.1%}" if elsewhere.exists() else "-"
    in_float = float_right(model, folder / "test.npz")
    print(
        f"| {title} | {result.cells()} | {in_float} | {refused} | {fit.seconds:.0f} | {export.seconds:.1f} |",
        flush=True,
    )
    return result


def through_the_node(bundle: Path, path: Path) -> str:
    located = [json.loads(line) for line in run("edge-node", "locate", bundle, path).output.splitlines()]
    messages = replay(bundle, path, len(located), emulator_options=["--rate", "0"])
    heard = [payload for topic, payload in messages if topic == "hit"]
    same = sum(hit.items() <= message.items() for hit, message in zip(located, heard, strict=False))
    return f"{len(heard)} of {len(located)} hits arrive, and {same} equal `edge-node locate` in every field"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    real = parser.parse_args().data / "real"
    print(
        "| Set | best_zone right | Given a zone | Right among those | Right in float | "
        "No zone, elsewhere | Fit, s | Export, s |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        measure("aluminium-plate", real / "aluminium-plate", work)
        streamed = through_the_node(work / "aluminium-plate.aez", real / "aluminium-plate" / "test.npz")
        measure("cfrp-panel all", real / "cfrp-panel", work)
        singles = [measure(f"cfrp-panel {n}", real / "cfrp-panel", work, "--channel", n) for n in range(1, 9)]
    print(
        f"\nMean of the single sensors of cfrp-panel: {np.mean([each.right.mean() for each in singles]):.1%}"
    )
    print(f"aluminium-plate through the emulator and the node: {streamed}")


if __name__ == "__main__":
    main()
