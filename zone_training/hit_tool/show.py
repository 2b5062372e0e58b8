"""`edge-hits show`."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from edge.features import Features
from edge.schema import require
from firmware_bridge.hits import Hits
from zone_training.hit_tool import measures
from zone_training.hit_tool.findings import Finding, find_faults
from zone_training.hit_tool.summary import field, headline
from zone_training.importers.mapped import open_hits
from zone_training.progress import say

_PLOTTED, _MOST_PLOTTED = 6, 24


def show(file: Path, numbers: Sequence[int] = (), output: Path | None = None) -> None:
    picture = output or Path(f"{file.stem}.png")
    require(
        picture.suffix.lower() in (".png", ".svg", ".pdf"), f"-o {picture}: it must end in .png, .svg or .pdf"
    )
    require(
        file.suffix.lower() == ".npz",
        f"{file} is no hit file (.npz); make one with edge-hits import or export",
    )
    require(len(numbers) <= _MOST_PLOTTED, f"--hit: a picture has room for {_MOST_PLOTTED} hits")
    with open_hits(file, picture) as hits:
        for number in numbers:
            require(1 <= number <= len(hits), f"--hit {number}: {file} has hits 1 to {len(hits)}")
        features, findings = _summarize(file, hits)
        if output is None and not find_spec("matplotlib"):
            say('No picture: that needs matplotlib; in a clone, run pip install ".[train]"')
            return
        from zone_training.hit_tool.pictures import save_overview

        rows = [number - 1 for number in numbers] or _examples(hits, findings)
        notes = {row: [finding.title.lower() for finding in findings if row in finding.rows] for row in rows}
        save_overview(picture, file.name, hits, features, notes)
    print(f"\nPicture: {picture}")


def _summarize(file: Path, hits: Hits) -> tuple[Features, list[Finding]]:
    features = measures.features(hits)
    low, middle, high = np.quantile(features.amplitude_db, (0, 0.5, 1))
    mark = "" if hits.acquisition.calibrated else " (uncalibrated)"
    print(headline(file, hits))
    print(field("Amplitude", f"{low:.1f} to {high:.1f} dB, median {middle:.1f}{mark}"))
    findings = find_faults(hits, features)
    print("\nFindings" if findings else "\nNo fault found")
    for finding in findings:
        print(f"  {finding.title}: {finding.text}")
    return features, findings


def _examples(hits: Hits, findings: list[Finding]) -> list[int]:
    """Sound hits from all over the file, then a hit of each fault."""
    faulty = list(dict.fromkeys(int(finding.rows[0]) for finding in findings if len(finding.rows)))[
        : _PLOTTED - 2
    ]
    others = np.setdiff1d(
        np.arange(len(hits)), np.concatenate([faulty, *(finding.rows for finding in findings)])
    )
    if len(others) < _PLOTTED - len(faulty):
        others = np.setdiff1d(np.arange(len(hits)), faulty)
    count = min(len(others), _PLOTTED - len(faulty))
    return others[np.linspace(0, len(others) - 1, count).astype(int)].tolist() + faulty
