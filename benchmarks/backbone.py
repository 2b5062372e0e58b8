"""Does pre-training on an unrelated simulated plate beat the matched network where there is no drawing?

python -m benchmarks.backbone DATA, where DATA/real holds aluminium-plate and cfrp-panel.
It cross-validates on their calibration files alone.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge.hit_file import load_hits
from zone_training import estimate, simulated, trainer, windows
from zone_training.gathering import choose_channels, gather
from zone_training.learners import Augmenting, Matching
from zone_training.networks.design import Design

SIMULATED_HITS = 12_000
FOLDS = 3  # there are three hits a point


def right_hits(learner, recordings, zone_count: int, folds: estimate.Folds) -> int:
    right = 0
    for held in folds.masks():
        network = learner.learn(recordings[~held], lambda _: None)
        scores = trainer.scores(network, learner.lessons.inputs(recordings.volts[held]))
        right += int((scores[:, :zone_count].argmax(axis=1) == recordings.zone_index[held]).sum())
    return right


def compare(path: Path, effort: float, rng: np.random.Generator) -> None:
    files = {path: load_hits(path)}
    channels = choose_channels(files, [])
    window = replace(windows.window_for_hits(files, channels), channels=(1,))
    stand_in = simulated.from_stand_in(window, SIMULATED_HITS, rng)
    # The stand-in has more zones than either set, so its last layer serves for them too.
    backbone = Augmenting(Design("strided"), window, stand_in.zone_index.max() + 1, effort, rng)
    backbone.pretrain(stand_in, lambda _: None)
    totals = np.zeros(3, int)
    for channel in channels:
        recordings, zones = gather(files, replace(window, channels=(channel,)), None, [])
        folds = estimate.split(recordings, rng, FOLDS)
        matched = Matching(Design("matched"), window, len(zones), 1, rng)
        totals += (
            *(right_hits(each, recordings, len(zones), folds) for each in (matched, backbone)),
            len(recordings),
        )
    cells = (estimate.share_text(right, totals[2]) for right in totals[:2])
    print(f"| {path.parent.name} | {folds.held_out} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--effort", type=float, default=0.5, help="of the backbone's training")
    options = parser.parse_args()
    trainer.spare_one_core()
    print("| Set, single sensors | Held out | matched | strided, pre-trained |\n|---|---|---|---|")
    for name in ("aluminium-plate", "cfrp-panel"):
        compare(options.data / "real" / name / "calibration.npz", options.effort, np.random.default_rng(0))


if __name__ == "__main__":
    main()
