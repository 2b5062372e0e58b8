"""Running a network on onnxruntime or on TFLite. Each library is imported only when it is used."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from firmware_bridge.errors import UserError

Network = Callable[[np.ndarray], np.ndarray]  # prepared hits in, a row of scores for each out

_PACKAGES = {"onnx": ("onnxruntime",), "tflite": ("ai_edge_litert", "tflite_runtime")}
RUNTIMES = tuple(_PACKAGES)
LARGEST_TENSOR_KEY = "aezone.largest_tensor"  # in an ONNX file's metadata: its number of values for one hit
_VALUES_AT_ONCE, _USUAL_LARGEST = 160_000, 10_000
INSTALL_HINTS = {
    "onnx": "install onnxruntime, which needs a 64-bit system",
    "tflite": "install ai-edge-litert, or tflite-runtime on a 32-bit system",
}


def installed_package(runtime: str) -> str | None:
    """The module that would run this format here."""
    return next((package for package in _PACKAGES[runtime] if find_spec(package)), None)


def open_network(runtime: str, content: bytes) -> Network:
    package = installed_package(runtime)
    if package is None:
        raise UserError(f"the {runtime} runtime is not installed; {INSTALL_HINTS[runtime]}")
    if package == "tflite_runtime" and not np.__version__.startswith("1."):
        raise UserError(
            f"tflite-runtime does not work with NumPy {np.__version__}; install ai-edge-litert, or 'numpy<2'"
        )
    try:
        return _open_onnx(content) if runtime == "onnx" else _open_tflite(package, content)
    except Exception as error:  # each library has error classes of its own, with no common base
        raise UserError(f"{package} cannot load the network: {error}") from None


def onnx_session(content: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # For networks this small, more threads cost more than they save, and they spin while idle.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every batch size that it meets
    options.enable_cpu_mem_arena = False  # so that it can use what preprocessing has just freed
    options.log_severity_level = 4  # errors arrive as exceptions
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _open_onnx(content: bytes) -> Network:
    session = onnx_session(content)
    source = session.get_inputs()[0]
    name, outputs = source.name, [session.get_outputs()[0].name]
    if source.shape[0] == 1:  # a network from elsewhere that works on one hit only
        return lambda inputs: np.array([session.run(outputs, {name: row[None]})[0].ravel() for row in inputs])
    # A network's inner results can be many times its input, so they decide how many hits go in at once.
    largest = session.get_modelmeta().custom_metadata_map.get(LARGEST_TENSOR_KEY, _USUAL_LARGEST)
    most = max(1, _VALUES_AT_ONCE // int(largest))

    def run(inputs: np.ndarray) -> np.ndarray:
        if len(inputs) <= most:
            return session.run(outputs, {name: inputs})[0]
        return np.concatenate([run(part) for part in np.array_split(inputs, math.ceil(len(inputs) / most))])

    return run


def _open_tflite(package: str, content: bytes) -> Network:
    interpreter = import_module(f"{package}.interpreter").Interpreter(model_content=content, num_threads=1)
    with _quiet_stderr():
        interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    # These give views, which must be gone again before each call of the interpreter.
    input_view, output_view = interpreter.tensor(source["index"]), interpreter.tensor(result["index"])

    def run(inputs: np.ndarray) -> np.ndarray:
        # The graph takes one hit: a change of batch size would have TFLite plan it afresh.
        scores = np.empty((len(inputs), result["shape"][-1]), np.float32)
        for row, values in enumerate(inputs.reshape(len(inputs), *source["shape"])):
            input_view()[...] = values
            interpreter.invoke()
            scores[row] = output_view()
        return scores

    return run


@contextmanager
def _quiet_stderr() -> Iterator[None]:
    """TFLite announces its kernels from C++, and has no switch for that. Its errors arrive as exceptions."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
