"""edge-node record: the plan, the judging of breaks, the dialogue, maintenance periods and checks."""

import subprocess
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from edge.cli import main
from edge.recording.breaks import Heard, Presses, RejectedError, pick_break
from edge.recording.plan import calibration_plan, check_plan
from edge.schema import build
from edge.site import Site
from firmware_bridge.hit_file import load_hits, save_hits
from firmware_bridge.native.device import describe
from firmware_bridge.stream import Record, payload_of
from tests.models import ZONES, make_hits
from tests.rig import select, wait_for

PLATE = """
[plate]
size_mm = [300, 100]
thickness_mm = 2
material = "steel"
[[sensors]]
position_mm = [20, 40]
"""
SITE = PLATE + "".join(
    f'[[zones.polygons]]\nname = "{zone}"\n'
    f"points_mm = [[{x}, 0], [{x + 100}, 0], [{x + 100}, 100], [{x}, 100]]\n"
    for zone, x in zip(ZONES, (0, 100, 200), strict=True)
)
# Hits then lie seconds apart by the front end's clock, and a test need not wait for that.
HURRIED = ("--clock-speed", 100)


def heard(time_s, amplitude_db=70.0, is_ringing=False):
    hit = make_hits(1, amplitude_db=amplitude_db)
    if is_ringing:
        hit = replace(hit, waveforms=np.roll(hit.waveforms, -200, axis=2))
    return Heard(time_s, Record(describe(hit), time_s, payload_of(describe(hit), hit, 0)))


@pytest.fixture
def record(rig):
    (rig.folder / "site.toml").write_text(SITE)
    rig.output = rig.folder / "calibration.npz"

    def record(*options):
        files = ("--site", rig.folder / "site.toml", "-o", rig.output, "--bundle", rig.bundle)
        return rig.command("record", *files, "--port", rig.port, *options, stdin=subprocess.PIPE)

    return record


def type_in(process, line):
    process.popen.stdin.write(f"{line}\n".encode())
    process.popen.stdin.flush()


def test_a_plain_zone_gets_a_square_grid_of_nine_points_and_a_blocked_one_moves_aside():
    plan = calibration_plan(build(Site, tomllib.loads(SITE)))
    assert [target.zone for target in plan] == list("A" * 9 + "B" * 9 + "C" * 9)
    assert [target.xy_mm for target in plan[9:18]] == [(x, y) for y in (17, 50, 83) for x in (117, 150, 183)]
    blocked = calibration_plan(build(Site, tomllib.loads(SITE.replace("[20, 40]", "[18, 48]"))))
    assert [place for place in range(27) if blocked[place] != plan[place]] == [3]


@pytest.mark.parametrize("seed", range(6))
def test_points_are_spread_inside_their_zone_and_clear_of_holes_fittings_and_sensors(seed):
    rng, table = np.random.default_rng(seed), tomllib.loads(PLATE)
    x = rng.uniform(80, 280)
    corners = {"triangle": [[0, 0], [x, 0], [0, 80]], "weld": [[0, 88], [300, 88], [300, 100], [0, 100]]}
    table["zones"] = {"polygons": [{"name": name, "points_mm": points} for name, points in corners.items()]}
    table["holes"] = [{"position_mm": [x / 3, 20], "diameter_mm": 22}]
    table["stiffeners"] = [{"from_mm": [x / 2, 0], "to_mm": [x / 2, 100], "width_mm": 8, "height_mm": 9}]
    site = build(Site, table)
    plan = calibration_plan(site)
    xy_mm = np.array([target.xy_mm for target in plan])
    assert site.zone_index(xy_mm).tolist() == [0] * 9 + [1] * 9
    assert np.linalg.norm(xy_mm - (x / 3, 20), axis=1).min() > 13 and np.abs(xy_mm[:, 0] - x / 2).min() > 6.9
    assert np.linalg.norm(xy_mm - (20, 40), axis=1).min() > 8
    assert np.sort(np.linalg.norm(xy_mm[:, None] - xy_mm, axis=2))[:, 1].min() > 8
    assert set(check_plan(("triangle", "weld"), site, None)) < set(plan)


