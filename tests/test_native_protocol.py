import random
import re
import struct
from dataclasses import replace
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest

from benchmarks.endurance import native_frames
from firmware_bridge.hits import Acquisition, Hits
from firmware_bridge.native.decoder import NativeDecoder
from firmware_bridge.native.device import describe
from firmware_bridge.native.frames import HEADER_BYTES, Frame, Kind, encode, pack_description
from firmware_bridge.stream import Description, Fault, Heartbeat, Losses, Record, Restart, hits_from
from tests.models import ACQUISITION, make_hits


def decode(*chunks):
    losses = Losses()
    decoder = NativeDecoder(losses)
    return [event for chunk in chunks for event in decoder.feed(chunk)], losses


def payloads(events):
    return [event.payload for event in events if isinstance(event, Record)]


def description_frame(description=None, **fields):
    payload = pack_description(description or Description(ACQUISITION), 1000)
    return encode(Frame(Kind.DESCRIPTION, payload=payload, **fields))


def hit_frame(sequence, payload=None, **fields):
    payload = struct.pack("<h", sequence % 1000) * 40 if payload is None else payload
    return encode(Frame(Kind.HIT, sequence=sequence, ticks=sequence, payload=payload, **fields))


def test_the_example_in_the_manual_decodes_as_it_says():
    page = (Path(__file__).parents[1] / "docs" / "front-ends.md").read_text()
    example = re.search(r"```hex\n(.*?)```", page, re.DOTALL)[1]
    stream = bytes.fromhex(re.sub(r"#.*", "", example))
    (description, record), losses = decode(stream)
    assert description.acquisition == Acquisition(2e6, 1e-6, 1, 40.0)
    assert hits_from(description, [record.payload]).waveforms.tolist() == [[[3, 120, -250, 17]]]
    assert record.device_s == 1.5 and losses == Losses()
    assert stream[32:36] == struct.pack("<I", crc32(stream[:32]))


@pytest.mark.parametrize("step", [1, 7, 4096, 10**6])
def test_a_stream_decodes_alike_however_it_is_cut(step):
    hits = make_hits(4, channels=3, samples=200)
    hits = replace(hits, channel_delay_s=np.random.default_rng(0).uniform(0, 1e-4, (4, 3)))
    stream = b"".join(native_frames(hits))
    events, losses = decode(*(stream[at : at + step] for at in range(0, len(stream), step)))
    decoded = hits_from(events[0], payloads(events))
    assert np.array_equal(decoded.waveforms, hits.waveforms)
    assert np.array_equal(decoded.channel_delay_s, hits.channel_delay_s)
    assert decoded.acquisition == hits.acquisition and losses == Losses()


def test_unknown_settings_stay_unknown_and_floats_stay_exact():
    hits = Hits(
        np.random.default_rng(0).normal(size=(2, 16, 9)).astype(np.float32), Acquisition(1e7 / 3, 0.1)
    )
    events, _ = decode(*native_frames(hits))
    assert events[0].acquisition == hits.acquisition
    assert np.array_equal(hits_from(events[0], payloads(events)).waveforms, hits.waveforms)


def test_any_flipped_or_lost_byte_costs_that_hit_alone():
    frames = [hit_frame(number) for number in range(3)]
    expected = [frames[0][HEADER_BYTES:-4], frames[2][HEADER_BYTES:-4]]
    for at in range(len(frames[1])):
        head, tail = frames[1][:at], frames[1][at + 1 :]
        for damaged in (head + bytes([frames[1][at] ^ 1 << at % 8]) + tail, head + tail, head):
            events, losses = decode(description_frame() + frames[0] + damaged + frames[2], b"")
            assert payloads(events) == expected and losses.lost_hits == 1


def test_one_frames_header_does_not_pass_with_anothers_payload():
    spliced = hit_frame(0)[:HEADER_BYTES] + hit_frame(1)[HEADER_BYTES:]
    assert not payloads(decode(description_frame(), spliced, b"")[0])


def test_samples_that_spell_a_frame_are_only_samples():
    inner = hit_frame(5)
    stream = description_frame() + hit_frame(0, inner)
    assert payloads(decode(*(bytes([byte]) for byte in stream))[0]) == [inner]


def test_a_long_frame_cut_short_holds_up_nothing_once_the_line_is_quiet():
    events, losses = decode(description_frame(), hit_frame(0, bytes(200_000))[:500], hit_frame(1), b"")
    assert len(payloads(events)) == 1 and losses.lost_hits == 1


def test_a_pause_inside_a_frame_loses_nothing():
    frame = hit_frame(0)
    assert len(payloads(decode(description_frame(), frame[:50], b"", b"", frame[50:])[0])) == 1


def test_a_late_reader_gets_the_hits_that_came_ahead_of_the_description():
    events, losses = decode(hit_frame(7)[20:], hit_frame(8), hit_frame(9), description_frame(sequence=10))
    assert len(payloads(events)) == 2 and losses.lost_hits == 0


def test_hits_are_never_read_with_outdated_settings_when_the_new_description_is_lost():
    faster = Description(replace(ACQUISITION, sample_rate_hz=5e6))
    events, _ = decode(description_frame(), hit_frame(0, settings_id=1))
    assert not payloads(events)
    events, _ = decode(
        description_frame(), hit_frame(0, settings_id=1), description_frame(faster, settings_id=1, sequence=1)
    )
    assert events[-1].description == faster


def test_a_heartbeat_reveals_that_the_last_hits_were_lost():
    beat = encode(Frame(Kind.HEARTBEAT, sequence=4, ticks=2500, payload=struct.pack("<f", 10)))
    events, losses = decode(description_frame(), hit_frame(0), beat)
    assert events[-1] == Heartbeat(2.5, (10 * ACQUISITION.volts_per_count,)) and losses.lost_hits == 3


def test_a_restart_is_noticed_and_a_wrapping_sequence_is_none():
    top = 2**32 - 1
    events, losses = decode(description_frame(sequence=top), hit_frame(top), hit_frame(top + 1))
    assert Restart() not in events and losses == Losses()
    events, losses = decode(description_frame(sequence=50), hit_frame(50), hit_frame(2, boot_id=9))
    assert Restart() in events and (losses.restarts, losses.lost_hits) == (1, 2)


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([hit_frame(0, version=2)], "version 2"),
        ([description_frame(Description(Acquisition(0.0, 1.0)))], "sample rate"),
        ([description_frame(Description(ACQUISITION, channels=17))], "channel count"),
        ([description_frame(Description(ACQUISITION, channels=3)), hit_frame(0)], "do not fit"),
        ([description_frame(Description(ACQUISITION, 1, "float32")), hit_frame(0, b"\xff" * 8)], "NaN"),
    ],
)
def test_a_front_end_that_breaks_the_protocol_is_named_as_the_fault(frames, words):
    events, _ = decode(*frames)
    assert isinstance(events[-1], Fault) and words in events[-1].reason and not payloads(events)


def test_random_records_come_back_unchanged():
    rng = random.Random(0)
    for _ in range(50):
        shape = (1, rng.randint(1, 16), rng.randint(1, 300))
        hits = Hits(np.frombuffer(rng.randbytes(2 * np.prod(shape)), np.int16).reshape(shape), ACQUISITION)
        events, _ = decode(rng.randbytes(rng.randrange(99)), *native_frames(hits))
        assert events[0] == describe(hits) and payloads(events) == [hits.waveforms.tobytes()]
