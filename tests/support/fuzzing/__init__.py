"""Mutating valid ONNX files, and judging what Sorus makes of them."""
