"""ONNX tensors inside a TFLite graph, whose convolutions want the channels last.

A value remembers the order in which its axes are stored, so data moves only where an operator needs it to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from export.quantize import Scale
from export.tflite.flatbuffer import TfliteFile

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Value:
    index: int  # of the TFLite tensor
    shape: Shape  # as ONNX sees it
    order: Shape  # the ONNX axes, as they are stored
    scale: Scale | None = None  # None: float

    @property
    def stored_shape(self) -> Shape:
        """Filled up to four axes, so that hits × channels × samples is an image one row high."""
        return tuple(self.stored(self.shape, 1))

    def stored(self, per_axis: Sequence[Any], filler: Any) -> list[Any]:
        """Something given for each ONNX axis, for each stored one."""
        return [filler] * (4 - len(self.order)) + [per_axis[axis] for axis in self.order]

    def stored_axis(self, axis: int) -> int:
        return self.stored(range(len(self.shape)), None).index(axis % len(self.shape))


Operand = Value | np.ndarray | float


def natural(rank: int) -> Shape:
    return tuple(range(rank))


def with_last(rank: int, axis: int) -> Shape:
    """The order that stores `axis` last."""
    return (*(other for other in range(rank) if other != axis % rank), axis % rank)


class Builder:
    def __init__(self) -> None:
        self.file = TfliteFile()
        self._casts: dict[tuple[int, Scale | None], int] = {}

    def declare(self, like: Value) -> Value:
        """A new tensor with the shape, order and scale of `like`."""
        if like.scale is None:
            return replace(like, index=self.file.tensor(like.stored_shape, "float32"))
        return replace(
            like, index=self.file.tensor(like.stored_shape, "int8", like.scale.step, like.scale.zero - 128)
        )

    def emit(
        self, name: str, inputs: Sequence[Value | int], like: Value, options: str = "", **fields: Any
    ) -> Value:
        result = self.declare(like)
        indices = [item.index if isinstance(item, Value) else item for item in inputs]
        self.file.operator(name, indices, result.index, options, **fields)
        return result

    def unary(self, name: str, value: Value, options: str = "", **fields: Any) -> Value:
        return self.emit(name, [value], value, options, **fields)

    def binary(self, name: str, first: Operand, second: Operand, scale: Scale | None = None) -> Value:
        """An elementwise operator, with NumPy's broadcasting."""
        shape = np.broadcast_shapes(*(getattr(item, "shape", ()) for item in (first, second)))
        values = [item for item in (first, second) if isinstance(item, Value)]
        largest = self.with_rank(max(values, key=lambda value: np.prod(value.shape)), len(shape))
        like = Value(-1, shape, largest.order, scale)
        options = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}.get(name, "")
        return self.emit(name, [self.operand(item, like.order) for item in (first, second)], like, options)

    def operand(self, item: Operand, order: Shape) -> Value:
        """A value or a constant, with as many axes as `order` and stored in it."""
        if isinstance(item, Value):
            return self.ordered(self.with_rank(item, len(order)), order)
        array = np.array(item, np.float32, ndmin=len(order))
        like = Value(-1, array.shape, order)
        return replace(like, index=self.file.constant(array.transpose(order).reshape(like.stored_shape)))

    def cast(self, value: Value, scale: Scale | None) -> Value:
        if value.scale == scale:
            return value
        key, like = (value.index, scale), replace(value, scale=scale)
        if key not in self._casts:
            self._casts[key] = self.emit("QUANTIZE" if scale else "DEQUANTIZE", [value], like).index
        return replace(like, index=self._casts[key])

    def ordered(self, value: Value, order: Shape) -> Value:
        like = replace(value, order=order)
        if _long_axes(value.shape, value.order) == _long_axes(value.shape, order):
            return self.reinterpreted(value, like)
        filled = max(0, 4 - len(order))
        moves = [*range(filled), *(value.stored_axis(axis) for axis in order)]
        return self.emit("TRANSPOSE", [value, self.file.integers(moves)], like)

    def reshaped(self, value: Value, shape: Shape) -> Value:
        old, new = _long_axes(value.shape, natural(len(value.shape))), _long_axes(shape, natural(len(shape)))
        order = natural(len(shape))
        if [value.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            # Only axes of length 1 come or go, so the rest can stay where they are.
            kept = [new[old.index(axis)] for axis in _long_axes(value.shape, value.order)]
            order = (*(axis for axis in order if axis not in new), *kept)
        else:
            value = self.ordered(value, natural(len(value.shape)))
        return self.reinterpreted(value, replace(value, shape=shape, order=order))

    def with_rank(self, value: Value, rank: int) -> Value:
        extra = rank - len(value.shape)
        order = (*range(extra), *(axis + extra for axis in value.order))
        return self.reinterpreted(value, replace(value, shape=(1,) * extra + value.shape, order=order))

    def reinterpreted(self, value: Value, like: Value) -> Value:
        """The same stored numbers, under the shape and order of `like`."""
        if like.stored_shape == value.stored_shape:
            return replace(like, index=value.index)
        return self.emit("RESHAPE", [value, self.file.integers(like.stored_shape)], like)

    def padded(self, value: Value, widths: Sequence[tuple[int, int]], fill: float | None = 0.0) -> Value:
        """`widths` has the padding before and after each ONNX axis. No `fill` mirrors the edges."""
        if not np.any(widths):
            return value
        like = replace(
            value, shape=tuple(size + sum(pair) for size, pair in zip(value.shape, widths, strict=True))
        )
        inputs: list[Value | int] = [value, self.file.integers(value.stored(widths, (0, 0)))]
        if fill is None:
            return self.emit("MIRROR_PAD", inputs, like, "MirrorPad")
        if fill == 0:
            return self.emit("PAD", inputs, like)
        filler = self.emit(
            "PADV2",
            [self.cast(value, None), inputs[1], self.file.constant(np.array([fill], np.float32))],
            replace(like, scale=None),
        )
        return self.cast(filler, value.scale)

    def sliced(self, value: Value, cuts: dict[int, slice]) -> Value:
        spans = [range(size)[cuts.get(axis, slice(None))] for axis, size in enumerate(value.shape)]
        like = replace(value, shape=tuple(map(len, spans)))
        if like == value:
            return value
        stored = value.stored(spans, range(1))
        bounds = [[getattr(span, part) for span in stored] for part in ("start", "stop", "step")]
        return self.emit("STRIDED_SLICE", [value, *map(self.file.integers, bounds)], like, "StridedSlice")

    def joined(self, parts: Sequence[Value], axis: int) -> Value:
        """`parts` share their order and scale."""
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        like = replace(parts[0], shape=tuple(shape))
        return self.emit("CONCATENATION", parts, like, "Concatenation", axis=like.stored_axis(axis))

    def reduced(self, name: str, value: Value, axes: Sequence[int]) -> Value:
        """A reduction that keeps its axes, with length 1."""
        axes = [axis % len(value.shape) for axis in axes]
        like = replace(
            value, shape=tuple(1 if axis in axes else size for axis, size in enumerate(value.shape))
        )
        stored = self.file.integers(sorted(value.stored_axis(axis) for axis in axes))
        return self.emit(name, [value, stored], like, "Reducer", keepDims=True)


def _long_axes(shape: Shape, order: Shape) -> list[int]:
    return [axis for axis in order if shape[axis] != 1]
