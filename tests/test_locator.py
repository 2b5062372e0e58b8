import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edge import locator, runtimes
from edge.boards import load_board
from edge.bundle import load_bundle
from edge.conversion import MismatchError
from edge.locator import Locator
from firmware_bridge.errors import UserError
from tests.models import make_bundle, make_hits
from tests.test_bundle import VERSION_1

PLACE = ["zone", "best_zone", "confidence", "x_mm", "y_mm", "kind", "kind_simulated"]
FEATURES = ["amplitude_db", "rise_time_s", "duration_s", "counts", "energy_eu"]


@pytest.fixture
def both():
    """A bundle with a network for each runtime."""
    return load_bundle(VERSION_1)


def with_settings(hits, **settings):
    return replace(hits, acquisition=replace(hits.acquisition, **settings))


def test_a_located_hit_has_its_zone_and_features_in_plain_json():
    hits = make_hits(3, amplitude_db=64)
    located = Locator(make_bundle()).locate(hits)
    assert json.loads(json.dumps(located, allow_nan=False)) == located
    assert list(located[1]) == PLACE + FEATURES
    assert [located[1][field] for field in PLACE] == [
        "B",
        "B",
        pytest.approx(1, abs=0.01),
        None,
        None,
        None,
        None,
    ]
    assert located[1]["amplitude_db"] == pytest.approx(64, abs=0.2)


def test_a_hit_that_the_model_cannot_tell_keeps_a_best_zone_but_gets_no_zone():
    hits = make_hits(1)
    (hit,) = Locator(make_bundle()).locate(replace(hits, waveforms=0 * hits.waveforms))
    assert (hit["zone"], hit["best_zone"], hit["confidence"]) == (None, "A", 0.3333)


@pytest.mark.parametrize("runtime", ["onnx", "tflite"])
def test_a_hit_is_located_alike_alone_and_among_many(both, runtime):
    hits, found = make_hits(150), Locator(both, runtime)
    assert found.locate(hits) == [found.locate(hits[row : row + 1])[0] for row in range(len(hits))]
    assert found.locate(hits[:0]) == []


def test_hits_that_cannot_be_scored_still_get_their_features():
    found, hits = Locator(make_bundle(channels=(2,))), make_hits(2)
    with pytest.raises(MismatchError, match="channel 2"):
        found.locate(hits)
    expected = [hit | dict.fromkeys(PLACE) for hit in Locator(make_bundle()).locate(hits)]
    assert found.features(hits) == expected


def test_features_use_the_threshold_of_the_hits_or_else_of_the_card():
    found, hits = Locator(make_bundle()), make_hits(1)
    stated, unstated, higher = (
        found.locate(with_settings(hits, threshold_db=db))[0] for db in (40, None, 60)
    )
    assert stated == unstated
    assert higher["counts"] < stated["counts"]


@pytest.mark.parametrize("runtime", ["onnx", "tflite"])
def test_a_runtime_that_misses_the_known_answers_is_refused(both, runtime):
    wrong = replace(both, known_scores={runtime: both.known_scores[runtime] * 1.2})
    with pytest.raises(UserError, match=f"known-answer check failed: the {runtime}"):
        Locator(wrong, runtime)


def test_the_known_answers_cover_preprocessing(both):
    card = replace(both.card, preprocessing=replace(both.card.preprocessing, scale=0.5))
    with pytest.raises(UserError, match="known-answer"):
        Locator(replace(both, card=card))


@pytest.mark.parametrize(("broken", "other"), [("onnx", "tflite"), ("tflite", "onnx")])
def test_the_other_runtime_steps_in_for_one_that_fails(both, broken, other):
    bundle = replace(both, networks=both.networks | {broken: b"not a network"})
    assert Locator(bundle).runtime_name == other
    with pytest.raises(UserError, match="cannot load the network"):
        Locator(bundle, broken)


def test_a_32_bit_board_takes_tflite_and_says_how_to_get_it(both, monkeypatch):
    monkeypatch.setattr(locator, "detect_board", lambda: load_board("32-bit"))
    assert Locator(both).runtime_name == "tflite"
    with pytest.raises(UserError, match="export it again with --format tflite"):
        Locator(replace(both, networks={"onnx": both.networks["onnx"]}))


def test_a_runtime_that_is_not_installed_is_named(monkeypatch):
    bundle = make_bundle()
    monkeypatch.setattr(runtimes, "find_spec", lambda _: None)
    with pytest.raises(UserError, match="install onnxruntime"):
        Locator(bundle)


def test_tflite_runtime_is_not_tried_on_numpy_2(both, monkeypatch):
    monkeypatch.setattr(runtimes, "find_spec", lambda package: package == "tflite_runtime")
    monkeypatch.setattr(np, "__version__", "2.0.0")
    with pytest.raises(UserError, match="does not work with NumPy 2"):
        Locator(both, "tflite")


@pytest.mark.parametrize(("runtime", "other"), [("onnx", "ai_edge_litert"), ("tflite", "onnxruntime")])
def test_locating_is_quiet_and_imports_one_runtime_and_no_host_library(runtime, other):
    code = (
        "import os, sys; from edge.bundle import load_bundle; from edge.locator import Locator;"
        "Locator(load_bundle(sys.argv[1]), sys.argv[2]);"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], *sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, VERSION_1, runtime], capture_output=True, text=True)
    telemetry_off, *modules = done.stdout.split()
    assert (telemetry_off, done.stderr) == ("1", "")
    assert not {other, "torch", "onnx", "scipy", "pandas", "matplotlib"} & set(modules)
