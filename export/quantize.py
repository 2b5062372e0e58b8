"""Choosing what runs in int8, and with which scales. ONNX and TFLite are both written from the result.

Convolutions and dense layers run in int8, and so do the additions, pools and reshapes between them.
Normalization, attention, other activations and the final scores stay in float.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto

from edge.schema import require
from export import graph
from export.weights import Weights, round_weights

# These move or select values, so their output keeps the input's scale.
MOVERS = {"Flatten", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_RESCALERS = {"Add", "AveragePool", "Concat", "GlobalAveragePool"}
_AVERAGES = {"AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum"}


@dataclass(frozen=True)
class Scale:
    """A value is `step * (code - zero)`, with codes from 0 to 255."""

    step: float
    zero: int

    @classmethod
    def spanning(cls, low: float, high: float) -> "Scale":
        low, high = min(low, 0), max(high, 0)
        step = float(np.float32((high - low) / 255)) or 1.0
        return cls(step, round(-low / step))


@dataclass(frozen=True)
class Quantized:
    """A float graph and how to round it. A node goes by the name of its first output."""

    model: ModelProto
    weights: dict[str, Weights]  # by node
    integer_nodes: set[str]  # these read their inputs as integers
    integer_results: set[str]  # these also give integers
    scales: dict[str, Scale]  # by tensor


@dataclass(frozen=True, eq=False)
class Layer:
    """A convolution or a dense layer with constant weights."""

    kernel: np.ndarray  # outputs × inputs per group, then the kernel's own axes
    bias: np.ndarray


def layer_of(node: NodeProto, constants: graph.Tensors) -> Layer | None:
    parameters = [name for name in node.input[1:] if name]
    if node.op_type not in ("Conv", "Gemm", "MatMul") or not constants.keys() >= set(parameters):
        return None
    kernel, *biases = (constants[name] for name in parameters)
    settings = graph.attributes(node)
    if node.op_type != "Conv":
        if kernel.ndim != 2 or settings.get("transA"):
            return None
        kernel = (kernel if settings.get("transB") else kernel.T) * np.float32(settings.get("alpha", 1))
    bias = biases[0].ravel() * np.float32(settings.get("beta", 1)) if biases else np.zeros(1, np.float32)
    if kernel.dtype != np.float32 or len(bias) not in (1, len(kernel)):
        return None
    return Layer(kernel, np.broadcast_to(bias, len(kernel)))


def quantize(model: ModelProto, batches: Iterable[np.ndarray], weights_only: bool = False) -> Quantized:
    """Scales come from the least and greatest value of each tensor over `batches` of prepared hits."""
    constants = graph.constants(model)
    layers = {node.output[0]: layer for node in model.graph.node if (layer := layer_of(node, constants))}
    require(layers, "the network has no convolution or dense layer, so there is nothing to quantize")
    # A logarithm, as in a spectrogram, magnifies the rounding of small values.
    before_logs = _feeding(model, [node for node in model.graph.node if node.op_type == "Log"], layers)
    layers = {name: layer for name, layer in layers.items() if name not in before_logs} or layers
    integer_nodes, integer_results, ranged_by = _choose(model, {} if weights_only else layers)
    layer_nodes = [node for node in model.graph.node if node.output[0] in layers]
    spans, means = _observe(model, batches, set(ranged_by.values()), layer_nodes)
    scales = {name: Scale.spanning(*spans[source]) for name, source in ranged_by.items()}
    weights = {}
    for node in layer_nodes:
        name, layer = node.output[0], layers[node.output[0]]
        input_step = scales[node.input[0]].step if name in integer_nodes else None
        weights[name] = round_weights(layer.kernel, layer.bias, means[name], input_step)
    return Quantized(model, weights, integer_nodes, integer_results, scales)


def _feeding(model: ModelProto, ends: list[NodeProto], stops: Iterable[str] = ()) -> set[str]:
    """The tensors that lead to `ends`, looking back no further than `stops`."""
    found, stops = {name for node in ends for name in graph.reads(node)}, set(stops)
    for node in reversed(model.graph.node):
        if found.intersection(node.output) and node.output[0] not in stops:
            found.update(graph.reads(node))
    return found


def _choose(model: ModelProto, layers: dict[str, Layer]) -> tuple[set[str], set[str], dict[str, str]]:
    """The integer nodes, the integer results, and for each rounded tensor the one whose range it takes."""
    hidden = _feeding(model, [node for node in model.graph.node if node.output[0] in layers])
    # A last convolution is rounded too if its results are averaged, which leaves the scores fine enough.
    averaged = _feeding(model, [node for node in model.graph.node if node.op_type in _AVERAGES])
    hidden |= (
        averaged & layers.keys() & {node.output[0] for node in model.graph.node if node.op_type == "Conv"}
    )
    readers = Counter(name for node in model.graph.node for name in graph.reads(node))
    nodes: set[str] = set()
    origins: dict[str, str] = {}  # for each integer result, the node that set its scale
    ranged_by: dict[str, str] = {}
    private: set[str] = set()  # results that reach their one reader unseen by any other node
    for node in model.graph.node:
        name, source = node.output[0], node.input[0] if node.input else ""
        if name in layers and (name in hidden or node.op_type == "Gemm"):
            nodes.add(name)
            if source not in origins:
                ranged_by[source] = source
        if name not in hidden or len(node.output) > 1:
            continue
        if name in layers or (node.op_type in _RESCALERS and origins.keys() >= set(node.input)):
            origins[name] = ranged_by[name] = name
        elif node.op_type in MOVERS and source in origins:
            origins[name] = origins[source]
        elif node.op_type == "Relu" and source in private:
            # A scale that starts at zero rectifies for nothing, and spends no codes on negative values.
            origins[name] = origins[source]
            ranged_by[origins[name]] = name
        else:
            continue
        if readers[name] == 1 and (origins[name] == name or source in private):
            private.add(name)
    ranged_by |= {name: ranged_by[origin] for name, origin in origins.items()}
    return nodes | set(origins), set(origins), ranged_by


def _observe(
    model: ModelProto, batches: Iterable[np.ndarray], ranged: set[str], layer_nodes: list[NodeProto]
) -> tuple[dict[str, tuple[float, float]], graph.Tensors]:
    """The span of each tensor in `ranged`, and for each layer the mean of each of its inputs."""
    spans = dict.fromkeys(ranged, (0.0, 0.0))
    sums: dict[str, np.ndarray] = {}
    counts: Counter[str] = Counter()
    for values in graph.trace(model, batches, ranged | {node.input[0] for node in layer_nodes}):
        for name, (low, high) in spans.items():
            least, most = float(values[name].min()), float(values[name].max())
            require(np.isfinite([least, most]).all(), f"the network gives NaN or infinity at '{name}'")
            spans[name] = min(low, least), max(high, most)
        for node in layer_nodes:
            name, inputs = node.output[0], values[node.input[0]]
            axis = 1 if node.op_type == "Conv" else inputs.ndim - 1
            total = inputs.sum(axis=tuple(other for other in range(inputs.ndim) if other != axis))
            sums[name] = sums.get(name, 0) + total.astype(float)
            counts[name] += inputs.size // len(total)
    return spans, {name: total / counts[name] for name, total in sums.items()}
