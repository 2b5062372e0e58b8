"""Elementwise operators, reductions and normalization."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from export.tflite.builder import Builder, Value, with_last
from export.tflite.step import Operator, Step, UnsupportedForm

_UNARY = {
    "Abs": "ABS",
    "Cos": "COS",
    "Exp": "EXP",
    "HardSwish": "HARD_SWISH",
    "Log": "LOG",
    "Neg": "NEG",
    "Sigmoid": "LOGISTIC",
    "Sign": "SIGN",
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Tanh": "TANH",
}
_BINARY = {
    "Add": "ADD",
    "Div": "DIV",
    "Max": "MAXIMUM",
    "Min": "MINIMUM",
    "Mul": "MUL",
    "Sub": "SUB",
    "Sum": "ADD",
}
_REDUCTIONS = {"ReduceMax": "REDUCE_MAX", "ReduceMean": "MEAN", "ReduceMin": "REDUCE_MIN", "ReduceSum": "SUM"}


def _unary(name: str, step: Step) -> Value:
    return step.builder.unary(name, step.value)


def _binary(name: str, step: Step) -> Value:
    return reduce(lambda first, second: step.builder.binary(name, first, second, step.scale), step.inputs)


def _relu(step: Step) -> Value:
    # An int8 input has a scale that starts at zero, which has rectified it.
    return step.value if step.scale else step.builder.unary("RELU", step.value)


def _power(step: Step) -> Value:
    if not isinstance(step.inputs[1], Value) and np.array_equal(step.inputs[1], 2):
        return step.builder.unary("SQUARE", step.value)
    return step.builder.binary("POW", *step.inputs)


def _clipped(builder: Builder, value: Value, low: float | None, high: float | None) -> Value:
    value = value if low is None else builder.binary("MAXIMUM", value, low)
    return value if high is None else builder.binary("MINIMUM", value, high)


def _prelu(step: Step) -> Value:
    builder = step.builder
    below = builder.binary("MUL", builder.binary("MINIMUM", step.value, 0), step.inputs[1])
    return builder.binary("ADD", builder.unary("RELU", step.value), below)


def _elu(alpha: float, gamma: float, step: Step) -> Value:
    builder, alpha, gamma = step.builder, step.settings.get("alpha", alpha), step.settings.get("gamma", gamma)
    if alpha == gamma == 1:
        return builder.unary("ELU", step.value)
    below = builder.binary("MUL", builder.unary("ELU", builder.binary("MINIMUM", step.value, 0)), alpha)
    return builder.binary("MUL", builder.binary("ADD", builder.unary("RELU", step.value), below), gamma)


def _hard_sigmoid(step: Step) -> Value:
    sloped = step.builder.binary("MUL", step.value, step.settings.get("alpha", 0.2))
    return _clipped(step.builder, step.builder.binary("ADD", sloped, step.settings.get("beta", 0.5)), 0, 1)


def _softplus(step: Step) -> Value:
    """max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    builder = step.builder
    decay = builder.unary("EXP", builder.unary("NEG", builder.unary("ABS", step.value)))
    return builder.binary(
        "ADD", builder.unary("RELU", step.value), builder.unary("LOG", builder.binary("ADD", decay, 1))
    )


def _erf(step: Step) -> Value:
    """TFLite has none. This form is within 0.0004 of it, far below int8's rounding."""
    builder = step.builder
    factor = builder.binary("ADD", builder.binary("MUL", builder.unary("SQUARE", step.value), 11 / 123), 1)
    stretched = builder.binary("MUL", step.value, 2 / math.sqrt(math.pi))
    return builder.unary("TANH", builder.binary("MUL", stretched, factor))


def _softmax(name: str, step: Step) -> Value:
    value = step.builder.ordered(step.value, with_last(len(step.shape), step.settings.get("axis", -1)))
    if name == "SOFTMAX":
        return step.builder.unary(name, value, "Softmax", beta=1.0)
    return step.builder.unary(name, value)


