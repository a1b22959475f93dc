"""Sharing an ONNX model with an execution provider of ONNX Runtime."""
