"""From a quantized ONNX graph to a TFLite file, without TensorFlow."""
