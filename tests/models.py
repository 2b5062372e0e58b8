"""Small synthetic hits, networks and bundles for tests, built without PyTorch.

Each zone rings at a frequency of its own, and the network is a bank of filters tuned to those.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from edge.bundle import Bundle, save_bundle
from edge.conversion import Window
from edge.locator import score
from edge.model_card import ModelCard, Readout
from edge.preprocess import Preprocessing
from edge.runtimes import open_network
from export.model_folder import FloatModel
from firmware_bridge.hits import Acquisition, Hits

ZONES = ("A", "B", "C")
ACQUISITION = Acquisition(2e6, 1.74e-6, pretrigger=128, threshold_db=40.0)
SAMPLES = 1024


def zone_frequencies_hz(zones):
    return np.linspace(100e3, 400e3, len(zones))


def make_hits(count=30, zones=ZONES, *, only=None, channels=1, samples=SAMPLES, amplitude_db=70.0, seed=0):
    """Labelled int16 hits that take the zones in turn, or that all come from the zone `only`."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % len(zones) if only is None else np.full(count, zones.index(only))
    time_s = np.maximum(np.arange(samples) - ACQUISITION.pretrigger, 0) / ACQUISITION.sample_rate_hz
    frequency_hz = zone_frequencies_hz(zones)[labels, None, None] * rng.uniform(
        0.99, 1.01, (count, channels, 1)
    )
    ring = np.sin(2 * np.pi * frequency_hz * time_s) * (1 - np.exp(-time_s / 5e-6)) * np.exp(-time_s / 80e-6)
    peak_counts = 1e-6 * 10 ** (amplitude_db / 20) / ACQUISITION.volts_per_count
    counts = ring / np.abs(ring).max(axis=2, keepdims=True) * peak_counts + rng.normal(0, 3, ring.shape)
    return Hits(
        np.clip(np.rint(counts), -32768, 32767).astype(np.int16), ACQUISITION, zone=np.array(zones)[labels]
    )


def make_card(zones=ZONES, *, channels=(1,), positions=False):
    """With `positions`, zone number n lies at x = 100 n + 50 mm, y = 50 mm."""
    window = Window(ACQUISITION.sample_rate_hz, SAMPLES, channels, ACQUISITION.pretrigger)
    cells = range(len(zones) if positions else 0)
    readout = Readout(cell_zones=tuple(cells), cell_xy_mm=tuple((100.0 * n + 50, 50.0) for n in cells))
    return ModelCard(tuple(zones), ACQUISITION, Preprocessing(window, "peak"), readout)


def make_graph(nodes, weights, input_shape, output_shape=None, opset=17):
    """An ONNX model from "x" to "y"."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, output_shape)],
        [numpy_helper.from_array(_single_precision(value), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def filter_bank(zones=ZONES, channels=1):
    """The weights of `make_network`."""
    phase = 2 * np.pi * zone_frequencies_hz(zones)[:, None] * np.arange(64) / ACQUISITION.sample_rate_hz
    filters = np.stack([np.sin(phase), np.cos(phase)], axis=1).reshape(-1, 1, 64) * np.hanning(64) / 16
    return {
        "filters": np.repeat(filters, channels, axis=1) / channels,
        "offsets": np.zeros(len(filters)),
        "mix": np.repeat(np.eye(len(zones)), 2, axis=1) * 60,
        "bias": np.zeros(len(zones)),
    }


def make_network(zones=ZONES, channels=1):
    """Float ONNX that tells the zones of `make_hits` apart."""
    nodes = [
        helper.make_node("Conv", ["x", "filters", "offsets"], ["bands"], strides=[3]),
        helper.make_node("Relu", ["bands"], ["rectified"]),
        helper.make_node("GlobalAveragePool", ["rectified"], ["levels"]),
        helper.make_node("Flatten", ["levels"], ["flat"]),
        helper.make_node("Gemm", ["flat", "mix", "bias"], ["y"], transB=1),
    ]
    shapes = ["hits", channels, SAMPLES], ["hits", len(zones)]
    return make_graph(nodes, filter_bank(zones, channels), *shapes).SerializeToString()


def make_model(zones=ZONES, *, channels=(1,), positions=False):
    """What a model folder holds."""
    hits = make_hits(20 * len(zones), zones, channels=max(channels), seed=1)
    card = make_card(zones, channels=channels, positions=positions)
    return FloatModel(make_network(zones, len(channels)), card, hits)


def make_bundle(path=None, zones=ZONES, *, channels=(1,), positions=False):
    """A bundle, also saved if there is a `path`. Its network stays in float, which is quick to build."""
    model = make_model(zones, channels=channels, positions=positions)
    known = model.hits[: len(zones)]
    scores = score(open_network("onnx", model.onnx), model.card, known)
    bundle = Bundle(model.card, {"onnx": model.onnx}, known, {"onnx": scores})
    if path is not None:
        save_bundle(path, bundle)
    return bundle


def _single_precision(value):
    value = np.asarray(value)
    return value.astype(np.float32) if value.dtype == np.float64 else value
