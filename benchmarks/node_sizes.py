"""Locating through each interface, on both runtimes, with the usual input and with ten times each size.

python -m benchmarks.node_sizes, about 4 minutes. The networks are untrained site models, the hits synthetic.
"""

import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np

from aezone import load_locator
from benchmarks import node_meter
from benchmarks.node_inputs import site_model
from benchmarks.timing import print_header, print_row, run
from edge.runtimes import RUNTIMES
from tests.rig import Rig

# Hits in the file, and what differs from one channel of 1,024 samples and 9 zones.
CASES = {
    "10 hits": (10, {}),
    "10,000 hits": (10_000, {}),
    "100,000 hits": (100_000, {}),
    "10 channels": (10_000, {"channels": 10}),
    "10,240 samples": (10_000, {"samples": 10_240}),
    "90 zones": (10_000, {"zones": 90}),
}
STORE_LIMITS_MB = (100, 1000)


def each_interface(rig, broker):
    titles = ("API: one hit, µs", "API: µs a hit", "`locate`, s", "Peak MB", "`run`, hits/s", "Peak MB")
    print_header("Input", "Runtime", *titles)
    for title, (count, sizes) in CASES.items():
        hits = site_model(rig.bundle, **sizes)
        many = hits[np.arange(count) % len(hits)]
        path = rig.hit_file(many)
        for runtime in RUNTIMES:
            locator = load_locator(rig.bundle, runtime)
            timed = {"locate": locator.locate, "one": hits[:1], "many": many}
            one_s = statistics.median(timeit.repeat("locate(one)", number=1, repeat=200, globals=timed))
            many_s = timeit.timeit("locate(many)", number=1, globals=timed)
            command = run("edge-node", "locate", rig.bundle, path, "--runtime", runtime)
            cells = [f"{1e6 * one_s:,.0f}", f"{1e6 * many_s / count:.0f}"]
            cells += [f"{command.seconds:.2f}", f"{command.peak_mb:.0f}", "", ""]
            if count == 10_000:
                options = ("--runtime", runtime, "--mqtt", broker.url)
                _, speed = node_meter.node_speed(rig, hits, "native", *options, seconds=3)
                cells[-2:] = f"{speed.hits_per_s:,.0f}", f"{speed.peak_mb:.0f}"
            print_row(title, runtime, *cells)
        path.unlink()


def full_store(rig, broker):
    """A node that starts on a full store, and prunes as much as it adds."""
    print_header("Full store, MB", "Hits/s", "Peak MB", "Ready, s")
    hits, options = site_model(rig.bundle), ("native", "--mqtt", broker.url)
    store = rig.state / "store.sqlite"
    for limit_mb in STORE_LIMITS_MB:
        rig.config.write_text(f"[store]\nlimit_mb = {limit_mb}\n")
        while not store.exists() or store.stat().st_size < 1e6 * (limit_mb - 20):
            node_meter.node_speed(rig, hits, *options, keeps_store=True)
        _, speed = node_meter.node_speed(rig, hits, *options, keeps_store=True)
        print_row(f"{limit_mb:,}", f"{speed.hits_per_s:,.0f}", f"{speed.peak_mb:.0f}", f"{speed.ready_s:.2f}")


def main():
    node_meter.leave_its_core()
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        broker = rig.broker().start()
        broker.subscribe("aezone/+/alert")
        each_interface(rig, broker)
        full_store(rig, broker)


if __name__ == "__main__":
    main()
