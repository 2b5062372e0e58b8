import random
import threading
from contextlib import closing
from dataclasses import replace
from itertools import islice
from select import POLLHUP, POLLIN

import numpy as np
import pytest
import vallenae
import waveline

from benchmarks.endurance import SPOTWAVE_SETUP, new_decoder, spotwave_frames
from edge.bundle import save_bundle
from edge.node.fit import spotwave_setup
from firmware_bridge.emulator import Terminal
from firmware_bridge.errors import UserError
from firmware_bridge.faults import Faults
from firmware_bridge.port import LinkError, Port
from firmware_bridge.replay import Replay
from firmware_bridge.spotwave.device import SpotWaveDevice
from firmware_bridge.spotwave.driver import SpotWaveDriver
from firmware_bridge.spotwave.parser import ReplyParser
from firmware_bridge.stream import BareHit, Heartbeat, Losses, Record
from tests.models import ACQUISITION, make_bundle, make_card, make_hits
from tests.rig import select

HITS = make_hits(12)
SAMPLES = [hit.tobytes() for hit in HITS.waveforms]
SPOTWAVE = ("--protocol", "spotwave")


def decode(chunks):
    losses = Losses()
    decoder = new_decoder("spotwave", losses)
    return [event for chunk in chunks for event in decoder.feed(chunk)] + decoder.finish(), losses


def payloads(events):
    return [event.payload for event in events if isinstance(event, Record)]


def one_hit():
    frames = list(spotwave_frames(HITS[:1]))
    return frames[0], frames[2]


def test_the_vendors_client_configures_the_emulator_and_acquires_hits(rig):
    rig.emulate(HITS, *SPOTWAVE, rate=50)
    with waveline.SpotWave(str(rig.port)) as device:
        device.set_threshold(100)
        device.set_ddt(500)
        device.set_status_interval(0.1)
        device.set_tr_enabled(True)
        device.set_tr_pretrigger(128)
        device.set_tr_postduration(896)
        device.set_filter(50e3, 500e3, 4)
        setup = device.get_setup()
        assert (setup.filter_highpass_hz, setup.tr_pretrigger_samples, setup.ddt_seconds) == (
            50e3,
            128,
            500e-6,
        )
        assert setup.adc_to_volts == pytest.approx(ACQUISITION.volts_per_count)
        with closing(device.acquire(raw=True)) as stream:
            records = list(islice(stream, 2 * len(HITS) + 4))
        assert not device.get_status().recording
        assert len(device.get_tr_snapshot(500).data) == 500
    waveforms = [record.data for record in records if isinstance(record, waveline.TRRecord)]
    hits = [record for record in records if getattr(record, "type", None) == "H"]
    assert np.array_equal(waveforms, HITS.waveforms[: len(waveforms), 0]) and len(waveforms) >= 6
    volts = waveforms[0] * ACQUISITION.volts_per_count
    assert hits[0].amplitude == pytest.approx(vallenae.features.peak_amplitude(volts))
    assert hits[0].energy == pytest.approx(vallenae.features.energy(volts, 2_000_000))
    assert hits[0].counts == vallenae.features.counts(volts, 100e-6)


def test_the_emulator_takes_impossible_settings_as_the_device_does(rig):
    rig.emulate(HITS, *SPOTWAVE)
    with waveline.SpotWave(str(rig.port)) as device:
        device.set_threshold(-5)
        device.set_tr_decimation(0)
        device.set_filter(400e3, 100e3, 4)
        setup = device.get_setup()
        assert (setup.threshold_volts, setup.tr_decimation, setup.filter_order) == (0, 1, 0)
        device.set_continuous_mode(True)
        device.set_ddt(10_000)
        device.set_tr_enabled(True)
        with closing(device.acquire()) as stream:
            assert (
                next(record for record in stream if isinstance(record, waveline.TRRecord)).samples == 20_000
            )


