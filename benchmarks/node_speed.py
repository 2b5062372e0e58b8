"""The node's speed with the store, rules, log and broker on.

python -m benchmarks.node_speed [BUNDLE HIT_FILE]

Without arguments it uses the tests' small network, which shows what the node costs beside a model.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.endurance import native_frames
from firmware_bridge.emulator import Terminal
from firmware_bridge.hit_file import load_hits
from firmware_bridge.native.frames import Kind
from tests.models import make_hits
from tests.rig import Rig


def cpu_s(process):
    fields = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def throughput(rig, hits, protocol, broker, seconds=5):
    """CPU time a hit says what one core can do, even while other work shares the machine."""
    emulator = rig.emulate(hits, "--protocol", protocol, "--repeat", 0)
    started_s, node = time.monotonic(), rig.node("--protocol", protocol, "--mqtt", broker.url)
    node.wait_to_say("listening on")
    ready_s, before_s = time.monotonic() - started_s, cpu_s(node)
    time.sleep(seconds)
    memory_mb, used_s = node.memory_mb(), cpu_s(node) - before_s
    count = node.out.read_bytes().count(b'/hit"')
    node.stop()
    emulator.stop()
    counters = json.loads(node.out.read_bytes().splitlines()[-1])["payload"]["counters"]
    return {
        "hits_per_s": round(count / seconds),
        "cpu_us_per_hit": round(used_s / count * 1e6),
        "lost_or_shed": sum(value for key, value in counters.items() if key.startswith(("lost", "shed"))),
        "memory_mb": round(memory_mb),
        "ready_s": round(ready_s, 2),
    }


def idle(rig, hits, protocol, broker, seconds=10):
    emulator = rig.emulate(hits[:1], "--protocol", protocol)
    node = rig.node("--protocol", protocol, "--mqtt", broker.url)
    node.wait_to_log("hit")
    time.sleep(2)
    before_s = cpu_s(node)
    time.sleep(seconds)
    share = (cpu_s(node) - before_s) / seconds
    node.stop()
    emulator.stop()
    return {"idle_percent_of_a_core": round(100 * share, 1)}


def latency(rig, hits, broker, count=1000):
    """From a hit's last byte to its log line, at 100 hits a second."""
    terminal, delays_ms = Terminal(rig.port), []
    os.set_blocking(terminal.fd, True)
    options = ["--bundle", rig.bundle, "--port", rig.port, "--state", rig.state, "--mqtt", broker.url]
    command = [sys.executable, "-m", "edge.cli", "run", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as node:
        node.stdout.readline()
        for frame in native_frames(hits, repeat=-(-count // len(hits))):
            terminal.write(frame[:-1])
            time.sleep(0.01)
            started_s = time.perf_counter()
            terminal.write(frame[-1:])
            if frame[5] == Kind.HIT:
                next(line for line in node.stdout if b'/hit"' in line)
                delays_ms.append((time.perf_counter() - started_s) * 1e3)
        node.terminate()
        node.stdout.read()
    terminal.close()
    percentiles = statistics.quantiles(delays_ms, n=100)
    return {"median_ms": round(percentiles[49], 2), "p99_ms": round(percentiles[98], 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", type=Path)
    parser.add_argument("hit_file", nargs="?", type=Path)
    options = parser.parse_args()
    hits = load_hits(options.hit_file) if options.hit_file else make_hits(100)
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), options.bundle) as rig:
        broker = rig.broker().start()
        for protocol in ("native", "spotwave"):
            figures = throughput(rig, hits, protocol, broker) | idle(rig, hits, protocol, broker)
            print(protocol, json.dumps(figures), flush=True)
        print("latency", json.dumps(latency(rig, hits, broker)))


if __name__ == "__main__":
    main()
