"""What `edge-train classify` does."""

import json

import numpy as np

from firmware_bridge.hits import Hits
from zone_training import estimate, windows
from zone_training.gathering import HitFiles, as_recorded, choose_channels, kinds_of
from zone_training.kinds.methods import train_method
from zone_training.options import ClassifyOptions
from zone_training.progress import say
from zone_training.recordings import by_kind

_BATCH_HITS = 2048


def classify(options: ClassifyOptions, files: HitFiles, asked: Hits) -> None:
    """Prints a JSON object per hit, in file order. It trains anew each time, so no model is ever pickled."""
    window = windows.window_for_hits(files, choose_channels(files, options.channels))
    taught, names = by_kind(as_recorded(files, window, options.noise_kinds))

    def batch(start: int) -> np.ndarray:
        return as_recorded({options.file: asked[start : start + _BATCH_HITS]}, window, []).volts

    batch(0)  # refuses records that do not fill the window, before the long part
    rng = np.random.default_rng(options.seed)
    classifier = train_method(options.method, options.ica, taught, names, window, options.effort, rng)
    numbers = [classifier.predict(batch(start)) for start in range(0, len(asked), _BATCH_HITS)]
    found, own = np.array(names)[np.concatenate(numbers)], kinds_of(asked)
    for number, kind in enumerate(found.tolist(), 1):
        print(json.dumps({"hit": number, "kind": kind}))
    if stated := int((own != "").sum()):
        agreed = estimate.share_text(int((found == own).sum()), stated)
        say(f"It agrees with the file's own kinds for {agreed}.")
