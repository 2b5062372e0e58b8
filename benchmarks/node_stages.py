"""edge-node with a clock on each stage. Its last line on standard error is their CPU µs a hit, as JSON."""

import json
import os
import sys
import time
from collections import Counter

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from edge import cli, locator
from edge.node.ledger import Ledger
from edge.node.outbox import Outbox
from edge.node.pipeline import Pipeline
from edge.node.service import Node
from firmware_bridge.native.decoder import NativeDecoder
from firmware_bridge.port import Port
from firmware_bridge.spotwave.decoder import SpotWaveDecoder

LOCATING, FILING = "Zone, position and AE features", "Rules, rows and JSON"
# What is timed, its stage, and the stage that calls it.
CALLS = (
    (Port, "read", "Reading the port", None),
    (NativeDecoder, "feed", "Decoding", None),
    (SpotWaveDecoder, "feed", "Decoding", None),
    (locator, "prepare", "Preprocessing", LOCATING),
    (locator.Locator, "locate", LOCATING, None),
    (Pipeline, "_file", FILING, None),
    (Outbox, "hits", "Log and broker", FILING),
    (Ledger, "add_hits", "Store", FILING),
    (Ledger, "commit", "Store", None),
)
spent_s = Counter()


def timed(function, stage, within=None):
    def call(*arguments):
        started_s = time.thread_time()
        result = function(*arguments)
        spent_s[stage] += (seconds := time.thread_time() - started_s)
        spent_s[within] -= seconds
        return result

    return call


def run(node, max_hits, untimed=Node.run):
    pipeline = node._pipeline
    pipeline.locator.network = timed(pipeline.locator.network, "Network", LOCATING)
    spent_s.clear()
    started_s = time.process_time()
    untimed(node, max_hits)
    del spent_s[None]
    spent_s["The rest"] = time.process_time() - started_s - spent_s.total()
    print(
        json.dumps({stage: 1e6 * seconds / pipeline.hits for stage, seconds in spent_s.items()}),
        file=sys.stderr,
    )


if __name__ == "__main__":
    for owner, name, stage, within in CALLS:
        setattr(owner, name, timed(getattr(owner, name), stage, within))
    Node.run = run
    sys.exit(cli.main())