@pytest.mark.parametrize("step", [1, 100, 10**6])
def test_replies_decode_alike_however_they_are_cut(step):
    stream = b"".join(spotwave_frames(HITS))
    events, losses = decode(stream[at : at + step] for at in range(0, len(stream), step))
    assert payloads(events) == SAMPLES and losses == Losses()


def test_hit_lines_with_their_keys_in_any_order_read_as_the_usual_ones():
    rng, frames = random.Random(0), list(spotwave_frames(HITS))
    shuffled = [
        b"H %b\n" % b" ".join(rng.sample(frame.split()[1:], 9)) if frame.startswith(b"H ") else frame
        for frame in frames
    ]
    assert shuffled != frames
    assert ReplyParser(Losses()).feed(b"".join(shuffled)) == ReplyParser(Losses()).feed(b"".join(frames))


def test_a_waveform_at_full_scale_matches_its_hit_line():
    hits = replace(HITS[:5], waveforms=np.where(HITS.waveforms[:5] < -500, -32768, HITS.waveforms[:5]))
    events, losses = decode(spotwave_frames(hits))
    assert len(payloads(events)) == 5 and losses == Losses()


def test_a_waveform_that_comes_a_round_ahead_of_its_hit_is_joined():
    line, waveform = one_hit()
    assert payloads(decode([b"\n", waveform, b"\n", line, b"\n\n"])[0]) == SAMPLES[:1]


@pytest.mark.parametrize(
    ("old", "new"), [(b" A=", b" Q="), (b" A=1", b" A=7"), (b" E=", b" E=1"), (b" T=", b" T=9")]
)
def test_a_damaged_hit_line_is_counted_and_never_read_as_zero(old, new):
    line, waveform = one_hit()
    events, losses = decode([line.replace(old, new), b"\n", waveform, b"\n"])
    assert not events and losses.lost_hits == 1


def test_a_device_that_measures_energy_over_the_duration_alone_is_accepted():
    line, waveform = one_hit()
    fields = dict(word.split(b"=") for word in line.split()[1:])
    within = HITS.waveforms[0, 0, 128 : 129 + int(fields[b"D"])].astype(int)
    line = line.replace(b"E=" + fields[b"E"], b"E=%d" % (within @ within))
    assert payloads(decode([line, b"\n", waveform, b"\n"])[0]) == SAMPLES[:1]


def test_on_a_noisy_line_no_wrong_waveform_is_accepted_and_every_gap_is_counted():
    rng, faults = random.Random(0), Faults(flip=0.02, drop=0.02, junk=0.02)
    frames = list(spotwave_frames(HITS, repeat=100))
    events, losses = decode(
        frames[:30] + [faults.spoil(frame, rng) for frame in frames[30:-40]] + frames[-40:]
    )
    assert set(payloads(events)) == set(SAMPLES)
    assert len(payloads(events)) + losses.lost_hits == 1200 and 0 < losses.lost_hits < 180


def test_a_hit_whose_waveform_the_device_lost_is_kept_with_its_features():
    line, _ = one_hit()
    (hit,), losses = decode([line.replace(b"TRAI=1", b"TRAI=0"), b"\n\n"])
    assert isinstance(hit, BareHit) and hit.features["amplitude_db"] == pytest.approx(70, abs=0.2)
    assert losses.lost_waveforms == 1


def test_a_wrong_digit_in_a_status_record_does_not_move_the_clock():
    lines = [b"S T=%d A=9 D=1000000 E=4000000 TRAI=0\n" % ticks for ticks in (10**6, 92 * 10**5)]
    assert decode(lines)[0] == [Heartbeat(0.5, (2 * ACQUISITION.volts_per_count,)), Heartbeat(None, None)]


def with_settings(card, **settings):
    return replace(card, acquisition=replace(card.acquisition, **settings))


def with_window(card, **settings):
    window = replace(card.preprocessing.window, **settings)
    return replace(card, preprocessing=replace(card.preprocessing, window=window))


