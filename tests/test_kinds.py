"""Kinds of hit without a site: in `fit`, in export, on the node, and by the methods that stay on the host."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from edge.conversion import Window
from edge.locator import score
from edge.runtimes import open_network
from export.model_folder import load_model
from export.replay import replay
from export.verify import compare
from firmware_bridge.hits import Acquisition, Hits
from tests.sources import Bench, at_points, column, unplaced
from zone_training.gathering import as_recorded
from zone_training.kinds.features import window_features
from zone_training.kinds.listener import WINDOWS, Listener
from zone_training.options import KIND_METHODS
from zone_training.recordings import by_kind

NOISE, STATES = ["electrical", "rubbing"], ["Spatter", "steady", "burn-through"]


@pytest.fixture
def bench(tmp_path, capsys):
    return Bench(tmp_path, capsys)


def float_scores(bench, hits):
    model = load_model(bench.folder / "model")
    return score(open_network("onnx", model.onnx), model.card, hits)


def test_kinds_are_learned_beside_the_matched_network_whose_scores_stay_the_same(bench):
    fresh, noise = at_points(5, seed=1), unplaced(NOISE, 10, seed=1)
    assert bench.fit([at_points(4), unplaced(["noise", "noise"], 8)], "--effort", 0.15)[0] == 0
    without_kinds = float_scores(bench, fresh)
    summary = bench.fit([at_points(4, kind="tap"), unplaced(["noise", "noise"], 8)], "--effort", 0.15)[1]
    assert "matched network" in summary and "It names these kinds: noise (noise), tap." in summary
    assert np.array_equal(float_scores(bench, fresh)[:, :-2], without_kinds)
    for locator in bench.locators("onnx", "tflite"):
        located = locator.locate(fresh)
        assert np.array_equal(column(located, "zone"), fresh.zone) and set(column(located, "kind")) == {"tap"}
        assert {(hit["zone"], hit["kind"]) for hit in locator.locate(noise)} == {(None, "noise")}


def test_hits_of_no_stated_kind_are_not_called_noise_for_want_of_another_name(bench):
    assert bench.fit([at_points(4), unplaced(NOISE, 8)], "--effort", 0.15)[0] == 0
    located = bench.locators("onnx")[0].locate(fresh := at_points(5, seed=1))
    assert np.array_equal(column(located, "zone"), fresh.zone) and set(column(located, "kind")) == {"other"}


def test_hits_with_a_kind_alone_do_not_teach_that_their_place_is_unknown(bench):
    placeless = replace(at_points(8, seed=2, kind="b"), zone=None, xy_mm=None)
    summary = bench.fit([at_points(4, kind="a"), placeless], "--arch", "mlp", "--effort", 0.01)[1]
    assert "on 16 hits in 4 zones" in summary and "It names these kinds: a, b." in summary


@pytest.mark.parametrize("options", [[], ["--arch", "cnn"]])
def test_a_fit_on_kinds_alone_runs_on_the_node(bench, capsys, options):
    status, summary, _ = bench.fit([unplaced(STATES, 8)], "--effort", 0.15, *options)
    assert status == 0 and "locates nothing" in summary
    fresh = unplaced(STATES, 4, seed=1)
    located = bench.locators("onnx", "tflite")[1].locate(fresh)
    assert "accuracy of kinds" in capsys.readouterr().out
    if not options:
        messages = replay(
            bench.folder / "model.aez", bench.saved("fresh", fresh), 12, emulator_options=["--rate", "0"]
        )
        located = [payload for topic, payload in messages if topic == "hit"]
    assert np.array_equal(column(located, "kind"), np.char.lower(fresh.kind))
    assert {(hit["zone"], hit["best_zone"], hit["confidence"]) for hit in located} == {(None, None, None)}


def test_a_kind_that_only_the_pretraining_hits_have_is_marked_as_simulated(bench):
    own = bench.saved("own", at_points(4, seed=2, kind="crack"))
    files = [at_points(3, kind="tap"), unplaced(NOISE, 4)]
    summary = bench.fit(files, "--pretrain", own, "--arch", "mlp", "--effort", 0.01)[1]
    assert "crack (simulated only), electrical (noise), rubbing (noise), tap." in summary


def test_a_kind_with_one_hit_is_refused_as_a_likely_slip(bench):
    hits = replace(at_points(3), kind=np.array(["tap"] * 11 + ["tpa"]))
    status, _, complaint = bench.fit([hits])
    assert status == 1 and "kind 'tpa' has only one hit" in complaint


@pytest.mark.parametrize(
    ("changed", "message"), [(5, ""), (51, "changes the kind of 51"), (25, "wrong kind for 25")]
)
def test_export_refuses_int8_that_changes_kinds(changed, message):
    exact = [{"best_zone": None, "kind": "crack"}] * 1000
    rounded = [{"best_zone": None, "kind": "noise"}] * changed + exact[changed:]
    fault = compare(exact, rounded, None, np.full(1000, "Crack")).fault()
    assert message in fault if message else fault is None


@pytest.mark.parametrize("options", [[method] for method in KIND_METHODS] + [["linear-svm", "--ica"]])
def test_each_method_names_the_kinds_of_new_hits(bench, options):
    taught, fresh = bench.saved("taught", unplaced(STATES, 12)), unplaced(STATES, 10, seed=1)
    asked = bench.saved("asked", replace(fresh, kind=None))
    status, output, _ = bench.run("classify", asked, "--hits", taught, "--effort", 0.2, "--method", *options)
    found = column(map(json.loads, output.splitlines()), "kind")
    assert status == 0 and np.mean(found == np.char.lower(fresh.kind)) >= 0.9


def with_thermometer(seed):
    """The sound is the same in both states. Only a second, flat channel tells them apart."""
    hits = unplaced(["sound"], 60, seed)
    level = np.repeat([300, 340], 30) + np.random.default_rng(seed).integers(-5, 5, 60)
    waveforms = np.concatenate([hits.waveforms, np.broadcast_to(level[:, None, None], (60, 1, 384))], axis=1)
    return replace(hits, waveforms=waveforms.astype(np.int16), kind=np.repeat(["cold", "hot"], 30))


def test_a_temperature_channel_joins_in(bench):
    taught, asked = (bench.saved(f"hits-{seed}", with_thermometer(seed)) for seed in (0, 1))
    verdict = bench.run("classify", asked, "--hits", taught, "--method", "linear-svm")[2]
    assert int(re.search(r"(\d+) of 60", verdict)[1]) >= 57


def test_the_listener_answers_at_once_where_it_can_and_waits_where_it_must():
    def hits(seed):
        # "early" shows itself in the first window; the two others differ only in the sixth.
        waveforms, time = np.random.default_rng(seed).normal(size=(90, 1, 512)), np.arange(64)
        waveforms[0::3, 0, :64] += 8 * np.sin(time)
        waveforms[1::3, 0, 320:384] += 8 * np.sin(0.3 * time)
        recorded = Hits(waveforms, Acquisition(1e6, 1e-3), kind=np.tile(["early", "late", "never"], 30))
        return by_kind(as_recorded({"hits": recorded}, Window(1e6, 512), []))[0]

    fresh = hits(1)
    found, heard = Listener(hits(0), 3, 1, np.random.default_rng(0)).play(fresh.volts)
    assert np.mean(found == fresh.zone_index) >= 0.85
    assert np.median(heard[0::3]) <= 2 and np.median(heard[1::3]) in (6, 7)


def test_a_windows_features_do_not_depend_on_later_samples():
    volts = np.random.default_rng(0).normal(size=(2, 2, 64))
    volts[1, :, :32] = volts[0, :, :32]
    first, second = window_features(volts, WINDOWS)
    assert np.isfinite(first).all()
    assert np.isclose(first, second).all(axis=1).tolist() == [True] * 4 + [False] * 4


def test_a_noise_kind_is_found_as_its_file_spells_it():
    hits = unplaced(["Stoß", "Riss"], 2)
    recorded = as_recorded({"hits.npz": hits}, Window(1e6, 384), ["Stoß"])
    assert np.array_equal(recorded.is_noise, hits.kind == "Stoß")


def test_a_file_of_several_batches_is_classified_whole_and_in_order(bench):
    asked = unplaced(STATES, 700, seed=1)
    taught = bench.saved("taught", unplaced(STATES, 10))
    lines = bench.run("classify", bench.saved("asked", asked), "--hits", taught)[1].splitlines()
    assert [json.loads(line)["hit"] for line in lines] == list(range(1, 2101))
    assert np.mean([json.loads(line)["kind"] for line in lines] == np.char.lower(asked.kind)) > 0.98
