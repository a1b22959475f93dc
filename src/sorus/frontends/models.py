"""A model of any format to IR. Only the frontend that it needs is imported."""

from sorus.frontends.source import ModelSource
from sorus.ir.graph import Module


def import_model(source: ModelSource) -> Module:
    """Large constants are read from `source` when they are used, so keep it open until then."""
    from sorus.frontends import onnx

    return onnx.import_model(source)
