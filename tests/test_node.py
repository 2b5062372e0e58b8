"""edge-node locate and run, from the emulator over a real pseudo-terminal."""

import hashlib
import json
import subprocess
import sys
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

from edge.bundle import save_bundle
from edge.cli import main
from edge.node import store
from edge.node.messages import Log
from firmware_bridge.hits import Acquisition, Hits
from tests.models import ACQUISITION, make_bundle, make_hits
from tests.rig import select


def locate(rig, hits, capsys):
    assert main(["locate", str(rig.bundle), str(rig.hit_file(hits))]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def located_fields(payloads):
    return [{field: payload[field] for field in store.HIT_FIELDS} for payload in payloads]


def test_hits_through_the_node_give_exactly_what_locate_gives_for_their_files(rig, capsys):
    make_bundle(rig.bundle, channels=(1, 3), positions=True)
    hits = make_hits(40, channels=3)
    files = [
        hits,
        replace(hits, channel_delay_s=np.random.default_rng(0).integers(0, 99, (40, 3)) / 4e6),
        Hits(hits.waveforms * np.float32(1.74e-6), Acquisition(2e6, 1.0)),
        Hits(hits.waveforms.repeat(2, axis=2), replace(ACQUISITION, sample_rate_hz=4e6, pretrigger=256)),
        make_hits(2, channels=3, samples=100_000),
    ]
    expected = [hit for part in files for hit in locate(rig, part, capsys)]
    assert [hit["zone"] for hit in expected[:40]] == list(hits.zone)
    logged = rig.replay(files).logged("hit")
    assert located_fields(logged) == expected == located_fields(rig.query("SELECT * FROM hits"))
    assert [row["id"] for row in rig.query("SELECT id FROM hits")] == [hit["id"] for hit in logged]
    assert abs(datetime.fromisoformat(logged[0]["time"]).timestamp() - time.time()) < 600


def test_hits_through_a_spotwave_give_exactly_what_locate_gives(rig, capsys):
    # As on a real device, each record ends some time after its hit does, so that their lengths differ.
    hits, protocol = make_hits(300, samples=2000), ("--protocol", "spotwave")
    logged = located_fields(rig.replay(hits, *protocol, emulator=protocol).logged("hit"))
    payloads = [
        row[0]
        for row in rig.query(
            "SELECT payload, hit FROM waveforms UNION SELECT payload, hit FROM evidence ORDER BY hit"
        )
    ]
    for row, payload in enumerate(payloads):
        assert hits.waveforms[row].tobytes().startswith(payload)
        hits.waveforms[row, 0, len(payload) // 2 :] = 0
    assert len({len(payload) for payload in payloads}) > 5 and logged == locate(rig, hits, capsys)


def test_a_burst_raises_an_alert_whose_evidence_is_stored_and_which_clears_in_time(rig):
    rig.emulate(make_hits(30, only="B"), "--clock-speed", 20, rate=100)
    node = rig.node()
    warning, clear = node.wait_to_log("alert", 2)
    assert [(alert["type"], alert["zone"], alert["level"]) for alert in (warning, clear)] == [
        ("zone", "B", "warning"),
        ("zone", "B", "clear"),
    ]
    kept = rig.query("SELECT id FROM hits JOIN evidence ON hit = number")
    assert [row["id"] for row in kept] == warning["evidence"]["hit_ids"] != []
    assert node.wait_to_log("zone", zone="B", level="warning") and node.stop() == 0
    (span,) = rig.query("SELECT start_s, end_s FROM listening")
    assert span["start_s"] < datetime.fromisoformat(warning["time"]).timestamp() < span["end_s"]


def test_a_backlog_drained_after_a_stall_is_no_burst(rig):
    options = ("--clock-speed", 50, "--stall-every", 5, "--outage-s", 0.1)
    node = rig.replay(make_hits(40, only="A"), emulator=options, rate=50)
    assert len(node.logged("hit")) == 40 and not node.logged("alert")


def test_hits_with_no_zone_are_stored_and_counted_and_raise_an_alert_of_their_own(rig):
    bundle = make_bundle()
    doubtful = replace(bundle.card, readout=replace(bundle.card.readout, temperature=100.0))
    save_bundle(rig.bundle, replace(bundle, card=doubtful))
    node = rig.replay(make_hits(30))
    assert [(alert["type"], alert["zone"]) for alert in node.logged("alert")] == [("unlocated", None)]
    assert (
        node.logged("health")[-1]["counters"]["unlocated_hits"] == 30 == rig.rows("hits WHERE zone IS NULL")
    )


def test_rule_state_outlives_a_restart_and_ids_are_never_reused(rig):
    first, second = (rig.replay(make_hits(12, only="C")) for _ in range(2))
    assert not first.logged("alert") and second.logged("alert")[0]["evidence"]["hits"] == 20
    assert len({hit["id"] for node in (first, second) for hit in node.logged("hit")}) == 24


def test_a_jump_of_the_clock_at_boot_neither_raises_nor_hides_an_alert(rig):
    rig.replay(make_hits(12, only="C"))
    rig.emulate(make_hits(12, only="C"), rate=100)
    jumping = (
        "import itertools, sys, time; from edge.cli import main; days = itertools.count();"
        "time.time = lambda: 1e9 + 86400 * next(days); sys.exit(main())"
    )
    options = ["--bundle", rig.bundle, "--port", rig.port, "--state", rig.state, "--max-hits", 12]
    node = rig.start([sys.executable, "-c", jumping, "run", *options])
    assert node.finish() == 0 and [alert["level"] for alert in node.logged("alert")] == ["warning"]
    assert node.logged("alert")[0]["time"].startswith("20") and node.logged("hit")[0]["time"] < "2020"


def test_a_front_end_that_restarts_or_chatters_like_a_modem_loses_no_hit(rig):
    node = rig.replay(make_hits(30, only="A"), emulator=("--restart-every", 7, "--junk", 0.5), rate=200)
    counters = node.logged("health")[-1]["counters"]
    assert (counters["restarts"], counters["lost_hits"]) == (4, 0) and counters["junk_bytes"] > 0
    assert [alert["level"] for alert in node.logged("alert")] == ["warning"]


def test_a_mismatched_stream_is_refused_at_the_start_with_the_cause(rig, capsys):
    slow = Hits(make_hits(5).waveforms, replace(ACQUISITION, sample_rate_hz=5e5))
    rig.emulate(slow)
    node = rig.node()
    assert node.finish() == 1 and "cannot feed this bundle: the sample rate is 500,000 Hz" in node.said
    assert not any(hit["best_zone"] for hit in node.logged("hit"))
    assert main(["locate", str(rig.bundle), str(rig.hit_file(slow))]) == 1
    out, err = capsys.readouterr()
    assert not out and "does not fit" in err and "sample rate" in err


def test_a_stream_that_stops_matching_raises_an_alert_and_its_hits_are_kept_unscored(rig):
    node = rig.replay([make_hits(3), make_hits(3, samples=300), make_hits(3)])
    assert [hit["best_zone"] for hit in node.logged("hit")] == [*"ABC", None, None, None, *"ABC"]
    raised, cleared = select(node.logged("alert"), type="system", cause="mismatch")
    assert "300 samples" in raised["reason"] and cleared["level"] == "clear" and rig.rows("hits") == 9


def test_a_front_end_with_another_threshold_or_band_is_reported(rig):
    bundle, hits = make_bundle(), make_hits(3)
    card = replace(bundle.card, acquisition=replace(ACQUISITION, band_hz=(5e4, 5e5)))
    save_bundle(rig.bundle, replace(bundle, card=card))
    node = rig.replay(replace(hits, acquisition=replace(ACQUISITION, threshold_db=50.0, band_hz=(1e5, 5e5))))
    (alert,) = select(node.logged("alert"), cause="settings")
    assert "threshold is 50 dB" in alert["reason"] and "100–500 kHz" in alert["reason"]


def test_a_missing_port_gets_one_clear_message(rig):
    node = rig.node()
    assert node.finish() == 1 and node.said.count("\n") == 1 and f"{rig.port}: no such port" in node.said
    assert not node.out.read_text()


def test_a_second_instance_is_refused_on_the_same_state_and_on_the_same_port(rig):
    hits = make_hits(60)
    rig.emulate(hits, rate=30)
    first = rig.node()
    first.wait_to_log("hit")
    same_state, same_port = rig.node(), rig.node("--state", rig.folder / "other")
    assert same_state.finish() == 1 and "another node is already running" in same_state.said
    assert same_port.finish() == 1 and "in use by another node" in same_port.said
    assert [hit["zone"] for hit in first.wait_to_log("hit", 60)] == list(hits.zone)


def test_names_and_paths_with_special_characters_stay_text(rig):
    zones = ("a/b", "#+ <script>", '="é"')
    make_bundle(rig.bundle, zones)
    rig.state, log = rig.folder / "state #1?mode=ro%20", rig.folder / "logs" / "node.jsonl"
    node = rig.replay(make_hits(3, zones), "--name", "pier/#2", "--log", log)
    messages = [json.loads(line) for line in log.read_text().splitlines()]
    assert {"aezone/pier%2F%232/hit", "aezone/pier%2F%232/zone/a%2Fb"} <= {line["topic"] for line in messages}
    assert (
        tuple(row["zone"] for row in rig.query("SELECT zone FROM hits")) == zones and not node.out.read_text()
    )


def test_the_log_mends_half_a_line_and_follows_a_rotation(tmp_path):
    path = tmp_path / "log"
    path.write_text('{"topic": "cut sh')
    log = Log(path)
    log.write("t", [b"1"])
    path.rename(tmp_path / "log.1")
    log.follow_rotation()
    log.write("t", [b"2"])
    assert json.loads((tmp_path / "log.1").read_text().splitlines()[1])["payload"] == 1
    assert json.loads(path.read_text()) == {"topic": "t", "payload": 2}


def test_the_node_ends_quietly_with_its_hits_stored_when_its_reader_leaves(rig):
    rig.emulate(make_hits(30), "--repeat", 0, rate=100)
    options = ["--bundle", rig.bundle, "--port", rig.port, "--state", rig.state]
    command = [sys.executable, "-m", "edge.cli", "run", *map(str, options)]
    node = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    rig.callback(node.kill)
    next(line for line in node.stdout if b"/hit" in line)
    node.stdout.close()
    assert node.wait(120) == 141 and b"Traceback" not in node.stderr.read() and rig.rows("hits") > 0


@pytest.mark.parametrize("module", ["edge.cli", "firmware_bridge.cli"])
def test_help_loads_no_heavy_library(module):
    code = f"import sys, {module}; sys.exit(bool({{'numpy', 'onnxruntime', 'paho'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_node_without_tls_never_loads_openssl_and_can_still_load_it_later(rig):
    broker = rig.broker().start()
    rig.emulate(make_hits(25, only="B"))
    node = rig.node("--mqtt", broker.url)
    node.wait_to_say("nobody subscribes to aezone/n/alert")
    assert "/_ssl." not in Path(f"/proc/{node.popen.pid}/maps").read_text()
    later = (
        "from edge.node.lean import spare_memory; spare_memory(None); import ssl, urllib.request, hashlib;"
        "ssl.create_default_context(); urllib.request.Request; assert issubclass(ssl.SSLError, OSError);"
        "print(hashlib.sha256(b'a').hexdigest())"
    )
    said = subprocess.run([sys.executable, "-c", later], capture_output=True, text=True)
    assert (said.stdout.strip(), said.stderr) == (hashlib.sha256(b"a").hexdigest(), "")


def test_a_node_toml_that_is_not_in_use_is_pointed_out(rig, monkeypatch, capsys):
    monkeypatch.chdir(rig.folder)
    assert main(["status", "--state", "nowhere"]) != 0
    assert "add --config node.toml" in capsys.readouterr().err
