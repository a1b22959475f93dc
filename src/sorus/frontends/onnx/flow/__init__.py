"""Branches and loops, whose results ONNX lets differ in size from run to run."""
