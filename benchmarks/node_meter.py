"""Measuring a monitor that has one core to itself. The emulator, the broker and the meter share another."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.endurance import native_frames
from firmware_bridge.emulator import Terminal
from firmware_bridge.native.frames import Kind

_WARM_UP_S = 1
_HIT = b'/hit"'
_ITS_CORE, _OUR_CORE = sorted(os.sched_getaffinity(0))[:2]


@dataclass(frozen=True)
class Speed:
    hits_per_s: float
    cpu_us: float  # a hit
    peak_mb: float
    ready_s: float


@contextmanager
def on_its_core():
    """Processes inherit the core of the thread that starts them."""
    os.sched_setaffinity(0, {_ITS_CORE})
    yield
    leave_its_core()


def leave_its_core():
    os.sched_setaffinity(0, {_OUR_CORE})


def cpu_s(process):
    threads = Path(f"/proc/{process.popen.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def peak_mb(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def sustained(start, seconds):
    """Start a monitor, count the hits that it logs once it is warm, and stop it."""
    started_s = time.monotonic()
    with on_its_core():
        process = start()
    process.wait_to_say("listening on")
    ready_s = time.monotonic() - started_s
    time.sleep(_WARM_UP_S)
    first_byte, first_s, first_cpu_s = process.out.stat().st_size, time.monotonic(), cpu_s(process)
    time.sleep(seconds)
    last_byte, last_s, last_cpu_s = process.out.stat().st_size, time.monotonic(), cpu_s(process)
    memory_mb = peak_mb(process)
    process.stop()
    count = process.out.read_bytes().count(_HIT, first_byte, last_byte)
    return process, Speed(
        count / (last_s - first_s), (last_cpu_s - first_cpu_s) / count * 1e6, memory_mb, ready_s
    )


def node_speed(rig, hits, protocol, *options, seconds=5, module="edge.cli", keeps_store=False):
    """With an emulator that sends as fast as the node reads. It fails if any hit is lost or shed."""
    emulator = rig.emulate(hits, "--protocol", protocol, "--repeat", 0)
    node, speed = sustained(
        lambda: rig.command("run", "--protocol", protocol, *options, module=module), seconds
    )
    emulator.stop()
    log = node.out.read_bytes()
    counters = json.loads(log.splitlines()[-1])["payload"]["counters"]
    missed = {
        key: count for key, count in counters.items() if key.startswith(("lost", "shed", "unsc", "unst"))
    }
    assert not any(missed.values()) and log.count(_HIT) == counters["hits"], counters
    if not keeps_store:
        assert rig.query("SELECT max(number) FROM hits")[0][0] == counters["hits"]
        shutil.rmtree(rig.state)
    node.out.unlink()
    return node, speed


def idle_percent(rig, hits, protocol, *options, seconds=15):
    emulator = rig.emulate(hits[:1], "--protocol", protocol)
    with on_its_core():
        node = rig.node("--protocol", protocol, *options)
    node.wait_to_log("hit")
    time.sleep(2)
    before_s = cpu_s(node)
    time.sleep(seconds)
    share = (cpu_s(node) - before_s) / seconds
    node.stop()
    emulator.stop()
    shutil.rmtree(rig.state)
    return 100 * share


def latency_ms(rig, hits, *options, count=1500):
    """The median and 99th percentile from a hit's last byte to its log line, at 100 hits a second."""
    terminal, delays_ms = Terminal(rig.port), []
    os.set_blocking(terminal.fd, True)
    options = ["--bundle", rig.bundle, "--port", rig.port, "--name", "n", "--state", rig.state, *options]
    command = [sys.executable, "-m", "edge.cli", "run", *map(str, options)]
    with on_its_core():
        node = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    with node:
        node.stdout.readline()
        due_s = time.monotonic()
        for frame in native_frames(hits, repeat=-(-count // len(hits))):
            if frame[5] != Kind.HIT:
                terminal.write(frame)
                continue
            terminal.write(frame[:-1])
            due_s += 0.01
            time.sleep(max(0, due_s - time.monotonic()))
            started_s = time.perf_counter()
            terminal.write(frame[-1:])
            next(line for line in node.stdout if _HIT in line)
            delays_ms.append((time.perf_counter() - started_s) * 1e3)
        node.terminate()
        node.stdout.read()
    terminal.close()
    shutil.rmtree(rig.state)
    percentiles = statistics.quantiles(delays_ms, n=100)
    return percentiles[49], percentiles[98]
