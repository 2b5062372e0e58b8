"""A node that cannot hear must never look like a quiet structure."""

import os
import resource
import signal
import socket
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from edge.node.config import HealthSettings
from edge.node.ledger import Ledger
from edge.node.sensor import SensorCheck
from edge.node.watchdog import Watchdog
from firmware_bridge.link import Link
from firmware_bridge.stream import Description, Losses, Record
from tests.models import ACQUISITION, make_hits
from tests.rig import PATIENCE_S, select, wait_for

PULSER = Description(ACQUISITION, has_pulser=True)


class Reports:
    """Stands in for the system alerts."""

    def __init__(self):
        self.standing = {}

    def report(self, cause, reason, **_):
        self.standing = {key: text for key, text in (self.standing | {cause: reason}).items() if text}


@pytest.fixture
def sensor(tmp_path):
    with closing(Ledger(tmp_path, 10**7)) as ledger:
        reports = Reports()
        check = SensorCheck(HealthSettings(), ledger, reports)
        check.describe(PULSER, (1,))
        hear(check, 5e-6)
        yield check, reports


def hear(check, rms_volts):
    for _ in range(5):
        check.hear_noise((rms_volts,))


def pulse(check, counts, start_s):
    """Answer every pulse that is asked for in ten seconds; `None` is no answer."""
    for now_s in np.arange(start_s, start_s + 10, 0.25):
        if check.is_pulse_due(now_s) and counts is not None:
            check.hear_pulse(Record(PULSER, 0.0, counts.astype(np.int16).tobytes()), now_s)


@pytest.mark.parametrize(
    ("rms_volts", "words"), [(0, "dead"), (5e-7, "dead or detached"), (1e-4, "deafened")]
)
def test_noise_far_from_that_at_commissioning_is_reported_until_it_returns(sensor, rms_volts, words):
    check, reports = sensor
    hear(check, 3e-6)
    assert not reports.standing
    hear(check, rms_volts)
    assert words in reports.standing["sensor"]
    hear(check, 5e-6)
    assert not reports.standing


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        (make_hits(1, amplitude_db=60).waveforms, "is 60 dB, and was 70 dB"),
        (make_hits(1, only="C").waveforms, "another spectrum"),
        (None, "no response"),
    ],
)
def test_a_pulse_response_unlike_that_at_commissioning_is_reported(sensor, counts, words):
    check, reports = sensor
    pulse(check, make_hits(1).waveforms, 0)
    pulse(check, make_hits(1, amplitude_db=68, seed=1).waveforms, 4000)
    assert check.coupling == "ok" and not reports.standing
    pulse(check, counts, 8000)
    assert check.coupling == "failed" and words in reports.standing["coupling"]
    check.recommission()
    hear(check, 5e-6)
    pulse(check, make_hits(1, amplitude_db=60).waveforms, 8020)
    assert check.coupling == "ok" and not reports.standing


def test_mere_noise_is_never_taken_as_the_pulse_response_to_compare_with(sensor):
    check, _ = sensor
    pulse(check, np.random.default_rng(0).normal(0, 3, 2048), 0)
    assert check.coupling == "unverified" and "does not hear" in check.coupling_note


def test_health_gives_noise_clipping_and_disk_and_says_that_coupling_is_unverified(rig):
    health = rig.replay([make_hits(3), make_hits(2, amplitude_db=100)]).logged("health")[-1]
    assert health["noise_db"] == pytest.approx(20 * np.log10(3 * 1.74), abs=2)
    assert health["counters"]["clipped_hits"] == 2 and health["disk"]["free_mb"] > 0
    assert (health["status"], health["coupling"]) == ("down", "unverified")


def test_a_silent_front_end_raises_an_alert_that_clears_when_it_is_heard_again(rig):
    rig.config.write_text("[health]\nsilent_s = 2\n")
    emulator = rig.emulate(make_hits(3))
    node = rig.node()
    node.wait_to_log("health", status="up")
    emulator.popen.send_signal(signal.SIGSTOP)
    node.wait_to_log("alert", type="system", cause="silent", level="warning")
    node.wait_to_log("health", status="degraded")
    emulator.popen.send_signal(signal.SIGCONT)
    node.wait_to_log("alert", cause="silent", level="clear")
    assert node.stop() == 0 and rig.rows("listening") >= 2


def test_an_unattended_node_waits_for_a_missing_port_and_says_so(rig):
    rig.config.write_text("unattended = true\n[health]\nsilent_s = 2\n")
    node = rig.node("--max-hits", 3)
    assert "no such port" in node.wait_to_log("alert", cause="silent")[0]["reason"]
    rig.emulate(make_hits(3))
    assert node.finish() == 0 and len(node.logged("hit")) == 3


def test_a_sensor_that_comes_off_raises_alerts_on_its_noise_and_its_pulse_response(rig):
    options = ("--protocol", "spotwave")
    emulator, node = rig.emulate(make_hits(3), *options), rig.node(*options)
    node.wait_to_log("health", coupling="ok")
    wait_for(lambda: rig.rows("state WHERE key = 'baselines' AND json LIKE '%noise%'"))
    emulator.stop()
    assert node.stop() == 0
    rig.emulate(make_hits(3), *options, "--detach-after", 0)
    node = rig.node(*options)
    for cause in ("sensor", "coupling"):
        assert "detached" in node.wait_to_log("alert", type="system", cause=cause)[0]["reason"]
    assert rig.command("ack", "--recommission").finish() == 0
    node.wait_to_log("alert", 2, level="clear")


