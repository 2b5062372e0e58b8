"""Untrained networks and synthetic hits of any size for the node's benchmarks. Training changes no timing."""

import numpy as np
import onnx
from onnx.helper import make_node

from edge.bundle import Bundle, save_bundle
from edge.conversion import Window
from edge.locator import score
from edge.model_card import Kind, ModelCard, Readout
from edge.preprocess import Preprocessing, prepare
from edge.runtimes import open_network
from export.adapt import adapted
from export.onnx_writer import to_onnx
from export.quantize import quantize
from export.tflite.convert import to_tflite
from tests.models import ACQUISITION, SAMPLES, make_graph, make_hits
from zone_training import trainer
from zone_training.strided import StridedNetwork

_CELLS_PER_ZONE = 36


def site_model(path, channels=1, samples=SAMPLES, zones=9):
    """Saves the network that `fit --site` trains as an int8 bundle in both formats, and gives hits for it."""
    names, rng = tuple(map(str, range(1, zones + 1))), np.random.default_rng(0)
    hits = make_hits(100, names, channels=channels, samples=samples)
    window = Window(ACQUISITION.sample_rate_hz, samples, tuple(range(1, channels + 1)), 128, 500e3)
    cell_zones = tuple(range(zones)) * _CELLS_PER_ZONE
    readout = Readout(
        cell_zones=cell_zones,
        cell_xy_mm=tuple(map(tuple, rng.uniform(0, 300, (len(cell_zones), 2)).tolist())),
        has_unknown=True,
        min_confidence=0,
        kinds=tuple(map(Kind, ("lead-break", "impact", "crack"))),
    )
    card = ModelCard(names, ACQUISITION, Preprocessing(window, "envelopes"), readout)
    inputs = prepare(hits[:8], card.preprocessing)
    exact = trainer.to_onnx(StridedNetwork(window, card.score_count, rng).deployable(), inputs)
    quantized = quantize(adapted(onnx.load_model_from_string(exact), inputs[:3]), [inputs])
    networks = {"onnx": to_onnx(quantized, inputs[:1]), "tflite": to_tflite(quantized, inputs[:1])}
    scores = {name: score(open_network(name, content), card, hits[:2]) for name, content in networks.items()}
    save_bundle(path, Bundle(card, networks, hits[:2], scores))
    return hits


def published_cnn(channels=1, samples=SAMPLES, zones=9):
    """Float ONNX: two blocks of convolution, instance norm and pooling, with 32 and 64 filters of 7 taps."""
    shapes, nodes, source = {"dense": (zones, 64 * (samples // 4))}, [], "x"
    for planes, filters in ((channels, 32), (32, 64)):
        kernel, bias, gain, shift = (f"{name}{filters}" for name in ("kernel", "bias", "gain", "shift"))
        shapes |= {kernel: (filters, planes, 7), bias: filters, gain: filters, shift: filters}
        nodes += [
            make_node("Conv", [source, kernel, bias], [f"filtered{filters}"], pads=[3, 3]),
            make_node("InstanceNormalization", [f"filtered{filters}", gain, shift], [f"normed{filters}"]),
            make_node("Relu", [f"normed{filters}"], [f"active{filters}"]),
            make_node("MaxPool", [f"active{filters}"], [f"pooled{filters}"], kernel_shape=[2], strides=[2]),
        ]
        source = f"pooled{filters}"
    nodes += [
        make_node("Flatten", [source], ["flat"]),
        make_node("Gemm", ["flat", "dense"], ["logits"], transB=1),
        make_node("Softmax", ["logits"], ["y"]),
    ]
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.1, shape) for name, shape in shapes.items()}
    return make_graph(nodes, weights, ["hits", channels, samples], ["hits", zones]).SerializeToString()