def test_a_press_ends_with_a_lull_by_the_front_ends_clock_or_by_waiting():
    presses, hits = Presses(0.3, 1.0), [Heard(time_s, None) for time_s in (5.0, 5.1, 6.0)]
    assert presses.feed(hits, 100) == [hits[:2]]
    assert presses.feed([], 101) == [] and presses.feed([], 101.4) == [hits[2:]]


def test_a_touch_of_the_lead_and_the_plates_ringing_are_no_double_hit():
    press = [heard(0, 48), heard(0.2, 80), heard(0.2006, 74, is_ringing=True)]
    kept = pick_break(press, [], 1024)
    assert kept.amplitude_db == pytest.approx(80, abs=0.2) and not kept.is_clipped
    assert pick_break([heard(0, 100)], [], 1024).is_clipped


@pytest.mark.parametrize(
    ("press", "earlier_db", "words"),
    [
        ([heard(0), heard(0.04, 62)], [], "a double hit, 40 ms apart"),
        ([heard(0), heard(0.004, 76)], [], "a double hit, 4 ms apart"),
        ([heard(0, is_ringing=True)], [], "still ringing"),
        ([heard(0, 43)], [], "too weak"),
        ([heard(0, 55)], [85, 86, 87], "too weak"),
        ([Heard(0, None)], [], "lost a waveform"),
    ],
)
def test_a_press_that_is_no_clean_break_is_rejected_with_the_cause(press, earlier_db, words):
    with pytest.raises(RejectedError, match=words):
        pick_break(press, earlier_db, 1024)


def test_a_recording_survives_a_kill_resumes_undoes_skips_and_flags_clipping(rig, record):
    first, second = make_hits(4), make_hits(2, amplitude_db=100, seed=1)
    emulator = rig.emulate(first, *HURRIED, rate=50)
    recorder = record("--points", 4)
    recorder.wait_to_say("[5/12] Break a lead in zone B, at x 125, y 25 mm")
    assert "proposed threshold is 30 dB or more" in recorder.said and "set to 40 dB" in recorder.said
    type_in(recorder, "u")
    recorder.wait_to_say("undone: zone A, at x 75, y 75 mm")
    recorder.kill()
    emulator.stop()
    assert len(load_hits(rig.output)) == 3
    rig.emulate(second, *HURRIED, rate=50)
    recorder = record("--points", 4)
    recorder.wait_to_say("[6/12]")
    type_in(recorder, "s\nq")
    assert recorder.finish() == 0 and "[7/12]" in recorder.said and "CLIPPED" in recorder.said
    assert "5 of 12" in recorder.out.read_text() and "2 of them clipped" in recorder.out.read_text()
    hits = load_hits(rig.output)
    assert np.array_equal(hits.waveforms, np.concatenate([first.waveforms[:3], second.waveforms]))
    assert hits.xy_mm.tolist() == [[25, 25], [75, 25], [25, 75], [75, 75], [125, 25]]
    assert list(hits.zone) == list("AAAAB") and set(hits.kind) == {"lead-break"}
    assert hits.acquisition == first.acquisition


def test_a_double_hit_is_not_kept_and_other_settings_or_another_file_are_refused(rig, record):
    emulator = rig.emulate(make_hits(2), rate=0)
    recorder = record()
    recorder.wait_to_say("rejected: a double hit")
    type_in(recorder, "q")
    assert recorder.finish() == 1 and not rig.output.exists()
    hit = replace(make_hits(1), xy_mm=np.array([[50.0, 50]]), kind=np.array(["lead-break"]))
    save_hits(rig.output, replace(hit, acquisition=replace(hit.acquisition, threshold_db=45.0)))
    recorder = record()
    assert recorder.finish() == 1 and "threshold_db was 45.0 and is 40.0" in recorder.said
    emulator.stop()
    save_hits(rig.output, make_hits(3))
    recorder = record()
    assert recorder.finish() == 1 and "not recorded for this site" in recorder.said
    assert len(load_hits(rig.output)) == 3


