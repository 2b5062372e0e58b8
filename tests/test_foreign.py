"""Models from elsewhere: `edge-export --int8 mine.onnx --spec model.toml --hits labelled.npz`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node, make_tensor_value_info

from edge.bundle import load_bundle
from edge.locator import Locator
from export.cli import main
from firmware_bridge.hit_file import save_hits
from tests.models import SAMPLES, filter_bank, make_graph, make_hits

FIXTURES = Path(__file__).parent / "fixtures"
SPEC = {
    "sample_rate_hz": 2e6,
    "samples": SAMPLES,
    "normalization": "peak",
    "axis_order": "channels-first",
    "classes": ["A", "B", "C"],
    "output": "logits",
}
BOTH = ["--format", "onnx", "--format", "tflite"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def network(shape=("hits", 2, SAMPLES), last=False, softmax=False, **weights):
    """The filter bank for two channels, behind an input of `shape`."""
    batch = shape[0] if isinstance(shape[0], int) else -1
    nodes = [
        make_node("Reshape", ["x", "shape"], ["stored"]),
        make_node("Transpose", ["stored"], ["signal"], perm=[0, 2, 1] if last else [0, 1, 2]),
        make_node("Conv", ["signal", "filters", "offsets"], ["bands"], strides=[3]),
        make_node("Relu", ["bands"], ["rectified"]),
        make_node("ReduceMean", ["rectified"], ["levels"], axes=[2], keepdims=0),
        make_node("Gemm", ["levels", "mix", "bias"], ["logits"], transB=1),
        make_node("Softmax" if softmax else "Identity", ["logits"], ["y"]),
    ]
    stored = [batch, SAMPLES, 2] if last else [batch, 2, SAMPLES]
    return make_graph(nodes, filter_bank(channels=2) | weights | {"shape": stored}, shape)


def export(model=None, *options, hits=None, **spec):
    if not isinstance(model, Path):
        onnx.save(model or network(), "mine.onnx")
        model = Path("mine.onnx")
    save_hits("labelled.npz", make_hits(60, channels=2) if hits is None else hits)
    lines = [f"{key} = {json.dumps(value)}" for key, value in (SPEC | spec).items() if value is not None]
    Path("model.toml").write_text("\n".join(lines))
    return main(["--int8", str(model), "--spec", "model.toml", "--hits", "labelled.npz", *options])


def expect_right_zones(hits=None):
    bundle, hits = load_bundle("model.aez"), hits or make_hits(21, channels=2, seed=5)
    for runtime in bundle.networks:
        assert [hit["zone"] for hit in Locator(bundle, runtime).locate(hits)] == hits.zone.tolist()


def refusal(status, capsys):
    assert status == 1
    assert not Path("model.aez").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("shape", "last"),
    [
        (("hits", 2, SAMPLES), False),
        ((1, 2, SAMPLES), False),
        ((8, 2, SAMPLES), False),
        ((None, 2, "time"), False),
        (("hits", 2 * SAMPLES), False),
        (("hits", 1, 2, SAMPLES), False),
        (("hits", 2, 1, SAMPLES), False),
        (("hits", SAMPLES, 2), True),
        ((1, SAMPLES, 2), True),
        (("hits", 2 * SAMPLES), True),
        (("hits", SAMPLES, 2, 1), True),
        (("hits", SAMPLES, 1, 2), True),
    ],
)
def test_each_form_of_input_deploys(shape, last, capsys):
    spec = {"axis_order": "channels-last", "output": "probabilities"} if last else {}
    assert export(network(shape, last, softmax=last), *BOTH, **spec) == 0
    assert "accuracy" in capsys.readouterr().out
    expect_right_zones()


@pytest.mark.parametrize("name", ["keras-conv1d", "keras-conv2d"])
def test_what_keras_exports_deploys(name):
    assert export(FIXTURES / f"{name}.onnx", *BOTH, axis_order="channels-last", output="probabilities") == 0
    expect_right_zones()


def test_weights_in_a_file_beside_the_model_are_read_and_missed(folder, capsys):
    path = folder / "elsewhere/mine.onnx"
    path.parent.mkdir()
    onnx.save(network(), path, save_as_external_data=True, location="mine.onnx.data", size_threshold=0)
    weights = path.with_suffix(".onnx.data").rename("aside")
    assert "keeps its weights in another file" in refusal(export(path), capsys)
    weights.rename(path.with_suffix(".onnx.data"))
    assert export(path) == 0
    expect_right_zones()


def test_the_window_follows_the_trigger_on_a_front_end_with_another_pretrigger():
    assert export() == 0
    hits = make_hits(9, channels=2)
    earlier = np.pad(hits.waveforms, ((0, 0), (0, 0), (1000, 0)))
    expect_right_zones(
        replace(hits, waveforms=earlier, acquisition=replace(hits.acquisition, pretrigger=1128))
    )


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            {"classes": ["B", "C", "A"]},
            'is 0.0% (0 of 60). With classes = ["A", "B", "C"] it would be 100.0%',
        ),
        ({"sample_rate_hz": 1e6, "pretrigger": 0}, "With sample_rate_hz = 2000000.0 it would be 100.0%"),
        ({"axis_order": "channels-last"}, "takes hits × 2 × 1024, but the spec gives hits × 1024 × 2"),
        ({"samples": 512}, "check samples"),
        ({"channels": [3]}, "uses channel 3"),
        ({"output": "probabilities"}, 'set output = "logits"'),
        ({"classes": ["A", "B", "c"]}, "['C'], which are not among the spec's classes"),
        ({"classes": ["A", "B", "C", "D"]}, "no hit of the zones ['D']"),
        ({"classes": ["A", "B", "B"]}, "names a zone twice"),
        ({"normalization": None}, "'normalization' is missing"),
        ({"normalisation": "peak"}, "did you mean 'normalization'"),
        ({"sample_rate_hz": 2}, "in Hz, not MHz"),
    ],
)
def test_a_wrong_spec_is_caught(mistake, message, capsys):
    assert message in refusal(export(hits=make_hits(60, channels=2, samples=3000), **mistake), capsys)


def test_a_wrong_normalization_is_caught(capsys):
    message = refusal(export(network(bias=np.array([1.0, 0, 0])), normalization="none"), capsys)
    assert 'With normalization = "peak" it would be 100.0%' in message


def test_a_wrong_axis_order_is_caught_where_the_shape_hides_it(capsys):
    message = refusal(export(network(("hits", 2 * SAMPLES), last=True)), capsys)
    assert 'With axis_order = "channels-last" it would be 100.0%' in message


def test_two_swapped_zones_among_many_are_caught_though_accuracy_is_fair(capsys):
    zones = tuple("1234567")
    model, hits = network(**filter_bank(zones, 2)), make_hits(70, zones, channels=2)
    assert 'With classes = ["1", "2", "3",' in refusal(
        export(model, hits=hits, classes=[1, 3, 2, 4, 5, 6, 7]), capsys
    )


def test_probabilities_are_not_taken_for_logits(capsys):
    assert 'set output = "probabilities"' in refusal(export(network(softmax=True)), capsys)


def test_a_weak_model_needs_the_users_word_and_then_shows_less_confidence(capsys):
    hits = make_hits(60, channels=2)
    hits.zone[:36] = np.repeat(list("ABC"), 12)
    assert "At least 67% is expected" in refusal(export(hits=hits), capsys)
    assert "60.0%" in refusal(export(None, "--min-accuracy", "61", hits=hits), capsys)
    assert export(None, "--min-accuracy", "55", hits=hits) == 0
    assert Locator(load_bundle("model.aez")).locate(hits)[0]["confidence"] == pytest.approx(0.6, abs=0.1)


def test_hits_without_labels_cannot_check_a_spec(capsys):
    assert "no hit has a 'zone' label" in refusal(
        export(hits=replace(make_hits(channels=2), zone=None)), capsys
    )


def test_a_file_that_is_no_onnx_is_named(folder, capsys):
    for content in (b"", b"PK\x03\x04 a checkpoint", network().SerializeToString()[:900]):
        (folder / "mine.pt").write_bytes(content)
        assert "mine.pt is not an ONNX model" in refusal(export(folder / "mine.pt"), capsys)


def test_networks_of_the_wrong_form_are_refused_with_the_cause(capsys):
    two_outputs, doubles, random = network(), network(), network()
    two_outputs.graph.output.append(make_tensor_value_info("levels", TensorProto.FLOAT, None))
    assert "1 inputs and 2 outputs" in refusal(export(two_outputs), capsys)
    doubles.graph.input[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    assert "export the network in float32" in refusal(export(doubles), capsys)
    random.graph.node[-1].op_type = "RandomNormalLike"
    assert "evaluation mode" in refusal(export(random), capsys)
    wider = network(**filter_bank(tuple("ABCD"), 2))
    assert "gives 4 scores, but classes names 3" in refusal(export(wider), capsys)
