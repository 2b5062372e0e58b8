"""The report on a million hits, the live page, and watch with 500 simulated nodes on one mosquitto.

python -m benchmarks.views [--hits N] [--nodes N]
"""

import argparse
import json
import os
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.node_speed import cpu_s
from edge.node.messages import iso_time, topic
from edge.site import load_site
from tests.models import make_hits
from tests.rig import Rig, wait_for
from tests.stores import write_store

SITE = Path(__file__).parents[1] / "export" / "demo_data" / "site.toml"
SECONDS = 10


def timed(rig, *arguments):
    started_s, process = time.monotonic(), rig.start([sys.executable, "-m", "edge.cli", *arguments])
    peak_kb = 0
    # The peak that wait4 reports would include this process's own, from before the exec.
    while found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text()):
        peak_kb = int(found[1])
        time.sleep(0.02)
    _, status, usage = os.wait4(process.popen.pid, 0)
    assert status == 0, process.said
    figures = {"seconds": time.monotonic() - started_s, "cpu_s": usage.ru_utime + usage.ru_stime}
    return process.out.read_text(), {key: round(value, 2) for key, value in figures.items()} | {
        "peak_mb": peak_kb // 1000
    }


def stored(rig, hits):
    write_store(rig.state, load_site(SITE), hits)
    report = rig.folder / "report.html"
    said, figures = timed(rig, "report", "--state", rig.state, "-o", report)
    assert f"{hits:,} hits" in said
    yield "report", figures | {"hits": hits, "file_kb": report.stat().st_size // 1000}
    yield "status", timed(rig, "status", "--state", rig.state)[1]


def page(rig):
    """What an open page costs a node that hears 10 hits a second, on top of the stored ones."""
    opener, figures = build_opener(ProxyHandler({})), {}
    emulator = rig.emulate(make_hits(30), "--repeat", 0, rate=10)
    for name, options in (("without", ()), ("with", ("--page", 0))):
        node = rig.node(*options)
        node.wait_to_log("hit", 10)
        before_s = cpu_s(node)
        for _ in range(SECONDS // 2):
            if options:
                opener.open(re.search(r"http://\S+", node.said)[0]).read()
            time.sleep(2)
        figures[f"cpu_percent_{name}"] = round(100 * (cpu_s(node) - before_s) / SECONDS, 1)
        figures[f"memory_mb_{name}"] = round(node.memory_mb())
        health = node.logged("health")[-1]
        node.stop()
    emulator.stop()
    return figures, health


def fleet(rig, count, health):
    """Each node has its own connection and last will, and sends a hit and its health once a second.

    That is 30 times the usual pace of health messages.
    """
    broker = rig.broker().start()
    watcher = rig.start([sys.executable, "-m", "edge.cli", "watch", "--mqtt", broker.url])
    wait_for(lambda: "0 nodes" in watcher.out.read_text())

    def tell(name, **fields):
        message = health | {"status": "up", "problems": [], "levels": {}, "time": iso_time(time.time())}
        nodes[name].publish(topic(name, "health"), json.dumps(message | fields), retain=True)

    with ExitStack() as cleanup:
        nodes = {}
        for name in (f"pier-{number}" for number in range(count)):
            nodes[name] = client = Client(CallbackAPIVersion.VERSION2, name, protocol=MQTTv5)
            client.will_set(topic(name, "health"), '{"status":"down"}', 1, retain=True)
            client.connect("127.0.0.1", broker.port)
            cleanup.callback(client.socket().close)
        started_s, before_s = time.monotonic(), cpu_s(watcher)
        for second in range(1, SECONDS + 1):
            for name, client in nodes.items():
                client.publish(topic(name, "hit"), "{}")
                tell(name)
            time.sleep(max(0, started_s + second - time.monotonic()))
        figures = {"nodes": count, "cpu_percent": round(100 * (cpu_s(watcher) - before_s) / SECONDS, 1)}
        tenth, changed_s = count // 10, time.monotonic()
        for name in list(nodes)[:tenth]:
            tell(name, levels={"5": "critical"})
        for client in list(nodes.values())[-tenth:]:
            client.socket().close()
        summary = f"{count} nodes: {tenth} down, {tenth} alerting"
        wait_for(lambda: summary in watcher.out.read_text())
        figures |= {"change_shown_s": round(time.monotonic() - changed_s, 2)}
        said, once = timed(rig, "watch", "--once", "--mqtt", broker.url)
        assert summary in said and len(said.splitlines()) == count + 2
        return figures | {"memory_mb": round(watcher.memory_mb()), "once_s": once["seconds"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hits", type=int, default=1_000_000)
    parser.add_argument("--nodes", type=int, default=500)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        for name, figures in stored(rig, options.hits):
            print(name, json.dumps(figures), flush=True)
        figures, health = page(rig)
        print("page", json.dumps(figures), flush=True)
        print("watch", json.dumps(fleet(rig, options.nodes, health)))


if __name__ == "__main__":
    main()
