"""edge-node ack, update and doctor."""

from dataclasses import replace

import pytest

from edge.bundle import load_bundle, save_bundle
from edge.cli import main
from edge.node.fit import spotwave_setup
from firmware_bridge.errors import UserError
from tests.models import ACQUISITION, make_bundle, make_card, make_hits
from tests.rig import select, wait_for

CRITICAL_AT_3 = '[rules.burst]\nhits = 3\nlevel = "critical"\n'


@pytest.fixture
def ask(rig, capsys):
    """Run a command in this process, and return its status and all that it printed."""

    def ask(name, *options):
        status = main([name, "--state", str(rig.state), *map(str, options)])
        return status, "".join(capsys.readouterr())

    return ask


def test_a_critical_alert_stays_through_silence_and_a_kill_until_it_is_acknowledged(rig, ask):
    rig.config.write_text(CRITICAL_AT_3)
    rig.emulate(make_hits(9), "--clock-speed", 100, rate=200)
    node = rig.node()
    raised = node.wait_to_log("alert", 3, level="critical")
    wait_for(lambda: node.logged("zone")[-1]["rules"]["burst"]["hits"] == 0)
    node.kill()
    node = rig.node()
    node.wait_to_log("zone", 3, level="critical")
    for options, words in (([], "several critical alerts stand"), (["D"], "'D' has no critical alert")):
        status, said = ask("ack", *options)
        assert status == 1 and words in said
    assert ask("ack", "B") == (0, f"acknowledged B ({raised[1]['id']})\n")
    (clear,) = node.wait_to_log("alert", level="clear")
    assert (clear["zone"], clear["evidence"]) == ("B", {"acknowledges": raised[1]["id"]})
    listed = ask("ack", "--list")[1]
    assert "A: 3 hits" in listed and "B:" not in listed
    assert ask("ack", "--all")[0] == 0 and len(node.wait_to_log("alert", 3, level="clear")) == 3


def test_commands_on_the_wrong_folder_say_how_to_find_the_node(rig, ask):
    for command in (["ack"], ["update", rig.bundle], ["update", "--rollback"]):
        status, said = ask(*command)
        assert status == 1 and "--config, --name or --state" in said
    assert not rig.state.exists()


def test_an_update_takes_effect_with_no_hit_lost_outlives_a_restart_and_rolls_back(rig, ask):
    new, original = rig.folder / "new.aez", rig.bundle.read_bytes()
    make_bundle(new, zones=("A", "middle", "C"))
    rig.emulate(make_hits(30), "--repeat", 0, rate=60)
    node = rig.node()
    node.wait_to_log("hit", zone="B")
    assert ask("update", "--rollback")[0] == 1 and ask("update", new)[0] == 0
    node.wait_to_log("hit", zone="middle")
    node.wait_to_log("health", model_version=load_bundle(new).version)
    assert node.stop() == 0 and node.logged("health")[-1]["counters"]["lost_hits"] == 0
    for zone in ("A", "B"):
        assert select(node.logged("zone"), zone=zone)[-1]["total_hits"] == len(
            select(node.logged("hit"), zone=zone)
        )
    node = rig.node()
    node.wait_to_log("hit", zone="middle")
    assert ask("update", "--rollback")[0] == 0
    node.wait_to_log("hit", zone="B")
    assert rig.bundle.read_bytes() == original


def test_a_bad_update_is_refused_and_the_old_bundle_stays(rig, ask):
    wrong, wide, cut, renamed = (rig.folder / f"{name}.aez" for name in ("wrong", "wide", "cut", "renamed"))
    bundle = make_bundle()
    save_bundle(wrong, replace(bundle, known_scores={"onnx": -bundle.known_scores["onnx"]}))
    make_bundle(wide, channels=(1, 2))
    make_bundle(renamed, zones=("X", "Y", "Z"))
    cut.write_bytes(rig.bundle.read_bytes()[:900])
    rig.config.write_text("[zones.A.burst]\nhits = 5\n")
    rig.emulate(make_hits(30), "--repeat", 0, rate=30)
    node = rig.node()
    node.wait_to_log("hit")
    for path, words in (
        (wrong, "known-answer"),
        (wide, "cannot feed"),
        (cut, "corrupt"),
        (renamed, "zones.A"),
    ):
        status, said = ask("update", path)
        assert status == 1 and words in said
    assert node.stop() == 0 and {row["model"] for row in rig.query("SELECT model FROM hits")} == {
        bundle.version
    }
    assert not list(rig.state.glob("*.aez"))


