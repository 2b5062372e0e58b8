"""From float ONNX to a quantized, verified bundle; and the demo."""

import edge  # noqa: F401  (switches onnxruntime's telemetry off)
