"""Operators that move, join or select values."""

from dataclasses import replace

import numpy as np

from export.tflite.builder import Value
from export.tflite.step import Operator, Step, UnsupportedForm


def _reshape(step: Step) -> Value:
    return step.builder.reshaped(step.value, step.shape)


def _transpose(step: Step) -> Value:
    moves = list(step.settings.get("perm", reversed(range(len(step.shape)))))
    return replace(step.value, shape=step.shape, order=tuple(moves.index(axis) for axis in step.value.order))


def _concatenation(step: Step) -> Value:
    builder = step.builder
    first = next(item for item in step.inputs if isinstance(item, Value))
    parts = [builder.cast(builder.operand(item, first.order), step.scale) for item in step.inputs]
    return builder.joined(parts, step.settings["axis"])


def _slice(step: Step) -> Value:
    starts, ends = step.constant(1), step.constant(2)
    axes, strides = step.constant(3, range(len(starts))), step.constant(4, [1] * len(starts))
    cuts = {
        int(axis) % len(step.shape): slice(int(start), int(end), int(stride))
        for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True)
    }
    if min(strides) < 0 or 0 in step.shape:
        raise UnsupportedForm("that runs backwards or is empty")
    return step.builder.sliced(step.value, cuts)


def _split(step: Step) -> list[Value]:
    axis = step.settings.get("axis", 0) % len(step.shape)
    ends = np.cumsum([shape[axis] for shape in step.shapes]).tolist()
    return [
        step.builder.sliced(step.value, {axis: slice(end - shape[axis], end)})
        for shape, end in zip(step.shapes, ends, strict=True)
    ]


def _gather(step: Step) -> Value:
    builder, value = step.builder, step.value
    axis = step.settings.get("axis", 0) % len(value.shape)
    indices = step.constant(1).ravel() % value.shape[axis]
    like = replace(value, shape=(*value.shape[:axis], len(indices), *value.shape[axis + 1 :]))
    picked = builder.emit(
        "GATHER", [value, builder.file.integers(indices)], like, "Gather", axis=value.stored_axis(axis)
    )
    return builder.reshaped(picked, step.shape)


def _pad(step: Step) -> Value:
    mode, pads, rank = step.settings.get("mode", "constant"), step.constant(1), len(step.shape)
    if mode not in ("constant", "reflect") or (pads < 0).any():
        raise UnsupportedForm("that crops, wraps or repeats the edge")
    widths = [(0, 0)] * rank
    for axis, (before, after) in zip(
        step.constant(3, range(rank)), pads.reshape(2, -1).T.tolist(), strict=True
    ):
        widths[axis] = before, after
    fill = None if mode == "reflect" else np.asarray(step.constant(2, 0.0)).item()
    return step.builder.padded(step.value, widths, fill)


MOVEMENT: dict[str, Operator] = {
    **dict.fromkeys(("Cast", "Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "Concat": _concatenation,
    "Expand": lambda step: step.builder.binary("ADD", step.value, np.zeros(step.shape)),
    "Gather": _gather,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