def test_a_second_process_that_takes_bytes_from_the_port_raises_an_alert(rig):
    rig.emulate(make_hits(30), "--repeat", 0, rate=300)
    node = rig.node()
    node.wait_to_log("hit")
    with open(os.open(rig.port, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK), "rb", 0) as port:  # noqa: PTH123
        wait_for(
            lambda: [port.read(100) for _ in range(5000)] and select(node.logged("alert"), cause="losses")
        )
    assert node.stop() == 0 and node.logged("health")[-1]["counters"]["lost_hits"] >= 5


def test_a_full_disk_raises_an_alert_and_no_alert_or_hit_row_is_lost(rig):
    broker = rig.broker().start()
    subscriber = broker.subscribe()
    node = rig.node("--unattended", "--mqtt", broker.url, "--log", os.devnull)
    node.wait_to_say("listening on")
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    rig.emulate(make_hits(25, only="A"), rate=100)
    wait_for(lambda: select(subscriber.received("alert"), cause="disk", level="warning"))
    wait_for(lambda: select(subscriber.received("alert"), zone="A") and len(subscriber.received("hit")) == 25)
    assert rig.rows("hits") == 0
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert node.stop() == 0 and rig.rows("hits") == 25 and rig.rows("alerts") >= 2


def test_a_nearly_full_disk_raises_an_alert_ahead_of_any_loss(rig):
    rig.emulate(make_hits(3))
    crowded = (
        "import sys; from edge.cli import main; from edge.node.ledger import Ledger;"
        "Ledger.free_bytes = lambda _: 10**7; sys.exit(main())"
    )
    options = ["--bundle", rig.bundle, "--port", rig.port, "--state", rig.state, "--max-hits", 3]
    node = rig.start([sys.executable, "-c", crowded, "run", *options])
    assert node.finish() == 0 and rig.rows("waveforms") == 3
    assert "10 MB free" in select(node.logged("alert"), cause="space")[0]["reason"]


def test_a_log_that_cannot_be_written_raises_an_alert_and_its_alerts_are_logged_later(rig):
    rig.emulate(make_hits(20, only="A"))
    node = rig.node("--log", "/dev/full", "--max-hits", 20)
    assert node.finish() == 1 and "the log cannot be written" in node.said and rig.rows("hits") == 20
    alerts = rig.replay(make_hits(1)).logged("alert")
    assert select(alerts, zone="A") and select(alerts, cause="log")


def test_a_corrupt_store_raises_a_critical_alert_and_the_node_goes_on(rig):
    rig.state.mkdir()
    (rig.state / "store.sqlite").write_bytes(b"\xff" * 20_000)
    (alert,) = rig.replay(make_hits(3)).logged("alert")
    assert (alert["type"], alert["cause"], alert["level"], rig.rows("hits")) == (
        "system",
        "store",
        "critical",
        3,
    )
    assert rig.command("ack", "store").finish() == 0
    assert [alert["level"] for alert in rig.replay(make_hits(1)).logged("alert")] == ["clear"]


def test_under_overload_messages_then_waveforms_are_shed_and_no_hit_row(rig):
    broker = rig.broker().start()
    rig.config.write_text("[health]\ninterval_s = 0.25\n")
    hits = make_hits(6, samples=2560)  # at a rate that the node must convert, which is slow
    hits = replace(hits, acquisition=replace(ACQUISITION, sample_rate_hz=4.9e6, pretrigger=320))
    rig.emulate(hits, "--repeat", 0, rate=1e6)
    node = rig.node("--mqtt", broker.url)
    wait_for(lambda: node.wait_to_log("health")[-1]["counters"]["shed_waveforms"])
    assert node.stop() == 0 and select(node.logged("alert"), cause="overload")
    counts = [health["counters"] for health in node.logged("health")]
    assert all(count["shed_messages"] >= count["shed_waveforms"] for count in counts)
    assert rig.rows("hits") == counts[-1]["hits"] == len(node.logged("hit")) and counts[-1]["lost_hits"] == 0
    assert rig.rows("waveforms") + rig.rows("evidence") == counts[-1]["hits"] - counts[-1]["shed_waveforms"]


@pytest.fixture
def systemd(monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0aezone-test-{os.getpid()}")
        listener.settimeout(PATIENCE_S)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@aezone-test-{os.getpid()}")
        monkeypatch.setenv("WATCHDOG_USEC", "400000")
        yield listener


def test_systemd_hears_that_the_node_is_ready_and_making_progress(rig, systemd):
    rig.emulate(make_hits(3))
    rig.node()
    assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_the_watchdog_starves_when_the_link_hangs(systemd):
    watchdog = Watchdog()
    for now_s in range(1, 9):
        watchdog.feed(now_s, link_progress_s=0.5)
    watchdog.notify("END")
    assert [systemd.recv(99) for _ in range(2)] == [b"WATCHDOG=1", b"END"]


def test_a_bug_in_the_links_thread_ends_the_node_and_is_never_silent(rig):
    class Broken:
        def start(self, port):
            return []

        stop = start

        def read(self, port):
            raise ZeroDivisionError

    rig.emulate(make_hits(1))
    link = Link(rig.port, 9600, Broken(), Losses())
    link.start()
    with pytest.raises(ZeroDivisionError):
        link.take(PATIENCE_S, 1)
    link.stop()
