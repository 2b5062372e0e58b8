"""Whole networks, trained in PyTorch and written by its exporter, on their way to int8."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from edge.locator import known_answer_error, score
from edge.preprocess import prepare
from edge.runtimes import open_network
from export import onnx_writer
from export.adapt import adapted
from export.exporter import export_model
from export.model_folder import FloatModel
from firmware_bridge.errors import UserError
from tests import torch_networks
from tests.models import make_card, make_hits

NAMES = ["cnn", "fcnn", "encoder", "resnet", "inception", "mlp", "tcn", "scnn", "grouped", "transformer"]
CARD, HITS, UNSEEN = make_card(), make_hits(60, seed=1), make_hits(90, seed=2)


def trained(name, path, steps=60, **options):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    inputs = prepare(HITS[:12], CARD.preprocessing)
    network = torch_networks.train(getattr(torch_networks, name)(), inputs, np.arange(12) % 3, steps)
    torch_networks.export(network, path, **options)
    with torch.no_grad():
        scores = network(torch.from_numpy(prepare(UNSEEN, CARD.preprocessing))).numpy()
    return FloatModel(path.read_bytes(), CARD, HITS), scores


@pytest.mark.parametrize("name", NAMES)
def test_int8_on_both_runtimes_follows_pytorch_on_unseen_hits(name, tmp_path):
    model, expected = trained(name, tmp_path / "model.onnx")
    assert (expected.argmax(axis=1) == np.arange(90) % 3).mean() > 0.9
    networks = export_model(model, ["onnx", "tflite"]).bundle.networks
    scores = {runtime: score(open_network(runtime, networks[runtime]), CARD, UNSEEN) for runtime in networks}
    for found in scores.values():
        assert (found.argmax(axis=1) != expected.argmax(axis=1)).sum() <= 1
        assert known_answer_error(found, expected) < 0.1
    assert known_answer_error(scores["tflite"], scores["onnx"]) < 0.02


@pytest.mark.parametrize(
    ("name", "batch"), [("cnn", 1), ("cnn", 4), ("tcn", 4), ("transformer", 1), ("lstm", 1)]
)
def test_a_network_with_a_fixed_batch_size_takes_any_number_of_hits(name, batch, tmp_path):
    model, expected = trained(name, tmp_path / "model.onnx", 1, batch=batch)
    network = adapted(onnx.load_model_from_string(model.onnx), prepare(HITS[:3], CARD.preprocessing))
    found = score(open_network("onnx", network.SerializeToString()), CARD, UNSEEN)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_network_tied_to_several_hits_at_once_is_refused(tmp_path):
    model, _ = trained("lstm", tmp_path / "model.onnx", 1, batch=4)
    with pytest.raises(UserError, match="only on 4 hits at once"):
        export_model(model)


@pytest.mark.parametrize("opset", [9, 11, 20])
def test_old_and_new_opsets_export(opset, tmp_path):
    model, _ = trained("inception", tmp_path / "model.onnx", opset=opset)
    assert [each.right_int8 for each in export_model(model, ["onnx", "tflite"]).comparisons.values()] == [
        60,
        60,
    ]


def test_a_recurrent_network_exports_to_onnx_and_its_operator_is_named_for_tflite(tmp_path):
    model, _ = trained("lstm", tmp_path / "model.onnx", batch=1)
    assert export_model(model).comparisons["onnx"].same >= 59
    with pytest.raises(UserError, match="does not support the operator LSTM"):
        export_model(model, ["tflite"])


def test_onnxruntime_runs_every_layer_in_integers_and_leaves_the_scores_unrounded(tmp_path):
    model, _ = trained("resnet", tmp_path / "model.onnx")
    content = export_model(model).bundle.networks["onnx"]
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "run.onnx"), 3
    onnxruntime.InferenceSession(content, options)
    operators = [node.op_type for node in onnx.load(tmp_path / "run.onnx").graph.node]
    assert operators.count("QLinearConv") == 3
    assert {"QLinearAdd", "QGemm"} <= set(operators)
    assert not {"Conv", "FusedConv", "Gemm", "Relu", "DequantizeLinear"} & set(operators)
    assert operators.count("QuantizeLinear") == 1


def test_a_wide_grouped_convolution_gives_the_same_scores_group_by_group(tmp_path, monkeypatch):
    model, _ = trained("grouped", tmp_path / "model.onnx")
    split = export_model(model).bundle.networks["onnx"]
    monkeypatch.setattr(onnx_writer, "_WIDE_GROUP", 1000)
    whole = export_model(model).bundle.networks["onnx"]
    assert b"Split" in split and b"Split" not in whole
    np.testing.assert_array_equal(
        *(score(open_network("onnx", each), CARD, UNSEEN) for each in (split, whole))
    )
