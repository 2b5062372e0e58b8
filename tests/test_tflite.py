"""Each operator is converted on its own and compared with onnxruntime, in float, where a slip cannot hide."""

import numpy as np
import pytest
from onnx.helper import make_node

from edge.runtimes import open_network
from export.quantize import Quantized
from export.tflite.convert import OPERATORS, to_tflite
from firmware_bridge.errors import UserError
from tests.models import make_graph

RNG = np.random.default_rng(0)
SIGNAL, IMAGE = (1, 4, 21), (1, 4, 6, 7)


def noise(*shape):
    return RNG.normal(size=shape)


def case(operator, *inputs, shape=SIGNAL, opset=17, outputs=1, **settings):
    """Inputs after the first: an array is a constant, and "x" is the signal again."""
    return pytest.param(operator, inputs, shape, opset, outputs, settings, id=operator)


PLAIN = "Abs Cos Elu Erf Exp GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity Dropout Flatten"
PLAIN += (
    " LeakyRelu Log LogSoftmax Neg Reciprocal Relu Selu Sigmoid Sign Sin Softmax Softplus Sqrt Tanh Transpose"
)
REDUCTIONS = ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSumSquare")
CASES = [
    *(case(operator) for operator in PLAIN.split()),
    *(case(operator, noise(4, 1)) for operator in ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu")),
    *(case(operator, axes=[axis], keepdims=axis % 2) for operator in REDUCTIONS for axis in (1, 2)),
    case("ReduceSum", [-1, 1], shape=IMAGE, keepdims=0),
    case("ReduceMean", [2], opset=18),
    case("Sum", "x", noise(21)),
    case("Mul", "x"),
    case("Pow", 2.0),
    case("Pow", 0.5),
    case("Elu", alpha=0.3),
    case("Gelu", opset=20),
    case("Gelu", opset=20, approximate="tanh"),
    case("Clip", -0.5, 0.25),
    case("Clip", "", 0.25),
    case("Cast", to=1),
    case("Softmax", axis=1),
    case("BatchNormalization", noise(4), noise(4), noise(4), noise(4) ** 2),
    case("InstanceNormalization", noise(4), noise(4), shape=IMAGE),
    case("LayerNormalization", noise(21)),
    case("LayerNormalization", noise(4, 21), noise(4, 21), axis=1),
    case("Conv", noise(6, 4, 3), noise(6), strides=[2], pads=[1, 1]),
    case("Conv", noise(8, 1, 3), noise(8), group=4, dilations=[3], pads=[6, 0]),
    case("Conv", noise(6, 2, 4), group=2, auto_pad="SAME_LOWER"),
    case("Conv", noise(5, 4, 2, 3), shape=IMAGE, strides=[1, 2], auto_pad="SAME_UPPER"),
    case("Conv", noise(5, 4, 3, 2), shape=IMAGE, strides=[2, 1], dilations=[1, 2], pads=[2, 0, 1, 1]),
    case("Gemm", noise(9, 5), noise(1, 5), shape=(1, 9), alpha=2.0, beta=0.5),
    case("Gemm", noise(5, 9), shape=(1, 9), transB=1),
    case("MatMul", noise(21, 5)),
    case("MatMul", "x", shape=(1, 3, 5, 5)),
    case("MaxPool", shape=IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1]),
    case("AveragePool", shape=IMAGE, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 1, 0]),
    case("Concat", "x", noise(1, 2, 21), axis=1),
    case("Concat", "x", axis=-1),
    case("Slice", [1, -9], [3, 1 << 62], [1, -1], [1, 2]),
    case("Split", [5, 16], outputs=2, axis=2),
    case("Gather", np.array(-1), axis=2),
    case("Gather", [[3, 0], [1, 1]], axis=1),
    case("Pad", [0, 1, 2, 0, 0, 3]),
    case("Pad", [0, 0, 2, 0, 0, 3], 1.5),
    case("Pad", [0, 0, 2, 0, 0, 3], mode="reflect"),
    case("Reshape", [1, 2, 2, 3, 7]),
    case("Transpose", shape=IMAGE, perm=[0, 3, 1, 2]),
    case("Squeeze", [2], shape=(1, 4, 1, 7)),
    case("Unsqueeze", [1]),
    case("Expand", [1, 4, 3, 7], shape=(1, 4, 1, 7)),
]


def run_both(operator, inputs, shape, opset, outputs, settings, turned=False):
    """With `turned` the operator finds its input stored channels last, as after a convolution."""
    weights = {f"w{n}": item for n, item in enumerate(inputs) if not isinstance(item, str)}
    names = [f"w{n}" if f"w{n}" in weights else item and "signal" for n, item in enumerate(inputs)]
    axes = [0, len(shape) - 1, *range(1, len(shape) - 1)] if turned else list(range(len(shape)))
    results = [f"result{n}" for n in range(outputs)]
    nodes = [
        make_node("Transpose", ["x"], ["signal"], perm=axes),
        make_node(operator, ["signal", *names], results, **settings),
        make_node("Flatten", results[-1:], ["y"], axis=0),
    ]
    x = np.random.default_rng(1).normal(size=shape).astype(np.float32).transpose(np.argsort(axes)).copy()
    if operator in ("Log", "Sqrt", "Pow"):
        x = np.abs(x)
    model = make_graph(nodes, weights, x.shape, opset=opset)
    expected = open_network("onnx", model.SerializeToString())(x)
    return open_network("tflite", to_tflite(Quantized(model, {}, set(), set(), {}), x))(x), expected


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(("operator", "inputs", "shape", "opset", "outputs", "settings"), CASES)
def test_an_operator_gives_what_onnxruntime_gives(operator, inputs, shape, opset, outputs, settings, turned):
    found, expected = run_both(operator, inputs, shape, opset, outputs, settings, turned)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=4e-4 if operator == "Erf" else 2e-5)


def test_every_operator_has_a_case():
    assert {each.id for each in CASES} == set(OPERATORS)


@pytest.mark.parametrize("operator", ["Conv", "MaxPool", "AveragePool"])
def test_windows_of_random_size_stride_and_padding_land_where_they_do_in_onnx(operator):
    rng = np.random.default_rng(2)
    for _ in range(60):
        size = int(rng.integers(1, 7))
        settings = {
            "kernel_shape": [size],
            "strides": [int(rng.integers(1, size + 1))],
            "pads": rng.integers(0, size // 2 + 1, 2).tolist(),
        }
        if operator != "Conv":
            settings["ceil_mode"] = int(rng.integers(2))
        if operator == "AveragePool":
            settings["count_include_pad"] = int(rng.integers(2))
        inputs = [noise(3, 2, size)] if operator == "Conv" else []
        found, expected = run_both(operator, inputs, (1, 2, int(rng.integers(7, 20))), 19, 1, settings)
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=str(settings))


@pytest.mark.parametrize(
    ("operator", "inputs", "settings", "named"),
    [
        ("Atan", [], {}, "operator Atan;"),
        ("MaxPool", [], {"kernel_shape": [2], "dilations": [2]}, "operator MaxPool with dilation"),
        ("Pad", [[0, 0, 1, 0, 0, 1]], {"mode": "edge"}, "operator Pad that"),
        ("Slice", [[9], [2], [2], [-1]], {}, "operator Slice that runs backwards"),
    ],
)
def test_what_cannot_be_converted_is_named(operator, inputs, settings, named):
    with pytest.raises(UserError, match=named):
        run_both(operator, inputs, SIGNAL, 17, 1, settings)