def test_a_spotwave_is_set_from_the_site_with_a_threshold_above_its_noise(rig, record):
    (rig.folder / "site.toml").write_text(SITE + "[acquisition]\nthreshold_db = 10\n")
    rig.emulate(make_hits(1), "--protocol", "spotwave", "--repeat", 0, rate=2.5)
    recorder = record("--protocol", "spotwave", "--points", 1)
    assert recorder.finish() == 0, recorder.said
    hits = load_hits(rig.output)
    assert 27 <= hits.acquisition.threshold_db <= 33 and hits.acquisition.band_hz == (50e3, 500e3)
    assert len(hits) == 3 and 1022 <= hits.samples <= 1024 and hits.acquisition.pretrigger == 128


def test_a_running_node_lends_its_stream_and_those_hits_raise_no_alert(rig, record, capsys):
    rig.config.write_text("[rules.burst]\nhits = 1\n")
    emulator, node = rig.emulate(make_hits(1), "--detach-after", 0), rig.node()
    node.wait_to_log("health", status="up")
    recorder = record("--points", 1, "--double-s", 0.1)
    recorder.wait_to_say("[1/3]")
    rival = record()
    assert rival.finish() == 1 and "another edge-node record" in rival.said
    assert main(["status", "--state", str(rig.state)]) == 0 and "under maintenance" in capsys.readouterr().out
    emulator.stop()
    emulator = rig.emulate(make_hits(3), rate=1.5)
    assert recorder.finish() == 0, recorder.said
    assert np.array_equal(load_hits(rig.output).waveforms, make_hits(3).waveforms)
    begun, ended = node.wait_to_log("alert", 2, cause="maintenance")
    assert (begun["level"], ended["level"]) == ("warning", "clear") and begun["evidence"]["until"] > ended[
        "time"
    ]
    assert not select(node.logged("alert"), type="zone")
    assert rig.rows("hits WHERE kind = 'maintenance' AND zone IS NULL") == 3
    emulator.stop()
    rig.emulate(make_hits(1))
    node.wait_to_log("alert", type="zone")


def test_maintenance_ends_when_its_time_is_up_its_recorder_dies_or_the_node_restarts(rig, record):
    rig.emulate(make_hits(1), "--detach-after", 0)
    node = rig.node()
    node.wait_to_log("health", status="up")

    def endings(node, count):
        alerts = node.wait_to_log("alert", count, cause="maintenance", level="clear")
        return [alert["evidence"]["ended_because"] for alert in alerts]

    recorder = record("--minutes", 0.01)
    assert recorder.finish() == 1 and "the maintenance period has ended" in recorder.said
    recorder = record()
    recorder.wait_to_say("[1/27]")
    recorder.kill()
    assert endings(node, 2) == ["its time is up", "edge-node record has ended"]
    recorder = record()
    recorder.wait_to_say("[1/27]")
    node.kill()
    assert recorder.finish() == 1
    assert endings(rig.node(), 1) == ["the node has started again"]


@pytest.mark.parametrize(
    ("fresh", "status", "words"),
    [
        (make_hits(3), 0, "No drift found"),
        (make_hits(3, amplitude_db=58), 1, "DRIFTED: the sensitivity"),
        (make_hits(3, only="A"), 1, "DRIFTED: the structure has changed"),
    ],
)
def test_a_check_tells_a_sound_installation_from_a_drifted_sensor_or_structure(
    rig, record, fresh, status, words
):
    save_hits(rig.output, replace(make_hits(3), xy_mm=np.array([[50.0, 50], [150, 50], [250, 50]])))
    before = rig.output.read_bytes()
    rig.emulate(fresh, *HURRIED, rate=50)
    checker = record("--check", "--points", 1)
    assert checker.finish() == status and words in checker.out.read_text()
    assert rig.output.read_bytes() == before


def test_a_check_needs_only_the_running_node_even_for_a_model_without_a_site(rig):
    emulator, node = rig.emulate(make_hits(1), "--detach-after", 0), rig.node()
    node.wait_to_log("health", status="up")
    checker = rig.command(
        "record", "--check", "--points", 1, "--double-s", 0.1, "-o", rig.folder / "none.npz"
    )
    checker.wait_to_say("[1/3] Break a lead in zone A, where it was calibrated")
    emulator.stop()
    rig.emulate(make_hits(3), rate=1.5)
    assert checker.finish() == 0 and "3 of 3 breaks got their zone" in checker.out.read_text()
    wait_for(lambda: select(node.logged("alert"), cause="maintenance", level="clear"))
