"""The node and a real mosquitto."""

import random
import signal
import subprocess
import sys

import pytest

from edge.node.broker_address import PASSWORD_VARIABLE, broker_address
from edge.node.config import MqttSettings
from edge.node.mqtt import Broker
from tests.models import make_hits
from tests.rig import select, wait_for

BURST = make_hits(25, only="B")


def test_the_broker_gets_the_messages_of_the_log_and_retains_zones_and_health(rig):
    broker = rig.broker().start()
    subscriber = broker.subscribe()
    node = rig.replay(BURST, "--mqtt", broker.url)
    wait_for(lambda: select(subscriber.received("health"), status="down"))
    for level in ("hit", "alert"):
        assert subscriber.received(level) == node.logged(level) != []
    assert {message.qos for message in subscriber.messages if message.topic == "aezone/n/alert"} == {1}
    late = broker.subscribe()
    wait_for(lambda: len(late.messages) == 4)
    assert select(late.received("zone"), zone="B", level="warning", total_hits=25)
    assert late.received("health") == node.logged("health")[-1:]


def test_the_last_will_says_that_a_killed_node_is_down(rig):
    broker = rig.broker().start()
    subscriber = broker.subscribe("aezone/n/health")
    rig.emulate(make_hits(1))
    node = rig.node("--mqtt", broker.url)
    wait_for(lambda: select(subscriber.received("health"), status="up"))
    node.kill()
    wait_for(lambda: select(subscriber.received("health"), status="down"))
    late = broker.subscribe("aezone/n/health")
    assert wait_for(lambda: late.received("health"))[0]["status"] == "down"


def test_alerts_raised_offline_arrive_once_each_and_wait_for_a_subscriber(rig):
    broker = rig.broker()
    offline = rig.replay(make_hits(60), "--mqtt", broker.url)
    assert "left in the outbox for the next run: 3" in offline.said
    assert offline.logged("health")[-1]["counters"]["shed_messages"] == 60
    broker.start()
    assert "left in the outbox for the next run: 3" in rig.replay(make_hits(1), "--mqtt", broker.url).said
    subscriber = broker.subscribe()
    for runs in (1, 2):
        rig.replay(make_hits(1), "--mqtt", broker.url)
        wait_for(lambda: len(subscriber.received("hit")) == runs)  # noqa: B023
    assert subscriber.received("alert")[:3] == offline.logged("alert")
    assert len({alert["id"] for alert in subscriber.received("alert")}) == len(subscriber.received("alert"))


@pytest.mark.parametrize("is_node_killed", [False, True])
def test_an_alert_that_a_broker_accepted_just_before_it_died_is_sent_again(rig, is_node_killed):
    broker = rig.broker().start()
    subscriber = broker.subscribe()
    rig.emulate(BURST)
    patient = (
        "import sys; from edge.cli import main; from edge.node import courier;"
        "courier.IN_DOUBT_S = 600; sys.exit(main())"
    )
    options = ["--bundle", rig.bundle, "--port", rig.port, "--state", rig.state, "--mqtt", broker.url]
    node = rig.start([sys.executable, "-c", patient, "run", *options])
    (alert,) = wait_for(lambda: subscriber.received("alert"))
    wait_for(lambda: rig.rows("hits") == len(BURST))
    subscriber.close()
    broker.process.kill()
    if is_node_killed:
        node.kill()
        rig.node("--mqtt", broker.url)
    fresh = broker.start().subscribe()
    assert wait_for(lambda: fresh.received("alert"))[0] == alert


def test_an_alert_that_the_acl_forbids_stays_in_the_outbox_and_is_reported(rig):
    acl = rig.folder / "acl"
    acl.write_text("topic readwrite aezone/n/health\ntopic read aezone/#\n")
    broker = rig.broker("allow_anonymous true", f"acl_file {acl}").start()
    subscriber = broker.subscribe()
    rig.emulate(BURST)
    node = rig.node("--mqtt", broker.url)
    health = wait_for(lambda: select(subscriber.received("health"), status="degraded"))[0]
    assert "refuses alerts" in health["problems"][0] and health["backlog"]["alerts"] == 1
    broker.process.stop()
    acl.write_text("topic readwrite aezone/#\n")
    broker.start()
    assert wait_for(lambda: subscriber.received("alert"))[0] == node.logged("alert")[0]


