"""The initializers that training may change."""

import os
from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, TensorProto, defs

from sorus.frontends.onnx import tensors
from sorus.frontends.onnx.catalog import domain_of
from sorus.frontends.onnx.scope import initializers_of
from sorus.frontends.onnx.traversal import all_nodes
from sorus.frontends.onnx.writing import load_whole, save_model
from sorus.frontends.source import ModelSource
from sorus.ir.dtypes import FLOATS, Array

_FLOAT_TYPES = {int(TensorProto.DataType.Value(tensors.TYPE_NAMES[x].upper())) for x in FLOATS}
_NO_GRADIENT = defs.OpSchema.DifferentiationCategory.NonDifferentiable
#: Inputs that have a derivative, or of which the schema doesn't say, and yet are not learned.
_NOT_LEARNED = {
    "BatchNormalization": (3, 4),
    "DequantizeLinear": (1,),
    "QuantizeLinear": (1,),
    "RotaryEmbedding": (1, 2),
    "Upsample": (1,),
}


def weights_of(model: ModelProto) -> dict[str, TensorProto]:
    """The float initializers that have axes, but for settings such as Resize's scales."""
    settings: set[str] = set()
    for node in all_nodes(model.graph.node):
        is_standard = not domain_of(node.domain) and defs.has(node.op_type)
        formals = defs.get_schema(node.op_type).inputs if is_standard else []
        places = [i for i, x in enumerate(formals) if x.differentiation_category == _NO_GRADIENT]
        places += _NOT_LEARNED.get(node.op_type, ())
        settings.update(name for place, name in enumerate(node.input) if place in places)
    return {
        name: tensor
        for name, tensor in initializers_of(model.graph).items()
        if tensor.data_type in _FLOAT_TYPES and tensor.dims and name not in settings
    }


def save_with(
    source: ModelSource, weights: Mapping[str, Array], path: str | os.PathLike[str]
) -> None:
    """Save a model with new elements for some initializers, of the dtypes and shapes they had."""
    model = load_whole(source)
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            for field in ("float_data", "double_data", "int32_data"):
                tensor.ClearField(field)
            tensor.raw_data = np.ascontiguousarray(weights[tensor.name]).tobytes()
    save_model(model, path)