def test_an_update_sets_a_spotwave_up_anew_and_a_damaged_one_falls_back_with_an_alert(rig, ask):
    bundle, new, protocol = make_bundle(), rig.folder / "new.aez", ("--protocol", "spotwave")
    card = replace(bundle.card, acquisition=replace(ACQUISITION, threshold_db=46.0))
    save_bundle(new, replace(bundle, card=card))
    rig.emulate(make_hits(30), *protocol, "--repeat", 0, rate=30)
    node = rig.node(*protocol)
    node.wait_to_log("hit")
    assert ask("update", new)[0] == 0
    wait_for(lambda: rig.rows("""descriptions WHERE json LIKE '%"threshold_db":46%'"""))
    assert node.stop() == 0 and not select(node.logged("alert"), type="system")
    (rig.state / f"bundle-{load_bundle(new).version}.aez").write_bytes(b"torn")
    node = rig.node(*protocol, "--max-hits", 1)
    assert node.finish() == 0 and select(node.logged("alert"), cause="bundle")
    assert node.logged("health")[-1]["model_version"] == bundle.version


def verdicts(report):
    return {line.split()[1]: line.split()[0] for line in report.splitlines()}


@pytest.mark.parametrize("protocol", ["native", "spotwave"])
def test_doctor_passes_a_sound_setup_and_leaves_a_running_nodes_port_alone(rig, ask, protocol):
    rig.emulate(make_hits(30), "--protocol", protocol, "--repeat", 0)
    options = ["--bundle", rig.bundle, "--port", rig.port, "--protocol", protocol]
    status, report = ask("doctor", *options, "--mqtt", rig.broker().start().url)
    assert status == 0 and list(verdicts(report)) == [
        "runtime",
        "bundle",
        "port",
        "broker",
        "clock",
        "disk",
        "store",
    ]
    assert "1 channel(s) at 2,000,000 Hz" in report and "accepts the node" in report
    rig.node("--protocol", protocol).wait_to_log("hit")
    wait_for(lambda: "in use by the running node" in ask("doctor", *options)[1])


def test_doctor_names_each_fault_with_its_mend(rig, ask, monkeypatch):
    rig.state.mkdir()
    (rig.state / "store.sqlite").write_text("not a database" * 99)
    rig.bundle.write_bytes(b"torn")
    monkeypatch.setattr("edge.node.doctor.time.time", lambda: 1000.0)
    monkeypatch.setattr("edge.node.doctor.installed_package", lambda _: None)
    monkeypatch.setattr("edge.node.doctor.LOW_DISK_BYTES", 1 << 60)
    status, report = ask("doctor", "--bundle", rig.bundle, "--port", rig.port, "--mqtt", rig.broker().url)
    assert status == 1 and set(verdicts(report).values()) == {"FAIL"}
    for mend in (
        "install onnxruntime",
        "export it again",
        "plug the front end in",
        "--mqtt",
        "set-ntp",
        "delete",
    ):
        assert mend in report


def test_doctor_outlives_a_runtime_that_dies_on_an_illegal_instruction(rig):
    (rig.folder / "onnxruntime.py").write_text(
        "import resource, signal\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "signal.raise_signal(signal.SIGILL)\n"
    )
    doctor = rig.command("doctor", env={"PYTHONPATH": str(rig.folder)})
    assert doctor.finish() == 1 and "crashes on this CPU (Illegal instruction)" in doctor.out.read_text()


def test_a_node_whose_runtime_gives_other_answers_than_at_export_does_not_start(rig):
    bundle = make_bundle()
    save_bundle(rig.bundle, replace(bundle, known_scores={"onnx": bundle.known_scores["onnx"] / 2}))
    node = rig.node()
    assert node.finish() == 1 and "known-answer check failed" in node.said


def test_levels_with_an_unknown_gain_never_set_a_spotwave_and_locate_says_so(rig, capsys):
    unknown = replace(ACQUISITION, threshold_db=80.0, calibrated=False)
    card = replace(make_card(), acquisition=unknown)
    with pytest.raises(UserError, match="unknown gain; set threshold_db"):
        spotwave_setup(card)
    assert spotwave_setup(card, 40.0).thr == 100
    file = rig.hit_file(replace(make_hits(3), acquisition=unknown))
    assert main(["locate", str(rig.bundle), str(file)]) == 0 and "uncalibrated" in capsys.readouterr().err
