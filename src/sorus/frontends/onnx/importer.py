"""Turning a whole model into a module."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto

from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.blame import blaming
from sorus.frontends.onnx import tensors
from sorus.frontends.onnx.catalog import Catalog, opsets_of
from sorus.frontends.onnx.reading import by_name, read_model, text
from sorus.frontends.onnx.scope import Scope, Shared, initializers_of
from sorus.frontends.onnx.symbols import Symbols
from sorus.frontends.onnx.traversal import all_nodes
from sorus.frontends.onnx.weights import weights_of
from sorus.frontends.source import ModelSource
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import Array
from sorus.ir.graph import Graph, Module, Value
from sorus.ir.primitive import check_limits
from sorus.ir.types import TensorType

#: What exporters call a size that has no name. Two of these need not be equal.
PLACEHOLDERS = frozenset({"", "?", "*", "-1", "None"})
#: Functions, and loop bodies that are imported again, may add this many nodes, and more for each.
_SPARE_NODES, _NODES_FOR_EACH = 50_000, 64


def import_model(source: ModelSource) -> Module:
    """Large constants are read from `source` when they are used, so keep it open until then."""
    return _module(source, read_model(source.model), {})


def import_with_weights(source: ModelSource) -> tuple[Module, dict[str, Array]]:
    """The weights are the module's last inputs."""
    model, weights = read_model(source.model), {}
    for name, tensor in weights_of(model).items():
        with blaming(f"initializer {name!r}"):
            weights[name] = np.array(tensors.literal_of(tensor, source).read())
    types = {name: TensorType(x.dtype, x.shape) for name, x in weights.items()}
    return _module(source, model, types), weights


def _module(source: ModelSource, model: ModelProto, weights: Mapping[str, TensorType]) -> Module:
    proto, opsets, catalog = model.graph, opsets_of(model.opset_import), Catalog(model)
    if not opsets:
        raise ModelError("the model declares no opset: it is truncated, or older than ONNX 1.0")
    catalog.check(proto.node)
    initializers = initializers_of(proto)
    inputs = {k: x for k, x in by_name(proto.input, "input").items() if k not in initializers}
    sizes = (dim for info in inputs.values() for dim in info.type.tensor_type.shape.dim)
    symbols = Symbols(text(dim.dim_param) for dim in sizes)
    types = {name: input_type(name, info, symbols) for name, info in inputs.items()} | {**weights}

    graph = Graph(types.values())
    shared = Shared(source, symbols, catalog, node_budget(proto))
    scope = Scope(shared, graph, opsets, initializers=initializers)
    for name, param in zip(types, graph.params, strict=True):
        scope.define(name, param)
    scope.run(proto.node)
    output_names = [text(info.name) for info in proto.output]
    if not output_names:
        raise ModelError("the graph has no outputs")
    graph.results = [_result(scope, name) for name in output_names]
    return Module(graph, list(types), output_names)


def node_budget(graph: GraphProto) -> int:
    return _SPARE_NODES + _NODES_FOR_EACH * sum(1 for _ in all_nodes(graph.node))


def _result(scope: Scope, name: str) -> Value:
    result = scope.output(name)
    if not isinstance(result, Value):
        raise UnsupportedError(f"output {name!r}: only tensors are supported")
    return result


def input_type(name: str, info: ValueInfoProto, symbols: Symbols) -> TensorType:
    with blaming(f"input {name!r}"):
        kind, tensor = info.type.WhichOneof("value"), info.type.tensor_type
        if kind is None:
            raise ModelError("it has no type")
        if kind != "tensor_type":
            raise UnsupportedError(f"only tensors are supported, and it has a {kind}")
        dtype = tensors.dtype_of(tensor.elem_type)
        if not tensor.HasField("shape"):
            raise UnsupportedError(
                "its rank is not declared: give it a shape, whose sizes may all be symbolic"
            )
        shape: list[Dim] = []
        for axis, dim in enumerate(tensor.shape.dim):
            if dim.HasField("dim_value") and dim.dim_value >= 0:
                shape.append(dim.dim_value)
            elif dim.dim_param in PLACEHOLDERS:
                shape.append(symbols.fresh(f"{name}_dim{axis}"))
            else:
                shape.append(dims.symbol(dim.dim_param))
        type_ = TensorType(dtype, tuple(shape))
        check_limits(type_)
        return type_
