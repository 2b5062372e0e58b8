"""Rounding one layer's weights to int8."""

from dataclasses import dataclass

import numpy as np

# x86 without VNNI adds pairs of products in 16 bits, which saturates unless the weights keep to 7.
_INTEGER_LIMIT, _STORED_LIMIT = 64, 127
_BIAS_LIMIT = 1 << 24  # leaves an int32 sum room for the products


@dataclass(frozen=True, eq=False)
class Weights:
    codes: np.ndarray  # int8, an output channel a row
    steps: np.ndarray  # float32, for each output channel
    bias: np.ndarray  # float32

    def integer_bias(self, input_step: float) -> tuple[np.ndarray, np.ndarray]:
        """The bias as int32 codes, and their steps."""
        steps = self.steps * np.float32(input_step)
        return np.rint(self.bias / steps).astype(np.int32), steps


def round_weights(
    kernel: np.ndarray, bias: np.ndarray, input_means: np.ndarray, input_step: float | None
) -> Weights:
    """`input_step` is None for a layer that stores its weights in int8 but computes in float."""
    rows = kernel.reshape(len(kernel), -1)
    steps = np.abs(rows).max(axis=1) / (_STORED_LIMIT if input_step is None else _INTEGER_LIMIT)
    # A channel that training has switched off still needs a step that the runtimes can work with.
    steps = np.maximum(steps, steps.max() * 1e-6 or 1)
    if input_step is not None:
        steps = np.maximum(steps, np.abs(bias) / input_step / _BIAS_LIMIT)
    steps = steps.astype(np.float32)
    codes = np.rint(rows / steps[:, None])
    # Rectified inputs are positive on average, so rounding shifts each output. The bias takes that back.
    error = (codes * steps[:, None] - rows).reshape(*kernel.shape[:2], -1).sum(axis=2)
    by_group = input_means.reshape(-1, kernel.shape[1])
    shift = (error * np.repeat(by_group, len(kernel) // len(by_group), axis=0)).sum(axis=1)
    return Weights(codes.astype(np.int8).reshape(kernel.shape), steps, (bias - shift).astype(np.float32))
