"""The tensors and operators of a TFLite file, through the schema that ai-edge-litert ships."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
}
_SCHEMA_VERSION = 3
_LAST_SHORT_CODE = 127  # operators past it have their number in a second field


class TfliteFile:
    def __init__(self) -> None:
        self._tensors: list[Any] = []
        self._buffers: list[Any] = [schema.BufferT()]  # by convention the first is empty
        self._operators: list[Any] = []
        self._codes: list[int] = []

    def tensor(
        self, shape: Sequence[int], dtype: str, steps: Any = None, zero: int = 0, axis: int = 0
    ) -> int:
        """Add a tensor and return its index. Integers with `steps` stand for `step * (code - zero)`."""
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = str(len(self._tensors)), list(shape), _TYPES[dtype]
        if steps is not None:
            scale = tensor.quantization = schema.QuantizationParametersT()
            scale.scale = np.atleast_1d(steps).astype(np.float32)
            scale.zeroPoint, scale.quantizedDimension = [zero] * len(scale.scale), axis
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def constant(self, value: np.ndarray, steps: np.ndarray | None = None, axis: int = 0) -> int:
        index = self.tensor(value.shape, value.dtype.name, steps, axis=axis)
        self._tensors[index].buffer = len(self._buffers)
        self._buffers.append(_AlignedBuffer(value.tobytes()))
        return index

    def integers(self, values: Any) -> int:
        return self.constant(np.array(values, np.int32))

    def operator(
        self, name: str, inputs: Sequence[int], result: int, options: str = "", **fields: Any
    ) -> None:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self._codes:
            self._codes.append(code)
        operator = schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = (
            self._codes.index(code),
            list(inputs),
            [result],
        )
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self._operators.append(operator)

    def finish(self, source: int, result: int) -> bytes:
        subgraph = schema.SubGraphT(self._tensors, [source], [result], self._operators)
        codes = [
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, _LAST_SHORT_CODE), builtinCode=code)
            for code in self._codes
        ]
        model = schema.ModelT(_SCHEMA_VERSION, codes, [subgraph], "aezone", self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


class _AlignedBuffer:
    """The schema asks for data on 16-byte boundaries, as ARM's loads need; its Python class ignores that."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def Pack(self, builder: Any) -> int:
        builder.Prep(16, len(self._content))
        data = builder.CreateByteVector(self._content)
        schema.BufferStart(builder)
        schema.BufferAddData(builder, data)
        return schema.BufferEnd(builder)