@pytest.mark.parametrize(
    ("card", "words"),
    [
        (make_card(channels=(1, 2)), "2 channels"),
        (with_window(make_card(), sample_rate_hz=1e7), "sample rate"),
        (with_window(make_card(), samples=150_000), "longer than it takes"),
        (with_settings(make_card(), pretrigger=3000), "pretrigger of 3000"),
        (with_settings(make_card(), band_hz=(1e5, 9e5)), "100–900 kHz"),
        (with_settings(make_card(), threshold_db=None), "no threshold"),
        (with_window(with_settings(make_card(), pretrigger=None), pretrigger=None), "no pretrigger"),
    ],
)
def test_a_bundle_that_the_device_cannot_feed_is_refused_with_the_cause(card, words):
    with pytest.raises(UserError, match=f"spotWave cannot feed.*{words}"):
        spotwave_setup(card)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"tr_pre_trig=128", b"tr_pre_trig=64", "tr_pre_trig 128, but reports 64"),
        (b"none-none kHz, order 0", b"90-none kHz, order 4", "filter"),
        (b"00.2E", b"00.21", "firmware"),
        (b"adc2uv=", b"adc3uv=", "unreadable"),
    ],
)
def test_settings_are_read_back_and_a_device_that_differs_is_refused(tmp_path, old, new, words):
    terminal, device, done = Terminal(tmp_path / "port"), SpotWaveDevice(Replay([HITS])), threading.Event()
    device.boot(0)
    port = Port(tmp_path / "port", 9600)

    def serve():
        while not done.is_set():
            if terminal.wait(0.05, POLLIN) & ~POLLHUP:
                terminal.write(b"".join(device.exchange(terminal.read(), 0)).replace(old, new))

    (server := threading.Thread(target=serve)).start()
    with closing(terminal), closing(port):
        try:
            with pytest.raises(LinkError, match=words):
                SpotWaveDriver(SPOTWAVE_SETUP, Losses()).start(port)
        finally:
            done.set()
            server.join()


def test_a_model_trained_on_one_of_many_sensors_runs_on_the_devices_only_input(rig):
    bundle = make_bundle(channels=(3,))
    save_bundle(rig.bundle, replace(bundle, card=with_settings(bundle.card, band_hz=(50e3, 500e3))))
    hits = make_hits(9, channels=3)
    node = rig.replay(hits, *SPOTWAVE, emulator=(*SPOTWAVE, "--channel", 3))
    assert [hit["zone"] for hit in node.logged("hit")] == list(hits.zone) and not node.logged("alert")


def test_a_device_that_restarts_unseen_is_set_up_again(rig):
    node = rig.replay(HITS, *SPOTWAVE, emulator=(*SPOTWAVE, "--restart-every", 6))
    assert [hit["zone"] for hit in node.logged("hit")] == list(HITS.zone)
    assert node.logged("health")[-1]["counters"]["restarts"] == 1


def test_a_device_that_never_answers_gets_a_message_and_blocks_nothing(rig):
    with closing(Terminal(rig.port)):
        node = rig.node(*SPOTWAVE)
        assert node.finish() == 1 and "does not answer as a spotWave" in node.said


def test_the_pulser_verifies_the_coupling_and_its_pulses_are_no_hits(rig):
    rig.config.write_text("[health]\npulse_interval_s = 0.3\n")
    rig.emulate(make_hits(60), *SPOTWAVE, rate=30)
    node = rig.node(*SPOTWAVE)
    node.wait_to_log("health", coupling="ok")
    node.wait_to_log("hit", 60)
    assert node.stop() == 0 and [hit["zone"] for hit in node.logged("hit")] == list(make_hits(60).zone)
    assert node.logged("health")[-1]["counters"]["pulses"] > 0 and not select(
        node.logged("alert"), type="system"
    )