def _reduction(name: str, step: Step, value: Value | None = None) -> Value:
    value = value or step.value
    axes = list(step.settings.get("axes", step.constant(1, [])))
    if not axes and step.settings.get("noop_with_empty_axes"):
        return value
    result = step.builder.reduced(name, value, axes or range(len(value.shape)))
    return step.builder.reshaped(result, step.shape)


def _norm(step: Step) -> Value:
    return step.builder.unary("SQRT", _reduction("SUM", step, step.builder.unary("SQUARE", step.value)))


def _global_pool(name: str, step: Step) -> Value:
    return step.builder.reduced(name, step.value, range(2, len(step.shape)))


def _standardized(step: Step, axes: Sequence[int], gain: np.ndarray, offset: np.ndarray) -> Value:
    builder = step.builder
    centred = builder.binary("SUB", step.value, builder.reduced("MEAN", step.value, axes))
    variance = builder.reduced("MEAN", builder.unary("SQUARE", centred), axes)
    inverse = builder.unary("RSQRT", builder.binary("ADD", variance, step.settings.get("epsilon", 1e-5)))
    return builder.binary("ADD", builder.binary("MUL", centred, builder.binary("MUL", inverse, gain)), offset)


def _per_channel(step: Step, position: int) -> np.ndarray:
    return step.constant(position).reshape(-1, *[1] * (len(step.shape) - 2))


def _instance_norm(step: Step) -> Value:
    return _standardized(step, range(2, len(step.shape)), _per_channel(step, 1), _per_channel(step, 2))


def _layer_norm(step: Step) -> Value:
    rank = len(step.shape)
    axes = range(step.settings.get("axis", -1) % rank, rank)
    return _standardized(step, axes, step.constant(1), step.constant(2, 0.0))


def _batch_norm(step: Step) -> Value:
    if step.settings.get("training_mode"):
        raise UnsupportedForm("in training mode")
    gain, offset, mean, variance = (_per_channel(step, position) for position in range(1, 5))
    gain = gain / np.sqrt(variance + step.settings.get("epsilon", 1e-5))
    return step.builder.binary("ADD", step.builder.binary("MUL", step.value, gain), offset - mean * gain)


ARITHMETIC: dict[str, Operator] = {
    **{operator: partial(_unary, name) for operator, name in _UNARY.items()},
    **{operator: partial(_binary, name) for operator, name in _BINARY.items()},
    **{operator: partial(_reduction, name) for operator, name in _REDUCTIONS.items()},
    "BatchNormalization": _batch_norm,
    "Clip": lambda step: _clipped(step.builder, step.value, step.constant(1), step.constant(2)),
    "Elu": partial(_elu, 1, 1),
    "Erf": _erf,
    "Gelu": lambda step: step.builder.unary(
        "GELU", step.value, "Gelu", approximate=step.settings.get("approximate") == "tanh"
    ),
    "GlobalAveragePool": partial(_global_pool, "MEAN"),
    "GlobalMaxPool": partial(_global_pool, "REDUCE_MAX"),
    "HardSigmoid": _hard_sigmoid,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda step: step.builder.unary(
        "LEAKY_RELU", step.value, "LeakyRelu", alpha=step.settings.get("alpha", 0.01)
    ),
    "LogSoftmax": partial(_softmax, "LOG_SOFTMAX"),
    "Pow": _power,
    "PRelu": _prelu,
    "Reciprocal": lambda step: step.builder.binary("DIV", 1, step.value),
    "ReduceL2": _norm,
    "ReduceSumSquare": lambda step: _reduction("SUM", step, step.builder.unary("SQUARE", step.value)),
    "Relu": _relu,
    "Selu": partial(_elu, 1.6732632, 1.050701),
    "Softmax": partial(_softmax, "SOFTMAX"),
    "Softplus": _softplus,
}
