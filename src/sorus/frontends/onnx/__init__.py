"""ONNX models to IR."""

from sorus.frontends.onnx.importer import import_model, import_with_weights

__all__ = ["import_model", "import_with_weights"]
