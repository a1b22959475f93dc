"""Cutting an ONNX model into smaller ones, so that engines can share it."""
