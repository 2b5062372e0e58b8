import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from edge.boards import load_board
from edge.bundle import load_bundle
from edge.locator import Locator, score
from edge.runtimes import open_network
from export import command
from export.cli import main
from export.exporter import export_model
from export.model_folder import save_model
from export.verify import compare
from export.weights import round_weights
from firmware_bridge.hit_file import save_hits
from tests.models import SAMPLES, filter_bank, make_graph, make_hits, make_model, make_network

BOTH = ["--format", "onnx", "--format", "tflite"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "model", make_model(positions=True))
    return tmp_path


def with_weights(**weights):
    network = onnx.load_model_from_string(make_network())
    changed = make_graph(network.graph.node, filter_bank() | weights, ["hits", 1, SAMPLES])
    return replace(make_model(), onnx=changed.SerializeToString())


def zones(path, runtime, hits):
    return [hit["zone"] for hit in Locator(load_bundle(path), runtime).locate(hits)]


def test_the_default_export_writes_an_onnx_bundle_and_reports_on_it_without_pytorch():
    code = "import sys; sys.modules['torch'] = None; from export.cli import main; sys.exit(main(['--int8']))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for expected in ("Size", "Latency", "agreement with float", "100.0% (60/60)", "Wrote model.aez"):
        assert expected in done.stdout
    assert list(load_bundle("model.aez").networks) == ["onnx"]
    assert zones("model.aez", None, make_hits(9)) == list("ABC" * 3)


def test_the_same_model_gives_the_same_file(folder):
    assert main(["--int8", *BOTH, "-o", "a.aez"]) == main(["--int8", *BOTH, "-o", "b.aez"]) == 0
    assert (folder / "a.aez").read_bytes() == (folder / "b.aez").read_bytes()


def test_other_hits_are_reported_on_but_do_not_shape_the_bundle(folder, capsys):
    save_hits("test.npz", make_hits(33, seed=9))
    assert main(["--int8", "-o", "a.aez"]) == main(["--int8", "--hits", "test.npz", "-o", "b.aez"]) == 0
    assert "(33/33)" in capsys.readouterr().out
    assert (folder / "a.aez").read_bytes() == (folder / "b.aez").read_bytes()


@pytest.mark.parametrize("runtime", ["onnx", "tflite"])
def test_a_model_that_int8_breaks_is_refused_and_the_advice_works(runtime, folder, capsys):
    # One filter that the output ignores takes up the whole range, and the others round to nothing.
    weights = filter_bank()
    weights["offsets"][0], weights["mix"][0] = 1000, [0, 120, 0, 0, 0, 0]
    save_model(folder / "model", with_weights(**weights))
    (folder / "model.aez").write_bytes(b"the earlier bundle")
    assert main(["--int8", "--format", runtime]) == 1
    out, message = capsys.readouterr()
    assert (out, message.count("\n")) == ("", 1)
    assert f"int8 on {runtime} disagrees with float" in message and "--weights-only" in message
    assert (folder / "model.aez").read_bytes() == b"the earlier bundle"
    assert main(["--int8", "--format", runtime, "--weights-only"]) == 0
    assert zones("model.aez", runtime, make_hits(9)) == list("ABC" * 3)


def test_scores_that_are_not_finite_are_refused(folder, capsys):
    save_model(folder / "model", with_weights(bias=np.array([0, np.nan, 0])))
    assert main(["--int8"]) == 1
    assert "NaN or infinite scores for 60 of 60 hits" in capsys.readouterr().err
    assert not (folder / "model.aez").exists()


@pytest.mark.parametrize("runtime", ["onnx", "tflite"])
def test_a_model_of_raw_volts_keeps_up_with_float_far_from_the_levels_that_it_was_exported_on(runtime):
    model = with_weights(filters=filter_bank()["filters"] * 300)
    card = replace(model.card, preprocessing=replace(model.card.preprocessing, normalization="none"))
    export = export_model(replace(model, card=card), [runtime])
    for amplitude_db in (40, 90):
        hits = make_hits(amplitude_db=amplitude_db)
        result = compare(export.exact.locate(hits), export.rounded[runtime].locate(hits), hits.zone)
        assert (result.same, result.confidence_shift < 0.005) == (30, True)


@pytest.mark.parametrize("runtime", ["onnx", "tflite"])
def test_dead_channels_export(runtime):
    weights = filter_bank()
    weights["filters"][0], weights["filters"][2], weights["offsets"][2] = 0, 1e-30, 0.01
    assert export_model(with_weights(**weights), [runtime]).comparisons[runtime].same == 60


