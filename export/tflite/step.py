"""One ONNX node on its way into a TFLite graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from export.quantize import Layer, Scale
from export.tflite.builder import Builder, Shape, Value
from export.weights import Weights


class UnsupportedForm(Exception):
    """An operator that converts, but not with these settings. The message completes "Conv …"."""


@dataclass(frozen=True)
class Step:
    builder: Builder
    inputs: list[Any]  # a `Value`, an array for a constant, or None where one is left out
    settings: dict[str, Any]
    shapes: list[Shape]  # of the outputs, for one hit
    scale: Scale | None  # of the output, if the operator is to run in int8
    weights: Weights | Layer | None

    @property
    def value(self) -> Value:
        if not isinstance(self.inputs[0], Value):
            raise UnsupportedForm("whose first input is a constant")
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def constant(self, position: int, default: Any = None) -> Any:
        item = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(item, Value):
            raise UnsupportedForm(f"whose input {position + 1} depends on the hit")
        return default if item is None else item


Operator = Callable[[Step], Value | list[Value]]
