import re
from pathlib import Path

import pytest

from edge.node.broker_address import PASSWORD_VARIABLE, broker_address
from edge.node.config import MqttSettings, load_config
from edge.node.rule_settings import DEFAULT_RULES
from firmware_bridge.errors import UserError

ROOT = Path(__file__).parents[1]


def load(tmp_path, text, **options):
    (tmp_path / "node.toml").write_bytes(text.encode())
    return load_config(tmp_path / "node.toml", options)


def rules_of(config, zones=("1", "2")):
    return config.rules_for(zones)


def test_options_override_the_file_whose_paths_are_relative_to_it(tmp_path):
    text = '\ufeffName = "mast"\r\nbundle = "b.aez"\r\nport = "/dev/x"\r\n[mqtt]\r\nusername = "u"\r\n'
    config = load(tmp_path, text, port="other", name=None, mqtt_url="mqtt://h")
    assert (config.name, config.bundle, config.port) == ("mast", str(tmp_path / "b.aez"), "other")
    assert (config.mqtt.url, config.mqtt.username) == ("mqtt://h", "u")


def test_the_default_state_folder_is_the_users_and_no_name_leaves_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert load_config(None, {"name": "../a/b"}).state_folder.parent == tmp_path / "aezone"


def test_a_rule_for_one_zone_leaves_the_other_rules_and_zones_as_they_were(tmp_path):
    text = "[rules.burst]\nwindow_s = 5\n[zones.2.burst]\nhits = 3\n[unlocated.growth]\nenabled = false\n"
    rules = rules_of(load(tmp_path, text))
    assert [(rules[zone]["burst"].window_s, rules[zone]["burst"].hits) for zone in "12"] == [(5, 20), (5, 3)]
    assert rules["2"].keys() == DEFAULT_RULES.keys() and "growth" not in rules[None]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('prot = "x"', "did you mean 'port'"),
        ("[rules.brust]\nhits = 5", "did you mean 'burst'"),
        ("[rules.burst]\nhit = 5", "did you mean 'hits'"),
        ("[rules.burst]\nwindow_s = 0", "window_s must be above 0"),
        ("[rules.mine]\nwindow_s = 5", "needs window_s, and hits"),
        ("[zones.7.burst]\nhits = 5", r"\[zones.7\] is no zone"),
        ("[store]\nlimit_mb = 0", "limit_mb"),
        ('name = ".."', "name must be"),
        ("format_version = 2", "newer"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, text, words):
    with pytest.raises(UserError, match=words):
        rules_of(load(tmp_path, text))


def test_every_example_in_the_manual_is_a_valid_file(tmp_path):
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("node.md", "alerts.md", "messages.md"))
    examples = re.findall(r"```toml\n(.*?)```", pages, re.DOTALL)
    assert len([load(tmp_path, example) for example in examples]) >= 3


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (MqttSettings("broker:1883"), "must look like"),
        (MqttSettings("mqtt://broker:port"), "must look like"),
        (MqttSettings("mqtt://me:hunter2@broker"), PASSWORD_VARIABLE),
        (MqttSettings("mqtt://broker", ca_file="ca.pem"), "write mqtts://"),
        (MqttSettings("mqtts://broker", ca_file="missing.pem"), "missing.pem"),
    ],
)
def test_a_wrong_broker_is_refused_and_no_password_is_repeated(settings, words):
    with pytest.raises(UserError, match=words) as refusal:
        broker_address(settings)
    assert "hunter2" not in str(refusal.value)


def test_a_password_file_saved_by_windows_holds_the_same_password(tmp_path):
    (tmp_path / "password").write_bytes("\ufeffpäss word\r\n".encode())
    address = broker_address(MqttSettings("mqtt://me@broker", password_file=str(tmp_path / "password")))
    assert address.password == "päss word".encode() and "word'" not in repr(address)
