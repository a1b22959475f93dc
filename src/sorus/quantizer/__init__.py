"""Rewriting a float ONNX model as a quantized one. `pipeline` is the way in."""
