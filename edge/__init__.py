"""The node: preprocessing, bundles, runtimes, alert rules, the store and MQTT."""

import os

# onnxruntime sends telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
