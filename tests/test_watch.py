"""edge-node watch"""

import json
import random
import re
import sys

from edge.cli import main
from edge.node.messages import iso_time, topic
from edge.views.fleet import Fleet
from tests.models import make_hits
from tests.rig import wait_for


def health(time_s=1000.0, **fields):
    usual = {"status": "up", "time": iso_time(time_s), "problems": [], "interval_s": 30, "levels": {}}
    return json.dumps(usual | fields).encode()


def test_the_worst_nodes_come_first_and_one_that_fell_silent_is_not_up():
    fleet = Fleet()
    messages = {
        "a": health(),
        "b": health(levels={"1": "warning"}),
        "c": health(800.0),
        "d": health(unlocated_level="critical"),
        "e": health(status="degraded", problems=["\x1b[2Jdisk"]),
    }
    for name, payload in messages.items():
        fleet.hear(topic(name, "health"), payload, True, 1000.0)
    summary, _, *rows = fleet.table(1001.0)
    assert summary == "5 nodes: 1 down, 2 alerting, 1 degraded" and [row[0] for row in rows] == list("dcbea")
    assert "CRITICAL (no zone)" in rows[0] and "OVERDUE" in rows[1] and rows[3].endswith("?[2Jdisk")
    fleet.hear(topic("c", "health"), health(0.0), False, 1001.0)  # its clock is wrong, but it is alive
    fleet.hear(topic("a", "health"), b"", False, 1001.0)
    assert fleet.table(1002.0)[0].startswith("4 nodes: 0 down") and "4 down" in fleet.table(1200.0)[0]


def test_no_payload_breaks_the_table():
    rng, fleet = random.Random(0), Fleet()
    keys = ("status", "time", "problems", "interval_s", "levels", "counters", "noise_db", "level")
    values = (None, 3, 10**400, "x", [], [1], {}, {"hits": "x"}, float("nan"))
    for number in range(500):
        spoilt = health(**{key: rng.choice(values) for key in rng.sample(keys, 2)})
        payload = rng.choice([spoilt] * 5 + [rng.randbytes(9), b"[]", b"7"])
        levels = rng.choice([("health",), ("zone", "1")])
        fleet.hear(topic(str(number % 20), *levels), payload, rng.random() < 0.5, 1000.0)
        assert len(fleet.table(1000.0)) == len(fleet.nodes) + 2


def test_watch_sees_a_node_alert_and_die_and_never_subscribes_to_its_alerts(rig, capsys):
    broker, name = rig.broker("allow_anonymous true", "log_type all").start(), "=pier/4 #<script>"
    watcher = rig.start([sys.executable, "-m", "edge.cli", "watch", "--mqtt", broker.url])
    wait_for(lambda: "0 nodes" in watcher.out.read_text())
    rig.emulate(make_hits(25, only="B"), rate=200)
    node = rig.node("--mqtt", broker.url, "--name", name)
    wait_for(lambda: re.search(rf"{name} +\w+ +warning B", watcher.out.read_text()))
    node.wait_to_log("alert", zone="B")
    node.kill()
    wait_for(lambda: re.search(rf"{name} +DOWN +warning B", watcher.out.read_text()))
    assert main(["watch", "--once", "--mqtt", broker.url]) == 0
    assert re.search(rf"1 node: 1 down, 1 alerting.*\n.*\n{name} +DOWN +warning B", capsys.readouterr().out)
    assert set(re.findall(r"aezone-watch-\w+ \d aezone/[^/]+/(.*)", broker.process.said)) == {
        "health",
        "zone/+",
    }
    broker.process.stop()
    wait_for(lambda: "THIS TABLE IS OLD" in watcher.out.read_text())
    assert (
        main(["watch", "--once", "--mqtt", broker.url]) == 1 and "cannot connect" in capsys.readouterr().err
    )
    assert "Traceback" not in watcher.said
