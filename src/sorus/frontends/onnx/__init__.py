"""ONNX models to IR."""

from sorus.frontends.onnx.importer import import_model

__all__ = ["import_model"]