def test_messages_of_every_length_and_an_alert_between_them_arrive_whole_through_a_full_socket(rig):
    mosquitto = rig.broker("allow_anonymous true", "max_queued_messages 0").start()
    subscriber = mosquitto.subscribe("#")
    broker = Broker(broker_address(MqttSettings(mosquitto.url)), "node", None, lambda _: None)
    broker.wait(60)
    rng, sent = random.Random(0), []
    # The header's length field grows at 128, 16,384 and 2,097,152 bytes.
    sizes = [size - 8 + step for size in (1 << 7, 1 << 14, 1 << 21) for step in (-1, 0)]
    mosquitto.process.popen.send_signal(signal.SIGSTOP)
    while broker.publish("zoné", payloads := [rng.randbytes(size) for size in sizes[:4]]):
        sent += payloads
    broker.send("alert", "behind the backlog")
    mosquitto.process.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: broker.service() or not broker.is_congested)
    large = [rng.randbytes(size) for size in sizes[4:]]
    assert broker.publish("zoné", large)
    sent += [b"behind the backlog", *large]
    wait_for(lambda: broker.service() or len(subscriber.messages) == len(sent))
    assert [message.payload for message in subscriber.messages] == sent
    assert broker.connections == 1


def test_an_exception_in_a_callback_leads_to_a_new_connection(rig, monkeypatch):
    address = broker_address(MqttSettings(rig.broker().start().url))
    said = []
    broker = Broker(address, "node", None, said.append)
    with monkeypatch.context() as patch:
        patch.setattr(broker, "_on_receipt", lambda *_: 1 / 0)
        broker.wait(60)
    broker.send("topic", "payload")
    wait_for(lambda: broker.service() or broker.connections == 2)
    assert "division by zero" in said[0]


@pytest.fixture
def secure(rig):
    """A broker that wants TLS and a password, and the certificate that it signed itself."""
    key, certificate, passwords = (rig.folder / name for name in ("key.pem", "ca.pem", "passwords"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "node", "hunter2"], check=True)
    return rig.broker(
        f"certfile {certificate}", f"keyfile {key}", f"password_file {passwords}"
    ).start(), certificate


def test_alerts_travel_over_tls_with_a_password_from_a_file_or_the_environment(rig, secure, monkeypatch):
    broker, certificate = secure
    subscriber = broker.subscribe(login=("node", "hunter2"), ca_file=certificate)
    options = ["--mqtt", f"mqtts://node@127.0.0.1:{broker.port}", "--mqtt-ca-file", certificate]
    (rig.folder / "password").write_text("hunter2\n")
    rig.replay(BURST, *options, "--mqtt-password-file", rig.folder / "password")
    monkeypatch.setenv(PASSWORD_VARIABLE, "hunter2")
    node = rig.replay(make_hits(25, only="C"), *options)
    wait_for(lambda: [alert["zone"] for alert in subscriber.received("alert")] == ["B", "C"])
    assert "hunter2" not in node.said + node.out.read_text()


@pytest.mark.parametrize(
    ("host", "is_trusted", "password", "words"),
    [
        ("127.0.0.1", False, "hunter2", "certificate is not trusted"),
        ("localhost", True, "hunter2", "certificate is not trusted"),
        ("127.0.0.1", True, "wrong", "check the user name and the password"),
    ],
)
def test_a_wrong_certificate_or_password_is_named(secure, monkeypatch, host, is_trusted, password, words):
    monkeypatch.setenv(PASSWORD_VARIABLE, password)
    settings = MqttSettings(
        f"mqtts://node@{host}:{secure[0].port}", ca_file=str(secure[1]) if is_trusted else None
    )
    broker = Broker(broker_address(settings), "node", None, lambda _: None)
    broker.wait(60)
    assert not broker.is_connected and words in broker.problem
