"""What a node must survive: python -m benchmarks.endurance [NAME]...

Each trial runs real processes on a pseudo-terminal, with synthetic hits and a small network, and fails if the
node does. The tests run the same trials at a small size.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

from firmware_bridge.faults import Faults
from firmware_bridge.native.decoder import NativeDecoder
from firmware_bridge.native.device import NativeDevice
from firmware_bridge.native.frames import HEADER_BYTES, Frame, Kind, encode
from firmware_bridge.replay import Replay
from firmware_bridge.spotwave.decoder import SpotWaveDecoder
from firmware_bridge.spotwave.protocol import Setup
from firmware_bridge.spotwave.recorder import Recorder
from firmware_bridge.stream import Description, Losses, Record
from tests.models import ACQUISITION, make_hits
from tests.rig import PATIENCE_S, Rig, select, wait_for

SPOTWAVE_SETUP = Setup(status_interval=500, tr_enabled=1, tr_pre_trig=128, tr_post_dur=896)
# With hits a second apart on the front end's clock, each raises a warning, and the next clears it.
ALERT_ON_EVERY_HIT = (
    "".join(
        f"[rules.{name}]\nenabled = false\n" for name in ("sustained", "loud", "energy", "growth", "fatigue")
    )
    + "[rules.burst]\nhits = 1\nwindow_s = 0.5\n"
)
_LONG_S = 900
_FLAT_MB = 8
_WARM_UP_HITS = 500_000  # in a shorter run, buffers are still filling after the first fifth


def native_frames(hits, repeat=1):
    """The frames that an emulated front end sends for these hits, ending in a heartbeat."""
    replay = Replay([hits], rate_hz=1000, repeat=repeat)
    device, now_s = NativeDevice(replay), 0.0
    device.boot(now_s)
    while not replay.is_finished:
        now_s += 0.005
        yield from device.exchange(b"", now_s)
    yield from device.exchange(b"", now_s + 2)


def spotwave_frames(hits, repeat=1, setup=SPOTWAVE_SETUP):
    """The lines, waveforms and reply ends that an emulated spotWave gives a host that polls it."""
    replay = Replay([hits], rate_hz=1000, repeat=repeat)
    recorder, now_s, idle_polls = Recorder(replay, setup, 0.0), 0.0, 0
    while idle_polls < 8:
        now_s, idle_polls = now_s + 0.005, idle_polls + replay.is_finished
        recorder.advance(now_s, is_poll=True)
        yield from (*recorder.lines, b"\n", *recorder.take_waveforms(), b"\n")
        recorder.lines.clear()


def new_decoder(protocol, losses):
    if protocol == "native":
        return NativeDecoder(losses)
    return SpotWaveDecoder(Description(ACQUISITION), SPOTWAVE_SETUP, losses)


def damage(rig, hits=100_000):
    """One frame in 100 is damaged: every intact hit arrives, no other does, and the rest are counted."""
    source, faults = make_hits(100), Faults(flip=0.005, drop=0.005, junk=0.005)
    rng, losses = random.Random(1), Losses()
    decoder, intact, accepted = NativeDecoder(losses), [], []
    rows = {source.waveforms[row].tobytes(): row for row in range(len(source))}
    for frame in native_frames(source, hits // 100):
        sent = faults.spoil(frame, rng) if len(frame) > 1000 or intact else frame
        if frame[5] == Kind.HIT and frame in sent:
            intact.append(rows[frame[HEADER_BYTES:-4]])
        accepted += [rows[event.payload] for event in decoder.feed(sent) if isinstance(event, Record)]
    accepted += [rows[event.payload] for event in decoder.feed(b"") if isinstance(event, Record)]
    assert accepted == intact and losses.lost_hits == hits - len(intact) > 0

    rig.emulate(source, "--repeat", hits // 100, "--flip", 0.005, "--drop", 0.005, "--junk", 0.005)
    rig.config.write_text("[health]\ninterval_s = 0.5\n")
    node = rig.node()

    def is_accounted_for():
        counters = node.wait_to_log("health")[-1]["counters"]
        return counters if counters["hits"] + counters["lost_hits"] >= hits else None

    counters = wait_for(is_accounted_for, "every hit to be accounted for", _LONG_S)
    assert node.stop() == 0 and counters["hits"] + counters["lost_hits"] == hits
    stored = {row[0] for row in rig.query("SELECT DISTINCT payload FROM waveforms")}
    assert stored <= rows.keys() and rig.rows("hits") == counters["hits"]
    return {
        "decoder": {
            "sent": hits,
            "intact": len(intact),
            "delivered": len(accepted),
            "counted": losses.lost_hits,
        },
        "node": {"sent": hits, "stored": counters["hits"], "counted": counters["lost_hits"]},
    }


def fuzz(rig, megabytes=100):
    """Neither decoder crashes, hangs or grows, and each takes hits again afterwards."""
    report, source = {}, make_hits(20)
    for protocol, frames_of in (("native", native_frames), ("spotwave", spotwave_frames)):
        rng, frames = random.Random(2), list(frames_of(source))
        decoder, fed, slowest_s = new_decoder(protocol, Losses()), 0, 0.0
        tracemalloc.start()
        while fed < megabytes * 1e6:
            chunk = b"".join(_fuzzed(rng, frames) for _ in range(rng.randrange(8)))
            started_s = time.process_time()
            decoder.feed(chunk)
            fed, slowest_s = fed + len(chunk), max(slowest_s, time.process_time() - started_s)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        events = [event for chunk in (*frames, b"", *frames, b"") for event in decoder.feed(chunk)]
        assert sum(isinstance(event, Record) for event in events) >= len(source) and peak_mb < 12
        report[protocol] = {
            "fed_mb": round(fed / 1e6),
            "peak_mb": round(peak_mb, 1),
            "slowest_s": round(slowest_s, 3),
        }
    return report


def _fuzzed(rng, frames):
    frame, number = rng.choice(frames), lambda: rng.getrandbits(rng.choice((1, 4, 10, 16, 31)))
    match rng.randrange(7):
        case 0:
            return rng.randbytes(rng.randrange(3000))
        case 1:
            return frame[: rng.randrange(len(frame))]
        case 2:
            return Faults(flip=0.7, drop=0.5, junk=0.3).spoil(frame, rng)
        case 3:  # sound checksums around nonsense
            payload = rng.randbytes(rng.choice((0, 3, 68, 2048)))
            nonsense = encode(Frame(rng.randrange(6), number(), number(), number(), number(), payload))
            return nonsense[: rng.choice((HEADER_BYTES, None))]
        case 4:
            return b"TRAI=%d T=%d NS=%d\n" % (number(), number(), number())
        case 5:
            return b"%c T=%d A=%d R=%d D=%d C=%d E=%d TRAI=%d\n" % (
                rng.choice(b"HS"),
                *(number() for _ in range(7)),
            )
    return frame


def kills(rig, count=200):
    """kill -9 at random moments, with the broker going down and up and remembering nothing."""
    rng, broker = random.Random(3), rig.broker().start()
    subscriber = broker.subscribe("aezone/+/alert")
    rig.config.write_text(ALERT_ON_EVERY_HIT)
    rig.emulate(make_hits(30), "--repeat", 0, "--clock-speed", 50, rate=50)
    logged, is_broker_up, outages = [], True, 0
    for _ in range(count):
        node = rig.node("--mqtt", broker.url)
        if rng.random() < 0.85:  # the rest die while they start
            node.wait_to_say("listening on")
        time.sleep(rng.uniform(0, 0.4))
        if rng.random() < 0.3:
            rng.choice((broker.process.stop, broker.process.kill))() if is_broker_up else broker.start()
            is_broker_up, outages = not is_broker_up, outages + is_broker_up
        time.sleep(rng.uniform(0, 0.3))
        assert node.popen.poll() is None, node.said
        node.kill()
        logged += node.logged("alert")
        if node.said:
            assert rig.query("PRAGMA integrity_check")[0][0] == "ok"
    if not is_broker_up:
        broker.start()
    node, ids = rig.node("--mqtt", broker.url), {alert["id"] for alert in logged}
    with suppress(AssertionError):
        wait_for(lambda: ids <= {alert["id"] for alert in subscriber.received("alert")})
    node.stop()
    received, first_seen = subscriber.received("alert"), {}
    for alert in logged + received:
        assert first_seen.setdefault(alert["id"], alert) == alert
    stored = [json.loads(row[0]) for row in rig.query("SELECT json FROM alerts ORDER BY number")]
    arrived = list(dict.fromkeys(alert["id"] for alert in received))
    missing = ids - set(arrived)
    assert not missing, f"never arrived: {[n for n, alert in enumerate(stored) if alert['id'] in missing]}"
    assert ids and arrived == [alert["id"] for alert in stored][: len(arrived)]
    assert not select(stored, cause="store")
    return {
        "kills": count,
        "outages": outages,
        "alerts_logged": len(ids),
        "repeats": len(received) - len(arrived),
    }


def backlog(rig, alerts=70_000):
    """Alerts that were raised with the broker away all arrive, in order."""
    broker, hits = rig.broker(), alerts // 2
    rig.config.write_text(ALERT_ON_EVERY_HIT)
    rig.emulate(make_hits(50, only="A"), "--repeat", hits // 50, "--clock-speed", 1000, rate=1000)
    node, memory_mb = rig.node("--mqtt", broker.url), []

    def reaches(progress):
        memory_mb.append((progress, node.memory_mb()))
        time.sleep(0.2)
        return progress >= alerts

    node.wait_to_log("alert")
    wait_for(lambda: reaches(rig.rows("alerts")), "the backlog", _LONG_S)
    subscriber, started_s = broker.start().subscribe("aezone/+/alert"), time.monotonic()
    wait_for(lambda: reaches(len(subscriber.messages)), "the delivery", PATIENCE_S + alerts / 300)
    queued = [alert["id"] for alert in node.logged("alert")][:alerts]
    wait_for(
        lambda: queued[-1] in subscriber.messages[-1].payload.decode() or len(subscriber.messages) > alerts
    )
    assert list(dict.fromkeys(alert["id"] for alert in subscriber.received("alert")))[:alerts] == queued
    early_mb = next(size for progress, size in memory_mb if progress >= alerts / 10)
    assert max(size for _, size in memory_mb) < early_mb + _FLAT_MB
    return {
        "alerts": alerts,
        "delivery_s": round(time.monotonic() - started_s, 1),
        "memory_at_a_tenth_mb": round(early_mb, 1),
        "memory_at_most_mb": round(max(size for _, size in memory_mb), 1),
    }


def replug(rig, count=10):
    """From the port's return to the next hit in the log."""
    report = {}
    for protocol in ("native", "spotwave"):
        options = ("--protocol", protocol, "--repeat", 0, "--unplug-every", 20, "--outage-s", 0.5)
        emulator, node, delays_s = (
            rig.emulate(make_hits(30), *options, rate=100),
            rig.node("--protocol", protocol),
            [],
        )
        for number in range(1, count + 1):
            wait_for(lambda: emulator.said.count("unplugged") >= number)  # noqa: B023
            time.sleep(0.3)
            before = len(node.logged("hit"))
            wait_for(lambda: emulator.said.count("plugged in again") >= number)  # noqa: B023
            started_s = time.monotonic()
            node.wait_to_log("hit", before + 1)
            delays_s.append(time.monotonic() - started_s)
        assert node.stop() == 0 and node.logged("health")[-1]["counters"]["disconnects"] >= count
        emulator.stop()
        report[protocol] = {
            "median_s": round(statistics.median(delays_s), 2),
            "worst_s": round(max(delays_s), 2),
        }
    return report


