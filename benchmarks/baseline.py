"""The monitor that a competent user would assemble from libraries, which node_speed.py compares with.

python -m benchmarks.baseline NETWORK PORT BROKER_PORT THRESHOLD_UV PRETRIGGER

It keeps no store and applies no rules.
"""

import json
import os
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from paho.mqtt.client import CallbackAPIVersion, Client
from vallenae import features
from waveline import SpotWave
from waveline.utils import HitMerger

SAMPLES, RATE_HZ = 1024, 2_000_000
TOPIC = "aezone/baseline/hit"


def locate(session, volts, threshold_volts):
    window = np.zeros((1, 1, SAMPLES), np.float32)
    window[0, 0, : len(volts)] = volts[:SAMPLES]
    peak = features.peak_amplitude(volts)
    probabilities = session.run(None, {"x": window / peak})[0][0]
    return {
        "zone": str(probabilities.argmax() + 1),
        "confidence": float(probabilities.max()),
        "amplitude_db": features.amplitude_to_db(peak),
        "rise_time_s": float(features.rise_time(volts, threshold_volts, RATE_HZ)),
        "duration_s": float(features.duration(volts, threshold_volts, RATE_HZ)),
        "counts": int(features.counts(volts, threshold_volts)),
        "energy_eu": float(features.energy(volts, RATE_HZ)),
        "time": time.time(),
    }


def main(network, port, broker_port, threshold_uv, pretrigger):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(network, options)
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", int(broker_port))
    client.loop_start()
    with SpotWave(port) as device, HitMerger() as merger:
        device.set_threshold(float(threshold_uv))
        device.set_tr_enabled(True)
        device.set_tr_pretrigger(int(pretrigger))
        device.set_tr_postduration(SAMPLES - int(pretrigger))
        print("listening on", port, file=sys.stderr, flush=True)
        for record in device.acquire(poll_interval_seconds=0):  # by default it would sleep between polls
            hit = merger.process(record)
            if hit is not None and hit.tr is not None:
                payload = json.dumps(locate(session, hit.tr.data, float(threshold_uv) * 1e-6))
                print(f'{{"topic":"{TOPIC}","payload":{payload}}}', flush=True)
                client.publish(TOPIC, payload)


if __name__ == "__main__":
    main(*sys.argv[1:])
