"""The live page and the report in a real browser, and edge-node status."""

import json
import re
import socket
import sqlite3
import tomllib
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
import pytest

from edge.bundle import save_bundle
from edge.cli import main
from edge.node.config import NodeConfig
from edge.schema import build
from edge.site import Site
from edge.views.tally import AMPLITUDE_BINS, b_value
from firmware_bridge.errors import UserError
from tests.browser import Browser
from tests.models import make_bundle, make_hits
from tests.rig import wait_for
from tests.stores import DAY_S, START_S, alert, write_store
from tests.test_record import PLATE, SITE

ODD = ('<script>alert("x")</script>', "a/b#c", "=1+1")
GRID_SITE = build(Site, tomllib.loads(PLATE + "[zones]\ngrid = [3, 2]\n"))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("chromium"))) as browser:
        yield browser


def serve(rig, *options):
    node = rig.node("--page", 0, *options)
    node.wait_to_say("live page on")
    return node, re.search(r"http://127\.0\.0\.1:\d+/", node.said)[0]


def run(capsys, name, folder, *options):
    status = main([name, "--state", str(folder), *map(str, options)])
    return status, "".join(capsys.readouterr())


def test_the_page_follows_the_node_on_a_phone_keeps_names_text_and_says_when_it_is_old(rig, browser, capsys):
    table, bundle = tomllib.loads(SITE), make_bundle(zones=ODD, positions=True)
    for polygon, name in zip(table["zones"]["polygons"], ODD, strict=True):
        polygon["name"] = name
    save_bundle(rig.bundle, replace(bundle, card=replace(bundle.card, site=build(Site, table))))
    emulator = rig.emulate(make_hits(3, ODD))
    node, url = serve(rig, "--name", "</title><img src=x>")
    browser.open(url)
    wait_for(lambda: "all zones are clear" in browser.text and browser.count("circle.hit") == 3)
    emulator.stop()
    rig.emulate(make_hits(25, ODD, only=ODD[0]))
    wait_for(lambda: f"Warning: zone {ODD[0]}" in browser.text and browser.count("circle.hit") == 28)
    assert browser.count("polygon.zone") == 3 and browser.count("polygon.zone.warning") == 1
    assert browser.count("svg[aria-label=mV] polyline") == 1 and browser.count("rect.bar") >= 2
    assert browser.count("script") == 1 and browser.count("img") == 0 and browser.fits_its_width
    assert browser.value("document.title") == "</title><img src=x> · aezone"
    assert browser.requested == {url, f"{url}live"}
    assert not browser.told("Log.entryAdded") and not browser.told("Runtime.exceptionThrown")
    assert "No contact" not in browser.text and node.stop() == 0
    wait_for(lambda: "No contact with the node" in browser.text)

    report = rig.folder / "report.html"
    assert run(capsys, "report", rig.state, "-o", report)[0] == 0
    browser.open(report.as_uri())
    assert all(name in browser.text for name in ODD) and "28 hits" in browser.text
    assert browser.count("script, img") == 0 and browser.count("polygon.zone.warning") == 1
    assert browser.requested == {report.as_uri()} and browser.fits_its_width


def test_the_page_draws_a_model_without_a_site_only_reads_and_answers_only_to_loopback_names(rig, browser):
    rig.emulate(make_hits(25, only="B"))
    node, url = serve(rig)
    node.wait_to_log("alert", zone="B")
    browser.open(url, width=1200)
    wait_for(lambda: browser.count("rect.zone") == 3 and browser.count("rect.zone.warning") == 1)

    def status(method, path, **headers):
        with closing(HTTPConnection(url.split("/")[2])) as connection:
            connection.request(method, path, headers=headers)
            return connection.getresponse().status

    assert [status("GET", "/"), status("POST", "/"), status("GET", "/store.sqlite")] == [200, 501, 404]
    assert [status("GET", "/", Host=host) for host in ("localhost:9", "example.org", "[")] == [200, 403, 403]
    assert node.stop() == 0


def test_a_page_address_is_loopback_unless_it_names_a_host():
    addresses = [NodeConfig(page=page).page_address for page in ("8080", ":80", "0.0.0.0:80", "[::1]:80")]
    assert addresses == [("127.0.0.1", 8080), ("127.0.0.1", 80), ("0.0.0.0", 80), ("::1", 80)]
    for page in ("yes", "70000", "http://localhost:80"):
        with pytest.raises(UserError, match="page must be"):
            NodeConfig(page=page)


def test_a_page_port_in_use_stops_a_node_unless_it_is_unattended(rig):
    rig.emulate(make_hits(3))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ("--page", taken.getsockname()[1], "--max-hits", 3)
        for more, status in (((), 1), (("--unattended",), 0)):
            node = rig.node(*options, *more)
            assert node.finish() == status and "choose another --page" in node.said


