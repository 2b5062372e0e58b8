"""Giving a network the form that the node calls: any number of prepared hits in, rows of scores out."""

import math
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper

from edge.bundle import MAX_UNPACKED_BYTES
from edge.schema import require
from export import graph
from firmware_bridge.errors import UserError

_INPUT, _OUTPUT = "aezone/hits", "aezone/scores"
_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul"}


def read_onnx(path: Path) -> ModelProto:
    """A user's ONNX file, with the weights that it keeps in files beside it."""
    limit = f"over {MAX_UNPACKED_BYTES >> 20} MiB, far too large for a node"
    require(path.stat().st_size <= MAX_UNPACKED_BYTES, f"{path} is {limit}")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = ModelProto()
    require(
        model.graph.node and model.opset_import,
        f"{path} is not an ONNX model, or is damaged; export the network to ONNX from its framework",
    )
    weights = sum(math.prod(tensor.dims) for tensor in model.graph.initializer)
    require(4 * weights <= MAX_UNPACKED_BYTES, f"the weights of {path} are {limit}")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise UserError(
            f"{path} keeps its weights in another file, which cannot be read; put it alongside ({error})"
        ) from None
    return model


def adapted(model: ModelProto, inputs: np.ndarray) -> ModelProto:
    """The network for `inputs`, a few prepared hits that differ. It takes one hit at a time if it must."""
    if [source.name for source in model.graph.input] == [_INPUT]:
        return model  # adapted already
    model = _with_plain_ends(model, inputs.shape[1:])
    batch = graph.fixed_batch(model) or 1
    inputs = np.resize(inputs, (3 * batch, *inputs.shape[1:]))
    expected = _scores(model, np.split(inputs, 3))
    first, second = np.split(_scores(model, [inputs[:batch]] * 2), 2)
    require(
        np.array_equal(first, second, equal_nan=True),
        "the network gives other scores each time; export it in evaluation mode, without dropout",
    )
    for candidate in (_with_free_reshapes(model, inputs[:batch]), model):
        candidate = _with_batch(candidate, "hits")
        if _gives(candidate, inputs, expected) and _gives(candidate, inputs[:1], expected[:1]):
            return graph.simplified(candidate)
    require(
        batch == 1,
        f"the network works only on {batch} hits at once; export it with a batch size of 1, or a dynamic one",
    )
    return graph.simplified(_with_batch(model, 1))


def _with_plain_ends(model: ModelProto, hit_shape: tuple[int, ...]) -> ModelProto:
    model = graph.copy_of(model)
    weights = {tensor.name for tensor in model.graph.initializer}
    sources = [value for value in model.graph.input if value.name not in weights]
    require(
        len(sources) == 1 and len(model.graph.output) == 1,
        f"the network has {len(sources)} inputs and {len(model.graph.output)} outputs; "
        "it must have one of each: the waveforms and the scores",
    )
    require(
        not any(node.op_type in _QUANTIZED for node in model.graph.node),
        "the network is already quantized; give its float version",
    )
    source, result = sources[0], model.graph.output[0]
    for end in (source, result):
        kind = TensorProto.DataType.Name(end.type.tensor_type.elem_type).lower()
        require(kind == "float", f"the network's '{end.name}' holds {kind}; export the network in float32")
    sizes = [max(0, dim.dim_value) for dim in source.type.tensor_type.shape.dim] or [0, 0, 0]
    shape = graph.add_constant(model, "aezone/shape", np.array([-1, *_input_shape(sizes[1:], hit_shape)]))
    first = helper.make_node("Reshape", [_INPUT, shape], [source.name])
    last = helper.make_node("Flatten", [result.name], [_OUTPUT])
    graph.replace_all(model.graph.node, [first, *model.graph.node, last])
    dims = [sizes[0] or "hits", *hit_shape]
    graph.replace_all(model.graph.input, [helper.make_tensor_value_info(_INPUT, TensorProto.FLOAT, dims)])
    graph.replace_all(model.graph.output, [helper.make_tensor_value_info(_OUTPUT, TensorProto.FLOAT, None)])
    del model.graph.value_info[:]
    model.ir_version = max(model.ir_version, 4)  # before 4, every constant had to be an input too
    return graph.simplified(model)


def _input_shape(sizes: list[int], hit_shape: tuple[int, ...]) -> list[int]:
    """One hit's shape as the network takes it. `sizes` has 0 where the network leaves a size open."""
    options = [list(hit_shape), [math.prod(hit_shape)]]
    options += [[*hit_shape[:axis], 1, *hit_shape[axis:]] for axis in (0, 1, 2)]
    for option in options:
        if len(option) == len(sizes) and all(size in (0, option[axis]) for axis, size in enumerate(sizes)):
            return option
    raise UserError(
        f"the network takes hits × {' × '.join(str(size or 'any') for size in sizes) or 'nothing'}, but the "
        f"spec gives hits × {hit_shape[0]} × {hit_shape[1]}; check samples, channels and axis_order"
    )


def _with_free_reshapes(model: ModelProto, inputs: np.ndarray) -> ModelProto:
    """Exporters write the example's batch size into each Reshape, or compute it anew at every call."""
    model, signals = graph.copy_of(model), graph.signal_tensors(model)
    reshapes = [node for node in model.graph.node if node.op_type == "Reshape" and node.output[0] in signals]
    values = next(graph.trace(model, [inputs], [node.output[0] for node in reshapes]))
    for node in reshapes:
        shape = values[node.output[0]].shape
        node.input[1] = graph.add_constant(model, f"{node.output[0]}/free", np.array([-1, *shape[1:]]))
    graph.prune(model)
    return model


def _with_batch(model: ModelProto, batch: int | str) -> ModelProto:
    model = graph.copy_of(model)
    dims = [batch, *(dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:])]
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info(_INPUT, TensorProto.FLOAT, dims))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(_OUTPUT, TensorProto.FLOAT, [batch, None]))
    return model


def _scores(model: ModelProto, batches: list[np.ndarray]) -> np.ndarray:
    scores = [values[_OUTPUT] for values in graph.trace(model, batches, [_OUTPUT])]
    # A network that squeezes its output drops the batch axis of a single hit.
    return np.concatenate([part.reshape(len(batch), -1) for part, batch in zip(scores, batches, strict=True)])


def _gives(model: ModelProto, inputs: np.ndarray, expected: np.ndarray) -> bool:
    try:
        scores = next(graph.trace(model, [inputs], [_OUTPUT]))[_OUTPUT]
    except UserError:
        return False
    tolerance = 1e-4 * np.abs(np.nan_to_num(expected)).max()
    return scores.shape == expected.shape and np.allclose(scores, expected, 0, tolerance, equal_nan=True)
