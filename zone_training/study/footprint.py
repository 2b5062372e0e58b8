"""What a network costs on the node, and what int8 does to its answers."""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
from torch import nn

from edge.conversion import Window
from edge.locator import Locator
from edge.model_card import ModelCard, Readout
from edge.preprocess import Preprocessing, prepare
from export.exporter import export_model
from export.model_folder import FloatModel
from export.verify import latency_us
from firmware_bridge.errors import UserError
from firmware_bridge.hits import Acquisition, Hits
from zone_training import augment, trainer
from zone_training.augment import Rng
from zone_training.recordings import Recordings, as_hits
from zone_training.study.task import Footprint

_SCALE_HITS, _MOST_JUDGED = 200, 3000


def footprint(
    network: nn.Module,
    settings: Preprocessing,
    taught: Recordings,
    judged: Recordings,
    window: Window,
    acquisition: Acquisition,
    rng: Rng,
) -> Footprint:
    """Through the real export and the node's own code. Classes go in as zones, whatever they are."""

    def hits_of(recordings: Recordings) -> Hits:
        # Each at full scale, or a weak hit would lose its detail in a loud one's counts.
        volts = recordings.volts / (np.abs(recordings.volts).max(axis=2, keepdims=True) + np.float32(1e-30))
        return as_hits(volts, recordings.zone_index.astype(str), window, acquisition)

    sample = taught[rng.integers(len(taught), size=2 * _SCALE_HITS)]
    sample.volts[_SCALE_HITS:] = augment.augmented(sample.volts[_SCALE_HITS:], rng)
    scales, checked = hits_of(sample), hits_of(judged[rng.permutation(len(judged))[:_MOST_JUDGED]])
    example, classes = prepare(scales[:2], settings), int(taught.zone_index.max()) + 1
    readout = Readout(has_unknown=trainer.scores(network.eval(), example).shape[1] > classes)
    card = ModelCard(tuple(map(str, range(classes))), acquisition, settings, readout)
    result = Footprint(sum(weights.numel() for weights in network.parameters()))
    formats = ("onnx", "tflite") if find_spec("ai_edge_litert") else ("onnx",)
    try:
        export = export_model(FloatModel(trainer.to_onnx(network, example), card, scales), formats)
    except UserError as error:
        return replace(result, refusal=str(error))

    def accuracy(locator: Locator) -> float:
        return float(np.mean(np.array([hit["best_zone"] for hit in locator.locate(checked)]) == checked.zone))

    return replace(
        result,
        size_kb=len(export.bundle.networks["onnx"]) / 1e3,
        latency_us=latency_us(export.rounded["onnx"], checked, 1),
        judged_hits=len(checked),
        float_accuracy=accuracy(export.exact),
        onnx_accuracy=accuracy(export.rounded["onnx"]),
        tflite_accuracy=accuracy(export.rounded["tflite"]) if "tflite" in formats else None,
    )
