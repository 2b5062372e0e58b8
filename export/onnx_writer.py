"""Writing a quantized graph as ONNX, in the QuantizeLinear and DequantizeLinear form."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from edge.runtimes import LARGEST_TENSOR_KEY
from export import graph
from export.quantize import Quantized
from export.weights import Weights

_WIDE_GROUP = 16  # outputs; a narrower group is not worth an operator of its own


def to_onnx(quantized: Quantized, example: np.ndarray) -> bytes:
    """`example` is one prepared hit, as a batch."""
    model, traced = _Writer(quantized).finish(), graph.trace_all(quantized.model, example)
    signals = [traced.get(name) for name in graph.signal_tensors(quantized.model)]
    largest = max(values.size for values in signals if isinstance(values, np.ndarray))
    helper.set_model_props(model, {LARGEST_TENSOR_KEY: str(largest)})
    return model.SerializeToString()


class _Writer:
    def __init__(self, quantized: Quantized) -> None:
        self._quantized = quantized
        self._model = graph.copy_of(quantized.model)
        self._signals = graph.signal_tensors(quantized.model)
        self._codes: dict[str, str] = {}  # the uint8 form of each tensor that has one
        self._rounded = {name: name for name in quantized.integer_results}
        del self._model.graph.node[:]

    def finish(self) -> ModelProto:
        for node in graph.copy_of(self._quantized.model).graph.node:
            self._write(node)
        graph.prune(self._model)
        return self._model

    def _write(self, node: NodeProto) -> None:
        name, quantized = node.output[0], self._quantized
        if name in quantized.integer_results and node.op_type == "Relu":
            self._codes[name] = self._codes[node.input[0]]
            self._add("DequantizeLinear", [self._codes[name], *self._scale(name)], name)
            return
        if name in quantized.integer_nodes:
            for source in node.input:
                if source in self._signals and source not in self._rounded:
                    self._rounded[source] = self._round(source, source, f"{source}/rounded")
        if name in quantized.integer_results and self._has_wide_groups(node):
            self._write_by_group(node, quantized.weights[name])
            return
        if name in quantized.weights:
            self._set_weights(node, quantized.weights[name])
        if name in quantized.integer_nodes:
            node.input[:] = [self._rounded.get(source, source) for source in node.input]
        if name in quantized.integer_results:
            node.output[0] = f"{name}/exact"
        self._model.graph.node.append(node)
        if name in quantized.integer_results:
            self._round(name, node.output[0], name)

    def _has_wide_groups(self, node: NodeProto) -> bool:
        groups, weights = graph.attributes(node).get("group", 1), self._quantized.weights.get(node.output[0])
        return weights is not None and groups > 1 and len(weights.codes) >= _WIDE_GROUP * groups

    def _write_by_group(self, node: NodeProto, weights: Weights) -> None:
        """onnxruntime gathers a group's inputs a few bytes at a time, which takes longer than the sums."""
        name, source, settings = node.output[0], node.input[0], graph.attributes(node)
        groups, depth, results = settings.pop("group"), weights.codes.shape[1], []
        source_scale, scale = self._scale(source), self._scale(name)
        pieces = [f"{name}/{group}/codes" for group in range(groups)]
        sizes = self._constant(np.full(groups, depth, np.int64))
        self._model.graph.node.append(helper.make_node("Split", [self._codes[source], sizes], pieces, axis=1))
        for group, rows in enumerate(np.split(np.arange(len(weights.codes)), groups)):
            part = f"{name}/{group}"
            own = Weights(weights.codes[rows], weights.steps[rows], weights.bias[rows])
            values = self._add("DequantizeLinear", [pieces[group], *source_scale], f"{part}/input")
            exact = self._add(
                "Conv", [values, *self._integer_weights(part, source, own, 0)], part, **settings
            )
            results.append(self._add("QuantizeLinear", [exact, *scale], f"{part}/uint8"))
        self._codes[name] = self._add("Concat", results, f"{name}/uint8", axis=1)
        self._add("DequantizeLinear", [self._codes[name], *scale], name)

    def _round(self, tensor: str, source: str, result: str) -> str:
        scale = self._scale(tensor)
        self._codes[tensor] = self._add("QuantizeLinear", [source, *scale], f"{tensor}/uint8")
        return self._add("DequantizeLinear", [self._codes[tensor], *scale], result)

    def _scale(self, tensor: str) -> list[str]:
        scale = self._quantized.scales[tensor]
        return [
            self._constant(np.array(scale.step, np.float32)),
            self._constant(np.array(scale.zero, np.uint8)),
        ]

    def _set_weights(self, node: NodeProto, weights: Weights) -> None:
        name, axis = node.output[0], int(node.op_type == "MatMul")
        if name in self._quantized.integer_nodes:
            kernel, bias = self._integer_weights(name, node.input[0], weights, axis)
        else:
            codes = weights.codes.T if axis else weights.codes
            # onnxruntime folds these two when it loads the graph, but would dequantize at every call.
            whole = self._add("Cast", [self._constant(codes)], f"{name}/whole", to=TensorProto.FLOAT)
            steps = weights.steps.reshape(-1, *[1] * (codes.ndim - 1 - axis))
            kernel = self._add("Mul", [whole, self._constant(steps)], f"{name}/kernel")
            bias = self._constant(weights.bias)
        node.input[1:] = [kernel] if node.op_type == "MatMul" else [kernel, bias]
        if node.op_type == "Gemm":
            graph.replace_all(node.attribute, [helper.make_attribute("transB", 1)])

    def _integer_weights(self, name: str, source: str, weights: Weights, axis: int) -> tuple[str, str]:
        """The kernel and the bias. The output channels go along `axis`."""
        codes, input_step = weights.codes.swapaxes(0, axis), self._quantized.scales[source].step
        return (
            self._dequantized(f"{name}/kernel", codes, weights.steps, axis),
            self._dequantized(f"{name}/bias", *weights.integer_bias(input_step), 0),
        )

    def _dequantized(self, result: str, codes: np.ndarray, steps: np.ndarray, axis: int) -> str:
        inputs = [self._constant(array) for array in (codes, steps, np.zeros(len(steps), codes.dtype))]
        return self._add("DequantizeLinear", inputs, result, axis=axis)

    def _add(self, operator: str, inputs: list[str], result: str, **settings: Any) -> str:
        self._model.graph.node.append(helper.make_node(operator, inputs, [result], **settings))
        return result

    def _constant(self, value: np.ndarray) -> str:
        return graph.add_constant(self._model, f"aezone/{len(self._model.graph.initializer)}", value)