@pytest.mark.parametrize(("pool", "in_float"), [("GlobalAveragePool", False), ("GlobalMaxPool", True)])
def test_a_last_convolution_is_rounded_only_where_averaging_keeps_the_scores_fine(pool, in_float):
    nodes = [
        make_node("Conv", ["x", "filters"], ["bands"]),
        make_node("Abs", ["bands"], ["sizes"]),
        make_node(pool, ["sizes"], ["y"]),
    ]
    network = make_graph(nodes, {"filters": filter_bank()["filters"][::2] * 20}, ["hits", 1, SAMPLES])
    export = export_model(replace(make_model(), onnx=network.SerializeToString()), ["onnx", "tflite"])
    assert export.weights_only == in_float
    for runtime, content in export.bundle.networks.items():
        scores = score(open_network(runtime, content), export.bundle.card, make_hits(300))
        assert len(np.unique(scores)) > 256  # all that 8 bits could give


def test_known_answers_hold_only_the_channels_and_samples_in_use():
    model = replace(make_model(channels=(3,)), hits=make_hits(30, channels=4, samples=20_000))
    known = export_model(model).bundle.known_hits
    assert known.samples < 1200
    assert known.waveforms.any(axis=(0, 2)).tolist() == [False, False, True, False]
    assert set(known.zone) == set("ABC")


def test_a_network_without_layers_is_refused(folder, capsys):
    nodes = [make_node("Slice", ["x", "from", "to", "axis"], ["y"])]
    network = make_graph(nodes, {"from": [200], "to": [203], "axis": [2]}, ["hits", 1, SAMPLES])
    save_model(folder / "model", replace(make_model(), onnx=network.SerializeToString()))
    assert main(["--int8"]) == 1
    assert "nothing to quantize" in capsys.readouterr().err


def test_the_board_chooses_the_format_and_limits_the_size(monkeypatch, capsys):
    assert main(["--int8", "--board", "32-bit"]) == 0
    assert list(load_bundle("model.aez").networks) == ["tflite"]
    assert main(["--int8", "--board", "pi3"]) == 0
    assert list(load_bundle("model.aez").networks) == ["onnx"]
    monkeypatch.setattr(command, "load_board", lambda name: replace(load_board(name), max_network_mb=0.0001))
    assert main(["--int8", "--board", "pi4"]) == 1
    assert "limit for a Raspberry Pi 4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "add --int8"),
        (["--int8", "gone"], "gone: no such model"),
        (["--int8", "."], "not a model folder"),
        (["--int8", "model/model.onnx"], "needs --spec"),
        (["--int8", "--spec", "model.toml"], "is a model folder"),
        (["--int8", "--hits", "gone.npz"], "no such hit file"),
        (["--int8", "--board", "pi44"], "did you mean 'pi4'"),
        (["--int8", "--board", "32-bit", "--format", "onnx"], "add --format tflite"),
        (["--int8", "-o", "model/hits.npz"], "exists and is no bundle"),
        (["--int8", "-o", "model"], "is a folder"),
    ],
)
def test_a_mistake_gets_one_message_and_no_output(arguments, message, folder, capsys):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in folder.iterdir()] == ["model"]


def test_rounding_leaves_the_mean_output_of_each_group_where_it_was():
    rng = np.random.default_rng(0)
    kernel, bias, means = rng.normal(size=(6, 4, 5)), rng.normal(size=6), rng.uniform(0, 3, 8)
    weights = round_weights(kernel, bias, means, 0.01)
    inputs = np.repeat(means.reshape(2, 4), 3, axis=0)[..., None]
    rounded = weights.codes * weights.steps[:, None, None]
    assert np.abs(weights.codes).max(axis=(1, 2)).tolist() == [64] * 6
    assert (rounded * inputs).sum(axis=(1, 2)) + weights.bias == pytest.approx(
        (kernel * inputs).sum(axis=(1, 2)) + bias, abs=1e-4
    )


def fault(changed, confidence, new_confidence=None, right_before=0.5, total=1000):
    """For `total` hits of which int8 moves `changed` from zone A to B."""
    exact = [{"zone": "A", "best_zone": "A", "confidence": confidence, "x_mm": None}] * total
    same = exact[0] | {"confidence": new_confidence or confidence}
    rounded = [same | {"best_zone": "B"}] * changed + [same] * (total - changed)
    labels = np.array(["A"] * total)
    labels[round(changed * right_before) : changed] = "B"
    return compare(exact, rounded, labels).fault()


def test_tipped_near_ties_pass_but_not_too_many_nor_all_one_way():
    assert fault(50, 0.51) is None
    assert "changes the zone of 51" in fault(51, 0.51)
    assert "40 more of 1000 hits wrong" in fault(40, 0.51, right_before=1)


def test_half_a_percent_of_clear_answers_may_change_or_one_hit():
    assert fault(5, 0.9) is fault(1, 0.9, right_before=1, total=20) is None
    assert "clear answer for 6 of 1000" in fault(6, 0.9)
    assert "clear answer for 2 of 20" in fault(2, 0.9, total=20)


def test_the_same_zones_with_another_confidence_are_refused():
    assert "moves confidence by 0.30" in fault(0, 0.6, 0.9)
