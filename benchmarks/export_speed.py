"""Time and peak memory of edge-export and edge-demo.

python -m benchmarks.export_speed. Sizes are hits × channels × samples. All hits are synthetic or simulated.
"""

import json
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx.helper import make_node

from aezone import save_hits
from benchmarks.hits_speed import RATE_HZ, synthetic_hits
from benchmarks.timing import measure, print_header
from export.demo_story import DATA
from export.model_folder import load_model, save_model
from tests.models import make_graph

# Hits, channels, samples and zones: the usual size, and then ten times each in turn.
SIZES = (
    (1000, 1, 1024, 9),
    (10_000, 1, 1024, 9),
    (1000, 10, 1024, 9),
    (1000, 1, 10_240, 9),
    (1000, 1, 1024, 90),
)


def write_foreign(count, channels, samples, zones):
    """A CNN of two blocks with 32 and 64 filters and a dense layer. It is untrained, which costs no less."""
    rng, nodes, weights, source = np.random.default_rng(0), [], {}, "x"
    for name, shape in (("a", (32, channels, 3)), ("b", (64, 32, 3))):
        weights[name] = rng.normal(0, 0.1, shape)
        nodes += [
            make_node("Conv", [source, name], [f"{name}1"], pads=[1, 1]),
            make_node("Relu", [f"{name}1"], [f"{name}2"]),
            make_node("MaxPool", [f"{name}2"], [source := f"{name}3"], kernel_shape=[2], strides=[2]),
        ]
    weights["dense"] = rng.normal(0, 0.1 / np.sqrt(16 * samples), (16 * samples, zones))
    nodes += [make_node("Flatten", [source], ["flat"]), make_node("Gemm", ["flat", "dense"], ["y"])]
    Path("mine.onnx").write_bytes(make_graph(nodes, weights, ["hits", channels, samples]).SerializeToString())
    save_hits("labelled.npz", synthetic_hits(count, channels, samples, zones))
    spec = {"sample_rate_hz": RATE_HZ, "samples": samples, "classes": [str(n + 1) for n in range(zones)]}
    spec |= {"normalization": "peak", "axis_order": "channels-first", "output": "logits"}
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
