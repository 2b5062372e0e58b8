"""Reading, tracing and tidying ONNX graphs."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, helper, numpy_helper

from edge.runtimes import onnx_session
from firmware_bridge.errors import UserError

Tensors = dict[str, np.ndarray]

_OLDEST_OPSET = 13  # the first with a weight scale per channel


def attributes(node: NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def constants(model: ModelProto) -> Tensors:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def add_constant(model: ModelProto, name: str, value: np.ndarray) -> str:
    model.graph.initializer.append(numpy_helper.from_array(value, name))
    return name


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated protobuf field, which cannot be assigned to."""
    items = list(items)
    del field[:]
    field.extend(items)


def reads(node: NodeProto) -> list[str]:
    """The tensors that a node reads, with those that its branches and loop bodies do."""
    inner = [name for attribute in node.attribute for child in attribute.g.node for name in reads(child)]
    return [name for name in node.input if name] + inner


def signal_tensors(model: ModelProto) -> set[str]:
    """The tensors that depend on a hit's samples. The rest are constants, or arithmetic on shapes."""
    signals = {model.graph.input[0].name}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and signals.intersection(reads(node)):
            signals.update(filter(None, node.output))
    return signals


def prune(model: ModelProto) -> None:
    """Drop the nodes and constants that the output does not need."""
    needed, kept = {output.name for output in model.graph.output}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(reads(node))
            kept.append(node)
    replace_all(model.graph.node, reversed(kept))
    replace_all(model.graph.initializer, (item for item in model.graph.initializer if item.name in needed))


def fixed_batch(model: ModelProto) -> int:
    """The number of hits that the graph takes at once, or 0 for any."""
    return max(0, model.graph.input[0].type.tensor_type.shape.dim[0].dim_value)


def trace(model: ModelProto, batches: Iterable[np.ndarray], names: Iterable[str]) -> Iterator[Tensors]:
    """The values of the named tensors for each batch."""
    probe, source = copy_of(model), model.graph.input[0].name
    names = [name for name in names if name != source]
    outputs = {output.name for output in model.graph.output}
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    try:
        session = onnx_session(probe.SerializeToString())
        for batch in batches:
            values = session.run(names, {source: batch}) if names else []
            yield {source: batch, **dict(zip(names, values, strict=True))}
    except Exception as error:  # onnxruntime's errors have no common base
        raise UserError(f"onnxruntime cannot run the network: {error}") from None


def trace_all(model: ModelProto, inputs: np.ndarray) -> Tensors:
    names = [name for node in model.graph.node for name in node.output if name]
    return constants(model) | next(trace(model, [inputs], names))


def simplified(model: ModelProto) -> ModelProto:
    """The same function with constants folded, batch norm fused, and dropout and identities gone."""
    options = onnxruntime.SessionOptions()
    # Higher levels write operators that are particular to this CPU.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / "simple.onnx")
        try:
            if 0 < _opset(model) < _OLDEST_OPSET:
                model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
            onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise UserError(f"onnxruntime cannot load the network: {error}") from None
        simple = onnx.load(options.optimized_model_filepath)
    prune(simple)
    domains = {"", *(node.domain for node in simple.graph.node)}
    replace_all(simple.opset_import, (opset for opset in simple.opset_import if opset.domain in domains))
    del simple.graph.value_info[:], simple.metadata_props[:]
    for node in simple.graph.node:
        # PyTorch records source code and file paths here, which have no place in a bundle.
        node.ClearField("doc_string")
        node.ClearField("metadata_props")
    return simple


def _opset(model: ModelProto) -> int:
    return next((opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), 0)
