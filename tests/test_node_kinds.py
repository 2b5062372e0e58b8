"""Kinds of hit at the node: noise, and rules that name kinds."""

from dataclasses import replace

import onnx
import pytest
from onnx import numpy_helper

from edge.bundle import Bundle, save_bundle
from edge.locator import score
from edge.model_card import Kind, Readout
from edge.node.config import load_config
from edge.node.deployment import deploy
from edge.runtimes import open_network
from firmware_bridge.errors import UserError
from tests.models import ZONES, make_card, make_hits, make_network
from tests.rig import select

# The hits of zone A are cracks, those of B impacts, and those of C noise.
KINDS = (Kind("crack", simulated_only=True), Kind("impact"), Kind("rubbing", is_noise=True))


def kinds_bundle(zones=ZONES):
    network = onnx.load_from_string(make_network())
    if zones:  # the same scores once for the zones, and once for the kinds
        network.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 6
        for weights in (item for item in network.graph.initializer if item.name in ("mix", "bias")):
            weights.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(weights)[[0, 1, 2] * 2], weights.name)
            )
    content, known = network.SerializeToString(), make_hits(3)
    card = replace(make_card(), zones=zones, readout=Readout(kinds=KINDS))
    return Bundle(card, {"onnx": content}, known, {"onnx": score(open_network("onnx", content), card, known)})


def test_a_burst_of_noise_is_stored_and_counted_and_raises_nothing(rig):
    save_bundle(rig.bundle, kinds_bundle())
    node = rig.replay([make_hits(2), make_hits(60, only="C")])
    stored = [tuple(row) for row in rig.query("SELECT zone, kind, kind_simulated FROM hits")]
    assert stored == [("A", "crack", True), ("B", "impact", False)] + [(None, "rubbing", False)] * 60
    counters = node.logged("health")[-1]["counters"]
    assert (counters["noise_hits"], counters["unlocated_hits"]) == (60, 0) and not node.logged("alert")
    assert {zone["zone"] for zone in node.logged("zone")} == set(ZONES)


def test_sustained_noise_raises_a_system_alert_alone_which_outlives_a_restart_and_clears(rig):
    save_bundle(rig.bundle, kinds_bundle())
    node = rig.replay(make_hits(400, only="C"))
    (alert,) = node.logged("alert")
    assert (alert["type"], alert["cause"], alert["zone"], alert["level"]) == (
        "system",
        "noise",
        None,
        "warning",
    )
    assert "may hide damage" in node.logged("health")[-1]["problems"][-1]
    rig.emulate(make_hits(1), "--clock-speed", 1000)
    assert rig.node().wait_to_log("alert", cause="noise")[0]["level"] == "clear"


@pytest.mark.parametrize(("zones", "subject"), [(ZONES, ("zone", "A")), ((), ("unlocated", None))])
def test_a_rule_that_names_a_kind_counts_that_kind_alone(rig, zones, subject):
    save_bundle(rig.bundle, kinds_bundle(zones))
    rig.config.write_text('[rules.cracking]\nwindow_s = 600\nhits = 3\nkinds = ["crack"]\n')
    node = rig.replay([make_hits(6, only="B"), make_hits(3, only="A")])
    (alert,) = node.logged("alert")
    assert (alert["type"], alert["zone"]) == subject and "3 crack hits" in alert["reason"]
    assert alert["evidence"]["hit_ids"] == [hit["id"] for hit in select(node.logged("hit"), kind="crack")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[zones.A.burst]\nkinds = ["crak"]', "'crak', which the bundle does not know; did you mean 'crack'"),
        ('[rules.burst]\nkinds = ["rubbing"]', r"move it to \[noise\]"),
        ('[noise.rise]\nkinds = ["crack"]', r"move it to \[rules\]"),
        ('[noise.rise]\nlevel = "critical"', "cannot be critical"),
    ],
)
def test_a_rule_that_could_never_trip_as_meant_is_refused(rig, text, words):
    rig.config.write_text(text)
    with pytest.raises(UserError, match=words):
        deploy(kinds_bundle(), load_config(rig.config, {}))
