"""The node beside the stack that users would assemble (baseline.py), each on one core.

python -m benchmarks.node_speed [BUNDLE HIT_FILE], about 4 minutes. The bundle needs both formats, and the
hits 1,024 samples at 2 MHz. Without them it takes the network of a site model, untrained, and synthetic hits.
The node runs with its defaults and a broker. Each figure is the median of the rounds, which take turns.
"""

import argparse
import json
import statistics
import sys
import tempfile
import timeit
from collections import defaultdict
from dataclasses import astuple
from pathlib import Path

import numpy as np

from aezone import load_hits, load_locator
from benchmarks import node_meter
from benchmarks.node_inputs import published_cnn, site_model
from benchmarks.node_meter import Speed
from benchmarks.timing import print_header, print_row
from edge.preprocess import prepare
from edge.runtimes import RUNTIMES
from firmware_bridge.hits import volts_from_db
from tests.rig import Rig

PROTOCOLS = ("native", "spotwave")
ROUNDS, SECONDS, BATCH_HITS = 3, 5, 64


def baseline_speed(rig, hits, broker):
    network, acquisition = rig.folder / "baseline.onnx", hits.acquisition
    network.write_bytes(published_cnn())
    settings = (broker.port, volts_from_db(acquisition.threshold_db) * 1e6, acquisition.pretrigger)
    emulator = rig.emulate(hits, "--protocol", "spotwave", "--repeat", 0)
    command = [sys.executable, "-m", "benchmarks.baseline", network, rig.port, *settings]
    _, speed = node_meter.sustained(lambda: rig.start(command), SECONDS)
    emulator.stop()
    return speed


def bare_hits_per_s(bundle, runtime, hits):
    """Preprocessing and the network in batches with nothing around them, and the network alone."""
    locator, batch = load_locator(bundle, runtime), hits[np.arange(BATCH_HITS) % len(hits)]
    settings = locator.card.preprocessing
    inputs = prepare(batch, settings)
    jobs = (lambda: locator.network(prepare(batch, settings)), lambda: locator.network(inputs))
    return [BATCH_HITS / statistics.median(timeit.repeat(job, number=1, repeat=500)) for job in jobs]


def compare(rig, hits, broker):
    rounds = defaultdict(list)
    for _ in range(ROUNDS):
        rounds["Baseline", "spotwave", "onnx"].append(baseline_speed(rig, hits, broker))
        for runtime in RUNTIMES:
            for protocol in PROTOCOLS:
                options = ("--runtime", runtime, "--mqtt", broker.url)
                _, speed = node_meter.node_speed(rig, hits, protocol, *options, seconds=SECONDS)
                rounds["aezone", protocol, runtime].append(speed)
    titles = ("Hits/s", "Range", "× baseline", "CPU µs a hit", "Peak MB", "Ready, s")
    print_header("Monitor", "Protocol", "Runtime", *titles)
    medians = {key: Speed(*np.median(list(map(astuple, each)), axis=0)) for key, each in rounds.items()}
    for key, speed in medians.items():
        rates = [each.hits_per_s for each in rounds[key]]
        print_row(
            *key,
            f"{speed.hits_per_s:,.0f}",
            f"{min(rates):,.0f} to {max(rates):,.0f}",
            f"{speed.hits_per_s / medians['Baseline', 'spotwave', 'onnx'].hits_per_s:.1f}",
            f"{speed.cpu_us:.0f}",
            f"{max(each.peak_mb for each in rounds[key]):.1f}",
            f"{speed.ready_s:.2f}",
        )
    print_header("Runtime", "Bare inference", "Hits/s", *(f"The node's share, {name}" for name in PROTOCOLS))
    for runtime in RUNTIMES:
        limits = bare_hits_per_s(rig.bundle, runtime, hits)
        for job, limit in zip(("With preprocessing", "The network alone"), limits, strict=True):
            shares = [f"{medians['aezone', name, runtime].hits_per_s / limit:.0%}" for name in PROTOCOLS]
            print_row(runtime, job, f"{limit:,.0f}", *shares)


def break_down(rig, hits, broker):
    stages = []
    for protocol in PROTOCOLS:
        node, _ = node_meter.node_speed(
            rig, hits, protocol, "--mqtt", broker.url, module="benchmarks.node_stages"
        )
        stages.append(json.loads(node.said.splitlines()[-1]))
    print_header("CPU µs a hit", *PROTOCOLS)
    for stage in sorted(stages[0], key=stages[0].get, reverse=True):
        print_row(stage, *(f"{each[stage]:.1f}" for each in stages))


def at_leisure(rig, hits, broker):
    print_header(
        "Runtime", "Latency: median, ms", "99th percentile", *(f"Idle, {name}" for name in PROTOCOLS)
    )
    for runtime in RUNTIMES:
        options = ("--runtime", runtime, "--mqtt", broker.url)
        latencies = [f"{delay_ms:.2f}" for delay_ms in node_meter.latency_ms(rig, hits, *options)]
        idle = [f"{node_meter.idle_percent(rig, hits, protocol, *options):.2f}%" for protocol in PROTOCOLS]
        print_row(runtime, *latencies, *idle)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", nargs="?", type=Path)
    parser.add_argument("hit_file", nargs="?", type=Path)
    options = parser.parse_args()
    if options.bundle and not options.hit_file:
        parser.error("a bundle needs a hit file")
    node_meter.leave_its_core()
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), options.bundle) as rig:
        hits = load_hits(options.hit_file) if options.bundle else site_model(rig.bundle)
        broker = rig.broker().start()
        broker.subscribe("aezone/+/alert")
        for part in (compare, break_down, at_leisure):
            part(rig, hits, broker)


if __name__ == "__main__":
    main()
