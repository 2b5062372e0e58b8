"""`edge-train study`."""

import base64
import csv
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.plates import lead_breaks
from tests.sources import PLATE, Bench, at_points, unplaced
from zone_training import simulated
from zone_training.networks import published
from zone_training.study.task import FoldResult

NAMES = np.array(["<b>web</b>", "=1+1", "$x^$ & 梁", 'a,"b"'])


@pytest.fixture
def bench(tmp_path, capsys):
    return Bench(tmp_path, capsys)


def study(bench, hits, *options, output="study"):
    own = bench.saved("own", at_points(8, seed=2))
    arguments = "--hits", bench.saved("hits", hits), "--pretrain", own, "--effort", 0.1, *options
    return bench.run("study", *arguments, "-o", bench.folder / output)


def rows(bench, name, output="study"):
    with (bench.folder / output / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def named(hits):
    return replace(hits, zone=NAMES[hits.zone.astype(int) - 1])


def test_a_study_scores_each_network_both_ways_and_keeps_the_users_names_as_text(bench):
    anywhere = named(lead_breaks(PLATE, np.random.default_rng(0).random((24, 2)) * (150, 120), seed=1))
    test = bench.saved("<i>anywhere", anywhere)
    status, output, _ = study(bench, named(at_points(4)), "--arch", "matched", "cnn", "--test", test)
    assert status == 0 and "in 4 folds with hits held out" in output
    summary = rows(bench, "summary")
    assert [(row["method"], row["variant"]) for row in summary] == [
        ("matched", ""),
        ("cnn", ""),
        ("cnn", "transfer"),
    ]
    for row in summary:
        assert float(row["accuracy"]) > 0.9 > float(row["accuracy on <i>anywhere"])
        assert float(row["size_kb"]) > 1 and float(row["latency_us"]) > 1
        assert float(row["tflite_accuracy"]) == pytest.approx(float(row["float_accuracy"]), abs=0.05)
    assert len(rows(bench, "folds")) == 12 and {row["method"] for row in rows(bench, "losses")} == {"cnn"}
    confusion = rows(bench, "confusion")
    assert sum(int(row["hits"]) for row in confusion) == 3 * 16
    assert {row["true"] for row in confusion} == {*NAMES.tolist(), "'=1+1"} - {"=1+1"}

    page, tags = (bench.folder / "study/report.html").read_text(encoding="utf-8"), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {"b", "i", "script", "link"} & {tag for tag, _ in tags}
    assert "at the calibration points" in page and "&lt;i&gt;anywhere" in page
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    charts = [base64.b64decode(re.fullmatch(r"data:image/svg\+xml;base64,(.*)", each)[1]) for each in sources]
    assert len(charts) == 4
    assert set(NAMES.tolist()) <= set(ElementTree.fromstring(charts[2]).itertext())


def test_an_interrupted_study_resumes_to_the_same_result_and_new_hits_start_afresh(bench, monkeypatch):
    real, calls, limit = published.from_scratch, [], 2

    def counted(*arguments):
        if len(calls) == limit:
            raise KeyboardInterrupt
        calls.append(1)
        return real(*arguments)

    monkeypatch.setattr(published, "from_scratch", counted)
    assert study(bench, at_points(3), "--arch", "mlp")[0] == 130
    assert not (bench.folder / "study/report.html").exists()
    limit = None
    assert study(bench, at_points(3), "--arch", "mlp")[0] == 0
    assert len(calls) == 4  # three folds and the pre-training, each once
    study(bench, at_points(3), "--arch", "mlp", output="whole")
    assert rows(bench, "losses") == rows(bench, "losses", "whole")
    study(bench, at_points(3, seed=1), "--arch", "mlp")
    assert len(calls) == 12


def test_groups_stay_on_one_side_of_every_fold(bench):
    # The second series has its labels moved on by one zone: only a leak would let it be "recognized".
    hits = at_points(4)
    labels = np.concatenate([hits.zone[:8], np.roll(hits.zone[8:], 1)])
    output = study(
        bench,
        replace(hits, zone=labels, xy_mm=None, group=np.repeat(["may", "june"], 8)),
        "--arch",
        "matched",
    )[1]
    assert "in 2 folds with groups held out" in output
    assert rows(bench, "summary")[0]["accuracy"] == "0.0"


def test_kinds_are_compared_and_scored_on_those_test_hits_whose_kind_was_taught(bench):
    test = bench.saved("test", unplaced(["a", "b", "untaught"], 5, seed=1))
    options = "--kind-method", "network", "rbf-svm", "reinforcement", "--ica", "--folds", 2, "--test", test
    status, _, messages = study(bench, unplaced(["a", "b"], 12), *options)
    assert status == 0 and "without untaught" in messages
    network, svm, after_ica, listener = rows(bench, "summary")
    assert after_ica["variant"] == "ICA" and svm["accuracy on test"] == "1.0"
    assert network["size_kb"] and not svm["size_kb"]
    assert 0 < float(listener["share_heard"]) <= 1


def test_precision_and_recall_are_means_over_the_classes():
    fold = FoldResult(
        np.array([0, 0, 0, 1, 2]), np.array([0, 0, 1, 1, 1]), np.empty(0), np.empty((0, 2)), np.nan
    )
    assert fold.measures() == pytest.approx((3 / 5, (1 + 1 / 3 + 0) / 3, (2 / 3 + 1 + 0) / 3))


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        (None, ["--kind-method", "tcn"], "fewer than two kinds"),
        (None, ["--folds", 1], "--folds must be 2 to"),
        (unplaced(["a", "b"], 2), [], "no hit has one of the zones or kinds under study"),
        (replace(at_points(1), zone=np.full(4, "9")), [], "--hits has no zone '9'"),
    ],
)
def test_a_mistake_is_refused_before_any_training(bench, test, options, message):
    options = [*options, "--test", bench.saved("test", test)] if test else options
    status, _, complaint = study(bench, at_points(2), *options)
    assert status == 1 and message in complaint
    assert not (bench.folder / "study").exists()


def test_a_file_cannot_be_both_trained_on_and_tested(bench):
    assert "in both --hits and --test" in study(bench, at_points(2), "--test", bench.folder / "hits.npz")[2]


def test_without_a_drawing_transfer_is_from_a_stand_in_plate_and_the_report_says_so(bench, monkeypatch):
    monkeypatch.setenv("AEZONE_CACHE", str(bench.folder / "cache"))
    monkeypatch.setitem(simulated._STAND_IN["plate"], "size_mm", [70, 60])  # for a quick solve
    monkeypatch.setattr(simulated, "PUBLISHED_COUNT", 60)
    hits = bench.saved("hits", at_points(3))
    assert (
        bench.run("study", "--hits", hits, "--arch", "mlp", "--effort", 0.1, "-o", bench.folder / "study")[0]
        == 0
    )
    assert float(rows(bench, "summary")[1]["accuracy"]) > 0.6
    assert "nothing to do with this structure" in (bench.folder / "study/report.html").read_text(
        encoding="utf-8"
    )
