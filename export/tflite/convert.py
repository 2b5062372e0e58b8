"""Walking a quantized ONNX graph and writing it as TFLite, for one hit at a time."""

import math

import numpy as np
from onnx import NodeProto

from edge.schema import require
from export import graph
from export.quantize import MOVERS, Quantized, layer_of
from export.tflite.arithmetic import ARITHMETIC
from export.tflite.builder import Builder, Value, natural
from export.tflite.layers import LAYERS
from export.tflite.movement import MOVEMENT
from export.tflite.step import Step, UnsupportedForm
from firmware_bridge.errors import UserError

OPERATORS = ARITHMETIC | LAYERS | MOVEMENT
# TFLite's integer averages cannot change the scale, so those are done in float and then rounded.
_IN_INT8 = MOVERS | {"Add", "Concat", "Conv", "Gemm", "MatMul", "Relu"}
_MEND = "leave out --format tflite and run it as ONNX on a 64-bit system, or change the network"


def to_tflite(quantized: Quantized, example: np.ndarray) -> bytes:
    """`example` is one prepared hit, as a batch. Running it gives every shape and every constant."""
    model = quantized.model
    signals = graph.signal_tensors(model)
    nodes = [node for node in model.graph.node if signals.intersection(node.output)]
    missing = sorted({node.op_type for node in nodes if node.op_type not in OPERATORS or node.domain})
    require(not missing, f"TFLite export does not support the operator {', '.join(missing)}; {_MEND}")
    traced = graph.trace_all(model, example)
    fixed = {name: array for name, array in traced.items() if name not in signals}
    builder = Builder()
    source = builder.declare(Value(-1, example.shape, natural(example.ndim)))
    values = {model.graph.input[0].name: source}
    for node in nodes:
        try:
            results = _convert(node, quantized, builder, values, fixed, traced)
        except UnsupportedForm as form:
            raise UserError(
                f"TFLite export does not support the operator {node.op_type} {form}; {_MEND}"
            ) from None
        values.update(zip(node.output, results, strict=False))
    scores = values[model.graph.output[0].name]
    return builder.file.finish(source.index, builder.reshaped(scores, (1, math.prod(scores.shape))).index)


def _convert(
    node: NodeProto,
    quantized: Quantized,
    builder: Builder,
    values: dict[str, Value],
    fixed: graph.Tensors,
    traced: graph.Tensors,
) -> list[Value]:
    name = node.output[0]
    if traced[name].dtype != np.float32:
        raise UnsupportedForm(f"on {traced[name].dtype}")
    scale = quantized.scales[name] if name in quantized.integer_results else None
    in_int8 = scale is not None and node.op_type in _IN_INT8

    def operand(source: str) -> Value | np.ndarray | None:
        if source not in values:
            return fixed.get(source)
        value = values[source]
        if name in quantized.integer_nodes:
            value = builder.cast(value, quantized.scales[source])
        return value if in_int8 else builder.cast(value, None)

    step = Step(
        builder,
        [operand(source) for source in node.input],
        graph.attributes(node),
        [traced[result].shape for result in node.output if result],
        scale if in_int8 else None,
        quantized.weights.get(name) or layer_of(node, fixed),
    )
    results = OPERATORS[node.op_type](step)
    return [builder.cast(result, scale) for result in (results if isinstance(results, list) else [results])]
