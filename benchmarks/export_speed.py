"""Time and peak memory of edge-export and edge-demo.

python -m benchmarks.export_speed. Sizes are hits × channels × samples. All hits are synthetic or simulated.
"""

import json
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np

from aezone import save_hits
from benchmarks.hits_speed import RATE_HZ, synthetic_hits
from benchmarks.node_inputs import published_cnn
from benchmarks.timing import measure, print_header
from export.demo_story import DATA
from export.model_folder import load_model, save_model

# Hits, channels, samples and zones: the usual size, and then ten times each in turn.
SIZES = (
    (1000, 1, 1024, 9),
    (10_000, 1, 1024, 9),
    (1000, 10, 1024, 9),
    (1000, 1, 10_240, 9),
    (1000, 1, 1024, 90),
)


def write_foreign(count, channels, samples, zones):
    """The baseline's network. It is untrained, which costs no less."""
    Path("mine.onnx").write_bytes(published_cnn(channels, samples, zones))
    save_hits("labelled.npz", synthetic_hits(count, channels, samples, zones))
    spec = {"sample_rate_hz": RATE_HZ, "samples": samples, "classes": [str(n + 1) for n in range(zones)]}
    spec |= {"normalization": "peak", "axis_order": "channels-first", "output": "probabilities"}
    Path("model.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in spec.items()))


def jobs():
    """Each one's title, size and options. Its inputs are in the working folder when it is yielded."""
    model = load_model(DATA / "model")
    for count in (1000, 10_000):
        save_model(Path("model"), replace(model, hits=model.hits[np.arange(count) % len(model.hits)]))
        yield "the demo's model", f"{count:,} × 1 × {model.hits.samples:,}, 9 zones", ""
    for size in SIZES:
        write_foreign(*size)
        options = "mine.onnx --spec model.toml --hits labelled.npz --min-accuracy 0"
        yield "a foreign CNN", "{:,} × {} × {:,}, {} zones".format(*size), options


def main():
    print_header()
    measure("edge-demo", "", "edge-demo")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for title, size, options in jobs():
            for name in ("onnx", "tflite"):
                measure(
                    f"{title} to {name}", size, "edge-export", "--int8", "--format", name, *options.split()
                )


if __name__ == "__main__":
    main()