def test_a_node_imports_no_view_and_no_recorder_unasked(rig):
    rig.emulate(make_hits(3))
    node = rig.node("--max-hits", 3, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert node.finish() == 0 and "edge.node.pipeline" in node.said
    assert not re.search(r"edge\.views|edge\.recording|http\.server", node.said)


def test_status_shows_levels_and_never_takes_a_killed_node_for_a_quiet_one(rig, capsys):
    assert "--config, --name or --state" in run(capsys, "status", rig.state)[1]
    rig.emulate(make_hits(25, only="B"))
    node = rig.node("--name", "Zürich")
    wait_for(lambda: re.search(r"\nB +warning +25 ", run(capsys, "status", rig.state)[1]))
    wait_for(lambda: run(capsys, "status", rig.state)[1].startswith("Zürich: Warning: zone B\n"))
    node.kill()
    status, said = run(capsys, "status", rig.state)
    assert status == 0 and said.startswith("Zürich: Not listening: the node is down. Warning: zone B")
    plain = rig.command("status", env={"PYTHONIOENCODING": "ascii"})
    assert plain.finish() == 0 and plain.out.read_text().startswith("Z\\xfcrich: Not listening")
    fields = json.loads(run(capsys, "status", rig.state, "--json")[1])
    assert (fields["status"], fields["zones"]["B"]["total_hits"]) == ("down", 25)


def test_a_report_counts_its_period_alone_and_lists_when_the_node_was_not_listening(
    tmp_path, browser, capsys
):
    changes = [
        (0.5, "critical", "6"),
        (0.6, "warning", "1"),
        (0.7, "clear", "1"),
        (2.0, "warning", "3"),
        (2.5, "clear", "3"),
        (4.0, "warning", None, "maintenance"),
        (4.25, "clear", None, "maintenance"),
        (9.5, "warning", "2"),
    ]
    alerts = [alert(n, START_S + day * DAY_S, *rest) for n, (day, *rest) in enumerate(changes, 1)]
    write_store(tmp_path, GRID_SITE, 50_000, alerts=alerts, listening=((0, 3), (3.75, 10)))
    report, period = tmp_path / "r.html", ("--since", "2023-11-16", "--until", "2023-11-24T01:00+01:00")
    status, said = run(capsys, "report", tmp_path, "-o", report, *period)
    assert status == 0 and "40,000 hits; alerts: 2 warning, 0 critical; listening for 87.5%" in said
    browser.open(report.as_uri())
    text = browser.text
    assert "2023-11-18 00:00:00\t2023-11-18 18:00:00\t18 h\tthe node was off" in text
    assert "2023-11-19 00:00:00\t2023-11-19 06:00:00\t6 h\tmaintenance" in text
    rows = re.findall(r"\n(\d)\t(clear|warning|critical)\t([\d,]+)\t(\S+)", text)
    assert [level for _, level, _, _ in rows] == ["clear", "clear", "warning", "clear", "clear", "critical"]
    counts = [int(row[2].replace(",", "")) for row in rows]
    assert sum(counts) == 36_000 and counts[2] == pytest.approx(16_000, rel=0.03)
    assert (
        float(rows[2][3]) == pytest.approx(1000 * counts[2], rel=0.01) and "4,000 rubbing (left out" in text
    )
    assert float(re.search(r"b-value (\S+) ±", text)[1]) == pytest.approx(1.2, abs=0.04)
    assert "reason 4" in text and "reason 8" not in text and browser.fits_its_width


def test_a_report_of_no_hits_is_written_and_a_mistaken_period_or_name_is_refused(tmp_path, capsys):
    write_store(tmp_path, GRID_SITE, 10)
    report = ("-o", tmp_path / "r.html")
    for options, words in (
        ((*report, "--since", "01/02/2024"), "--since 01/02/2024: write a time as"),
        ((*report, "--since", "1d", "--until", "2d"), "is empty"),
        (("-o", tmp_path / "store.sqlite"), "must end in .html"),
    ):
        status, said = run(capsys, "report", tmp_path, *options)
        assert status == 1 and words in said and not report[1].exists()
    assert (
        "0 hits; alerts: 0 warning, 0 critical; listening for 0%"
        in run(capsys, "report", tmp_path, *report, "--since", "24h")[1]
    )


def test_a_report_counts_hits_that_have_no_position_kind_or_features(tmp_path, capsys):
    write_store(tmp_path, GRID_SITE, 10)
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database, database:
        database.execute(
            "UPDATE hits SET x_mm = NULL, kind = NULL, amplitude_db = NULL, energy_eu = NULL WHERE number > 1"
        )
    assert "10 hits" in run(capsys, "report", tmp_path, "-o", tmp_path / "r.html")[1]
    page = (tmp_path / "r.html").read_text()
    assert page.count("<circle") == 1 and "By kind: 1 crack." in page


@pytest.mark.parametrize("truth", [0.6, 1.0, 2.0])
def test_the_b_value_is_right_though_weak_hits_are_missed_and_absent_for_too_few(truth):
    rng = np.random.default_rng(0)
    levels_db = 30 + rng.exponential(20 / truth / np.log(10), 400_000)
    levels_db = levels_db[levels_db > rng.normal(42, 1.5, len(levels_db))]
    found = b_value(np.bincount(levels_db.astype(int), minlength=AMPLITUDE_BINS))
    assert found.value == pytest.approx(truth, rel=0.03)
    assert b_value(np.bincount(levels_db[:40].astype(int), minlength=AMPLITUDE_BINS)) is None