def memory(rig, hits=1_000_000, protocol="native"):
    """The node's memory as the hits go by, with the broker on and the store at its limit."""
    broker, limit_mb = rig.broker().start(), max(1, hits // 10_000)
    rig.config.write_text(f"[store]\nlimit_mb = {limit_mb}\n")
    emulator = rig.emulate(make_hits(100), "--repeat", 0, "--protocol", protocol)
    log = rig.folder / f"{protocol}.jsonl"
    node = rig.node("--mqtt", broker.url, "--max-hits", hits, "--protocol", protocol, "--log", log)
    node.wait_to_say("listening on")
    samples_mb, started_s = [], time.monotonic()
    while node.popen.poll() is None:
        samples_mb.append(node.memory_mb())
        time.sleep(0.1)
    took_s = time.monotonic() - started_s
    emulator.stop()
    store_mb = sum(path.stat().st_size for path in rig.state.glob("store.*")) / 1e6
    with log.open("rb") as file:
        file.seek(-2000, 2)
        counters = json.loads(file.readlines()[-1])["payload"]["counters"]
    assert node.finish() == 0 and counters["hits"] == hits and store_mb <= limit_mb
    fifths = [samples_mb[len(samples_mb) * n // 5 : len(samples_mb) * (n + 1) // 5 + 1] for n in range(5)]
    assert hits < _WARM_UP_HITS or max(samples_mb) < max(fifths[0]) + _FLAT_MB
    return {
        "hits": hits,
        "hits_per_s": round(hits / took_s),
        "memory_by_fifth_mb": [round(max(part), 1) for part in fifths],
        "store_mb": round(store_mb, 1),
        "lost_or_shed": sum(value for key, value in counters.items() if key.startswith(("lost", "shed"))),
    }


TRIALS = {trial.__name__: trial for trial in (damage, fuzz, kills, backlog, replug, memory)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(TRIALS)}; default: all")
    names = parser.parse_args().names or list(TRIALS)
    if unknown := set(names) - TRIALS.keys():
        parser.error(f"there is no trial {unknown.pop()}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            started_s = time.monotonic()
            report = TRIALS[name](rig)
            print(f"{name} ({time.monotonic() - started_s:.0f} s): {json.dumps(report)}", flush=True)


if __name__ == "__main__":
    main()
