"""Convolutions, dense layers and pools."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from export.tflite.builder import Shape, Value, natural, with_last
from export.tflite.step import Operator, Step, UnsupportedForm
from export.weights import Weights

_SAME, _VALID = 0, 1
_LOWEST = float(np.finfo(np.float32).min)


def _convolution(step: Step) -> Value:
    kernel = _kernel(step)
    dilations = step.settings.get("dilations", [1] * (kernel.ndim - 2))
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel.shape[2:], dilations, strict=True)]
    value, fields = _windowed(step, reach, 0)
    fields["dilationHFactor"], fields["dilationWFactor"] = _two(dilations)
    kernel = np.moveaxis(kernel.reshape(*kernel.shape[:2], *_two(kernel.shape[2:])), 1, -1)
    like = Value(-1, step.shape, value.order, step.scale)
    groups = step.settings.get("group", 1)
    if groups > 1 and kernel.shape[-1] == 1:
        inputs = [value.index, *_parameters(step, value, kernel, axis=3)]
        fields["depthMultiplier"] = len(kernel) // groups
        return step.builder.emit("DEPTHWISE_CONV_2D", inputs, like, "DepthwiseConv2D", **fields)
    # One convolution for each group: tflite-runtime has only its slow reference kernel for groups in int8.
    width, depth, parts = len(kernel) // groups, kernel.shape[-1], []
    for group in range(groups):
        source = step.builder.sliced(value, {1: slice(group * depth, (group + 1) * depth)})
        inputs = [source.index, *_parameters(step, value, kernel, slice(group * width, (group + 1) * width))]
        part = replace(like, shape=(like.shape[0], width, *like.shape[2:]))
        parts.append(step.builder.emit("CONV_2D", inputs, part, "Conv2D", **fields))
    return step.builder.joined(parts, 1)


def _dense(step: Step) -> Value:
    """As a 1 × 1 convolution: tflite-runtime has no quick dense kernel for a scale per channel."""
    builder, kernel = step.builder, _kernel(step)
    *rows, width = step.value.shape
    value = builder.ordered(builder.reshaped(step.value, (math.prod(rows), width)), natural(2))
    like = Value(-1, (value.shape[0], len(kernel)), value.order, step.scale)
    inputs = [value.index, *_parameters(step, value, kernel[:, None, None])]
    result = builder.emit("CONV_2D", inputs, like, "Conv2D", padding=_VALID, strideH=1, strideW=1)
    return builder.reshaped(result, step.shape)


def _matrix_product(step: Step) -> Value:
    if step.weights is not None:
        return _dense(step)
    if min(len(item.shape) for item in step.inputs) < 2:
        raise UnsupportedForm("with a vector")
    order = natural(len(step.shape))
    inputs = [step.builder.operand(item, order) for item in step.inputs]
    return step.builder.emit("BATCH_MATMUL", inputs, Value(-1, step.shape, order), "BatchMatMul")


def _kernel(step: Step) -> np.ndarray:
    if step.weights is None:
        raise UnsupportedForm("whose weights are transposed or depend on the hit")
    return step.weights.codes if isinstance(step.weights, Weights) else step.weights.kernel


def _parameters(
    step: Step, value: Value, kernel: np.ndarray, rows: slice = slice(None), axis: int = 0
) -> list[int]:
    """The tensors of the kernel and the bias for some `rows`. The output channels go along `axis`."""
    file, weights = step.builder.file, step.weights
    assert weights is not None
    kernel = kernel[rows].swapaxes(0, axis)
    if not isinstance(weights, Weights):
        return [file.constant(kernel), file.constant(weights.bias[rows])]
    weights = Weights(kernel, weights.steps[rows], weights.bias[rows])
    codes = file.constant(kernel, weights.steps, axis)
    if value.scale:
        return [codes, file.constant(*weights.integer_bias(value.scale.step))]
    restored = file.tensor(kernel.shape, "float32")
    file.operator("DEQUANTIZE", [codes], restored)
    return [restored, file.constant(weights.bias)]


def _max_pool(step: Step) -> Value:
    if len(step.shapes) > 1:
        raise UnsupportedForm("that also gives indices")
    return _pool(step, "MAX_POOL_2D", _LOWEST)


def _average_pool(step: Step) -> Value:
    sums = _pool(step, "AVERAGE_POOL_2D", 0, may_clip_window=False)
    # That divides by the whole window. ONNX leaves out the padding, or at least what overhangs it.
    share = np.ones(())
    sizes, strides = step.settings["kernel_shape"], _strides(step)
    for axis, (before, after) in enumerate(_declared_padding(step, sizes)):
        starts, length = np.arange(step.shape[2 + axis]) * strides[axis] - before, step.value.shape[2 + axis]
        low, high = (-before, length + after) if step.settings.get("count_include_pad") else (0, length)
        counted = np.minimum(starts + sizes[axis], high) - np.maximum(starts, low)
        share = np.multiply.outer(share, counted / sizes[axis])
    return sums if (share == 1).all() else step.builder.binary("MUL", sums, 1 / share)


def _pool(step: Step, name: str, fill: float, may_clip_window: bool = True) -> Value:
    if max(step.settings.get("dilations", [1])) > 1:
        raise UnsupportedForm("with dilation")
    value, fields = _windowed(step, step.settings["kernel_shape"], fill, may_clip_window)
    fields["filterHeight"], fields["filterWidth"] = _two(step.settings["kernel_shape"])
    return step.builder.emit(name, [value], replace(value, shape=step.shape), "Pool2D", **fields)


def _windowed(
    step: Step, reach: list[int], fill: float, may_clip_window: bool = True
) -> tuple[Value, dict[str, Any]]:
    """The input with its channels last and any padding that TFLite cannot add itself; and the options."""
    if len(reach) > 2:
        raise UnsupportedForm("over three axes")
    value = step.builder.ordered(step.value, with_last(len(step.shape), 1))
    strides = _strides(step)
    fields = dict(zip(("strideH", "strideW"), _two(strides), strict=True))
    widths = []
    for axis, (before, _) in enumerate(_declared_padding(step, reach)):
        # Worked out from the output's size, which also covers ceil_mode.
        end = (step.shape[2 + axis] - 1) * strides[axis] + reach[axis]
        widths.append((before, max(0, end - before - value.shape[2 + axis])))
    same_size = all(
        -(-old // stride) == new
        for old, new, stride in zip(value.shape[2:], step.shape[2:], strides, strict=True)
    )
    if may_clip_window and np.any(widths) and same_size and widths == _same_padding(step, reach):
        return value, fields | {"padding": _SAME}
    return step.builder.padded(value, [(0, 0), (0, 0), *widths], fill), fields | {"padding": _VALID}


def _declared_padding(step: Step, reach: list[int]) -> list[tuple[int, int]]:
    mode = step.settings.get("auto_pad", "NOTSET")
    if mode.startswith("SAME"):
        return [(a, b) if mode == "SAME_UPPER" else (b, a) for a, b in _same_padding(step, reach)]
    pads = step.settings.get("pads", [0] * 2 * len(reach))
    return list(zip(pads[: len(reach)], pads[len(reach) :], strict=True))


def _same_padding(step: Step, reach: list[int]) -> list[tuple[int, int]]:
    totals = [
        max(0, (length - 1) // stride * stride + size - length)
        for length, stride, size in zip(step.value.shape[2:], _strides(step), reach, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _strides(step: Step) -> list[int]:
    return step.settings.get("strides", [1] * (len(step.shape) - 2))


def _two(per_axis: list[int] | Shape) -> Shape:
    """Height and width."""
    return (1, *per_axis)[-2:]


LAYERS: dict[str, Operator] = {
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "Gemm": _dense,
    "MatMul": _matrix_product,
    "MaxPool": _max_pool,
}
