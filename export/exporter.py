"""From a float model to an int8 bundle that has been checked through the node's own code."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
import onnx

from edge import noise
from edge.bundle import Bundle
from edge.conversion import samples_needed
from edge.locator import LocatedHit, Locator, batches, score
from edge.model_card import ModelCard
from edge.preprocess import prepare
from edge.runtimes import open_network
from edge.schema import require
from export import graph
from export.adapt import adapted
from export.model_folder import FloatModel
from export.onnx_writer import to_onnx
from export.quantize import Quantized, quantize
from export.verify import Comparison, compare
from firmware_bridge.hits import Hits

_CALIBRATION_HITS = 2000
_KNOWN_HITS_BYTES = 16_000


@dataclass(frozen=True)
class Export:
    bundle: Bundle
    exact: Locator  # the float model
    rounded: dict[str, Locator]  # by runtime
    comparisons: dict[str, Comparison]
    weights_only: bool


def export_model(model: FloatModel, formats: Sequence[str] = ("onnx",), weights_only: bool = False) -> Export:
    """Raises `UserError` rather than return a bundle that disagrees with the float model."""
    require(
        "tflite" not in formats or find_spec("ai_edge_litert"),
        'TFLite export needs ai-edge-litert; in aezone\'s folder, run pip install ".[tflite]"',
    )
    card, hits = model.card, model.hits
    if card.acquisition.threshold_db is None:
        card = replace(card, acquisition=replace(card.acquisition, threshold_db=noise.threshold_db(hits)))
    # A hit that is not normalized can be any size, so no fixed int8 scale suits both weak and loud ones.
    weights_only |= card.preprocessing.normalization == "none"
    network = adapted(onnx.load_model_from_string(model.onnx), prepare(hits[:3], card.preprocessing))
    exact = Locator(_bundle(card, {"onnx": network.SerializeToString()}, hits, hits[:1]), "onnx")
    answers = exact.locate(hits)
    sample = _of_every_zone(hits, np.arange(len(hits)), _CALIBRATION_HITS)
    inputs = (prepare(batch, card.preprocessing) for batch in batches(sample))
    if graph.fixed_batch(network):
        inputs = (row[None] for batch in inputs for row in batch)
    quantized = quantize(network, inputs, weights_only)
    weights_only = not quantized.integer_nodes
    networks = {name: _write(name, quantized, prepare(hits[:1], card.preprocessing)) for name in formats}
    bundle = _bundle(card, networks, hits, _known_hits(hits, card, answers))
    rounded = {name: Locator(bundle, name) for name in formats}
    comparisons = {
        name: compare(answers, rounded[name].locate(hits), hits.zone, hits.kind) for name in formats
    }
    require_agreement(comparisons, weights_only)
    return Export(bundle, exact, rounded, comparisons, weights_only)


def require_agreement(comparisons: dict[str, Comparison], weights_only: bool) -> None:
    mend = "Train it again with weight decay" if weights_only else "Try --weights-only, which rounds less"
    for name, comparison in comparisons.items():
        fault = comparison.fault()
        require(not fault, f"no bundle written: int8 on {name} disagrees with float, as {fault}. {mend}")


def _write(runtime: str, quantized: Quantized, example: np.ndarray) -> bytes:
    if runtime == "onnx":
        return to_onnx(quantized, example)
    from export.tflite.convert import to_tflite

    return to_tflite(quantized, example)


def _bundle(card: ModelCard, networks: dict[str, bytes], hits: Hits, known: Hits) -> Bundle:
    """A bundle of networks that give sound scores for all of `hits`."""
    known_scores = {}
    for runtime, content in networks.items():
        network = open_network(runtime, content)
        scores = score(network, card, hits)
        require(
            scores.shape == (len(hits), card.score_count),
            f"the network gives {scores.shape[-1]} scores a hit, and its card expects {card.score_count}",
        )
        unsound = int((~np.isfinite(scores)).any(axis=1).sum())
        require(
            not unsound,
            f"no bundle written: on {runtime} the network gives NaN or infinite scores for {unsound} of "
            f"{len(hits)} hits; train it again",
        )
        known_scores[runtime] = score(network, card, known)
    return Bundle(card, networks, known, known_scores)


def _of_every_zone(hits: Hits, preference: np.ndarray, count: int) -> Hits:
    """Up to `count` hits, from each zone and kind in turn, within each the lowest `preference` first."""
    zones = np.full(len(hits), "") if hits.zone is None else hits.zone
    zones = zones if hits.kind is None else np.char.add(zones, hits.kind)
    order = np.argsort(preference, kind="stable")
    turn = np.zeros(len(hits), int)
    for zone in np.unique(zones):
        rows = order[zones[order] == zone]
        turn[rows] = np.arange(len(rows))
    return hits[np.lexsort((preference, turn))[:count]]


def _known_hits(hits: Hits, card: ModelCard, answers: list[LocatedHit]) -> Hits:
    """A few clear hits as they were recorded, so that the node's check covers preprocessing too."""
    window = card.preprocessing.window
    samples = math.ceil(1.1 * samples_needed(window, hits.acquisition))  # resampling reads past the window
    hit_bytes = len(window.channels) * min(samples, hits.samples) * hits.waveforms.itemsize
    doubt = np.array([-(answer["confidence"] or 0) for answer in answers])
    chosen = _of_every_zone(hits, doubt, min(max(_KNOWN_HITS_BYTES // hit_bytes, 2), 6))
    waveforms = np.zeros_like(chosen.waveforms[..., :samples])  # unused channels compress to nothing
    rows = [channel - 1 for channel in window.channels]
    waveforms[:, rows] = chosen.waveforms[:, rows, :samples]
    return replace(chosen, waveforms=waveforms)
