"""What reads a node's store or its broker: status, report, export, the live page and watch.

python -m benchmarks.views. The stores are synthetic, and the nodes on the broker simulated.
"""

import json
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.timing import measure, print_header, print_row
from edge.node import store
from edge.node.messages import iso_time, topic
from edge.site import Zones, load_site
from edge.views.live import LivePage
from export.demo_story import DATA
from firmware_bridge.stream import Description, Record
from tests.models import make_hits
from tests.rig import Rig, wait_for
from tests.stores import DAY_S, alert, write_store

# Hits, zones along each side, and alerts: a new store, the usual size, and then ten times it.
STORES = ((1000, 3, 10), (100_000, 3, 1000), (100_000, 10, 1000), (1_000_000, 3, 10_000))
FLEETS = (50, 500)


def fill(folder, hits, side, alerts):
    """The last ten days. One hit in ten still has its waveform."""
    site, start_s = (
        replace(load_site(DATA / "site.toml"), zones=Zones((side, side))),
        time.time() - 10 * DAY_S,
    )
    levels = ("warning", "critical", "clear")
    raised = [alert(n + 1, start_s + n / alerts * 10 * DAY_S, levels[n % 3], "1") for n in range(alerts)]
    write_store(folder, site, hits, alerts=raised, start_s=start_s)
    hit = make_hits(1)
    record = Record(Description(hit.acquisition), 0.0, hit.waveforms.tobytes())
    with closing(sqlite3.connect(folder / store.FILE_NAME)) as database, database:
        store.write(database, store.Batch(waveforms=[(hits - n, record) for n in range(hits // 10)]))


def measure_store(folder, size):
    measure("edge-node status", size, "edge-node", "status", "--state", folder)
    measure("edge-node report", size, "edge-node", "report", "--state", folder, "-o", folder / "report.html")
    for name in ("hits.csv", "hits.npz", "hits.tradb"):
        measure(f"edge-hits export -o {name}", size, "edge-hits", "export", folder, "-o", folder / name)
    page = LivePage(folder)
    for job in ("the live page, first", "the live page, each refresh"):
        start_s = time.process_time()
        page.render()
        print_row(job, size, f"{time.process_time() - start_s:.3f}", "")


def measure_fleet(rig, count):
    """Each node has its own connection and last will."""
    broker, size = rig.broker().start(), f"{count} nodes"
    watcher = rig.start([sys.executable, "-m", "edge.cli", "watch", "--mqtt", broker.url])
    health = {"status": "up", "time": iso_time(time.time()), "levels": dict.fromkeys("123456789", "clear")}
    with ExitStack() as cleanup:
        for name in (f"pier-{number}" for number in range(count)):
            client = Client(CallbackAPIVersion.VERSION2, name, protocol=MQTTv5)
            client.will_set(topic(name, "health"), '{"status":"down"}', 1, retain=True)
            client.connect("127.0.0.1", broker.port)
            client.publish(topic(name, "health"), json.dumps(health), retain=True)
            cleanup.callback(lambda held: held.socket().close(), client)
        wait_for(lambda: f"{size}: 0 down" in watcher.out.read_text())
        once = measure("edge-node watch --once", size, "edge-node", "watch", "--once", "--mqtt", broker.url)
        assert once.output.count("pier-") == count
        start_s = time.monotonic()
    wait_for(lambda: f"{size}: {count} down" in watcher.out.read_text())
    print_row(
        "watch shows all gone down", size, f"{time.monotonic() - start_s:.2f}", f"{watcher.memory_mb():.0f}"
    )


def main():
    print_header()
    for hits, side, alerts in STORES:
        with tempfile.TemporaryDirectory() as folder:
            fill(Path(folder), hits, side, alerts)
            measure_store(Path(folder), f"{hits:,} hits, {side * side} zones, {alerts:,} alerts")
    for count in FLEETS:
        with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
            measure_fleet(rig, count)


if __name__ == "__main__":
    main()
