import os
import time
from contextlib import closing

import pytest

from firmware_bridge.cli import main
from firmware_bridge.native.decoder import NativeDecoder
from firmware_bridge.port import LinkError, Port, stable_name
from firmware_bridge.stream import Losses, Record
from tests.models import make_hits
from tests.rig import wait_for


def listen(path, count):
    """What a reader gets that never asks for anything."""
    decoder, records = NativeDecoder(Losses()), []
    with closing(Port(path, 115_200)) as port:

        def has_enough():
            records.extend(event for event in decoder.feed(port.read(0.05)) if isinstance(event, Record))
            return len(records) >= count

        wait_for(has_enough)
    return records


def test_a_passive_reader_gets_the_first_hit_and_a_new_reader_continues(rig):
    hits = make_hits(2000, samples=200)
    rows = {hit.tobytes(): row for row, hit in enumerate(hits.waveforms)}
    rig.emulate(hits, rate=50)
    first = [rows[record.payload] for record in listen(rig.port, 3)]
    assert first[:3] == [0, 1, 2] and rows[listen(rig.port, 1)[0].payload] > first[-1]


def test_the_emulator_paces_itself_since_a_pseudo_terminal_ignores_the_baud_rate(rig):
    rig.emulate(make_hits(5), "--baud", 115_200)
    started_s = time.monotonic()
    listen(rig.port, 5)
    assert (
        time.monotonic() - started_s > 1 + 0.9 * 5 * 2048 * 10 / 115_200
    )  # a floor, which load cannot break


def test_the_emulator_stays_up_when_done_and_removes_its_link_when_stopped(rig):
    emulator = rig.emulate(make_hits(2))
    listen(rig.port, 2)
    emulator.wait_to_say("sent 2 hits")
    assert emulator.popen.poll() is None and emulator.stop() == 0 and not rig.port.is_symlink()


def test_unplugging_gives_one_kind_of_error_and_closing_afterwards_gives_none(rig):
    emulator = rig.emulate(make_hits(2))
    port = Port(rig.port, 115_200)
    emulator.kill()
    with pytest.raises(LinkError, match="unplugged"):
        wait_for(lambda: port.read(0.05) is None)
    with pytest.raises(LinkError, match="unplugged"):
        port.write(b"x")
    port.close()


def test_waiting_on_a_quiet_port_is_one_sleep_and_no_loop_of_reads(rig, monkeypatch):
    rig.emulate(make_hits(2), "--protocol", "spotwave")
    with closing(Port(rig.port, 115_200)) as port, monkeypatch.context() as patch:
        patch.setattr(os, "read", lambda *_: pytest.fail("it read a quiet port"))
        assert port.read(0.1) == b""


def test_a_numbered_port_is_followed_by_its_stable_name(tmp_path):
    (tmp_path / "by-id").mkdir()
    for name in ("ttyACM0", "ttyACM1"):
        (tmp_path / name).touch()
    (tmp_path / "by-id" / "usb-front-end").symlink_to("../ttyACM0")
    assert stable_name(tmp_path / "ttyACM0", tmp_path / "by-id").name == "usb-front-end"
    assert stable_name(tmp_path / "ttyACM1", tmp_path / "by-id").name == "ttyACM1"


def test_the_link_never_replaces_a_file(rig):
    rig.port.write_text("notes")
    with pytest.raises(AssertionError, match="exists and is no symlink"):
        rig.emulate(make_hits(2))
    assert rig.port.read_text() == "notes"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--protocol", "spotwave"], "choose one with --channel"),
        (["--protocol", "spotwave", "--channel", "3"], "the hits have 2"),
        (["--channel", "1"], "is for --protocol spotwave"),
    ],
)
def test_options_that_do_not_fit_the_hits_are_refused(rig, capsys, options, words):
    assert main([str(rig.hit_file(make_hits(2, channels=2))), "--link", str(rig.port), *options]) == 1
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--rate=-1", "--rate=nan", "--rate=1,5", "--flip=2", "--repeat=1.5"])
def test_an_impossible_number_is_refused_by_its_options_name(capsys, option):
    with pytest.raises(SystemExit):
        main(["hits.npz", "--link", "port", option])
    assert f"{option.partition('=')[0]}: must be" in capsys.readouterr().err
