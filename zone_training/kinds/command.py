"""What `edge-train classify` does."""

import json

import numpy as np

from firmware_bridge.hit_file import load_hits
from zone_training import estimate, trainer, windows
from zone_training.kinds.methods import train_method
from zone_training.options import ClassifyOptions
from zone_training.progress import say
from zone_training.recordings import as_recorded, by_kind, choose_channels


def classify(options: ClassifyOptions) -> None:
    """Prints a JSON object per hit, in file order. It trains anew each time, so no model is ever pickled."""
    trainer.spare_one_core()
    files = {path: load_hits(path) for path in options.hits}
    window = windows.window_for_hits(files, choose_channels(files, options.channels))
    taught, names = by_kind(as_recorded(files, window, options.noise_kinds))
    asked = as_recorded({options.file: load_hits(options.file)}, window, [])
    rng = np.random.default_rng(options.seed)
    classifier = train_method(options.method, options.ica, taught, names, window, options.effort, rng)
    found = np.array(names)[classifier.predict(asked.volts)]
    for number, kind in enumerate(found.tolist(), 1):
        print(json.dumps({"hit": number, "kind": kind}))
    if stated := int((asked.kind != "").sum()):
        agreed = estimate.share_text(int((found == asked.kind).sum()), stated)
        say(f"It agrees with the file's own kinds for {agreed}.")
