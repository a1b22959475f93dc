"""Turning a whole model into a module, one node at a time."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, defs

from sorus.errors import InternalError, ModelError, SorusError, UnsupportedError
from sorus.frontends.onnx import tensors
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators import CONVERTERS
from sorus.frontends.onnx.ordering import node_label, sorted_nodes
from sorus.frontends.onnx.reading import read_model, text
from sorus.frontends.onnx.registry import OLDEST_OPSET, Converter
from sorus.frontends.onnx.schemas import schema_of
from sorus.frontends.onnx.symbols import Symbols
from sorus.frontends.source import ModelSource
from sorus.ir import dims
from sorus.ir.builder import Builder
from sorus.ir.dims import Dim
from sorus.ir.dtypes import f32, i64
from sorus.ir.graph import Graph, Module, Value
from sorus.ir.primitive import check_limits
from sorus.ir.types import TensorType

#: What exporters call a size that has no name. Two of these need not be equal.
_PLACEHOLDERS = frozenset({"", "?", "*", "-1", "None"})


def import_model(source: ModelSource) -> Module:
    """Large constants are read from `source` when they are used, so keep it open until then."""
    model = read_model(source.model)
    opsets = _opsets(model)
    _check_operators(model.graph)
    return _Importer(source, model.graph, opsets).module()


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else text(name)


def _opsets(model: ModelProto) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in model.opset_import}
    newest = defs.onnx_opset_version()
    if not opsets:
        raise ModelError("the model declares no opset: it is truncated, or older than ONNX 1.0")
    if opsets.get("", newest) > newest:
        raise UnsupportedError(
            f"the model uses opset {opsets['']}, and the installed onnx package knows only up to "
            f"{newest}: upgrade onnx, or export with an older opset"
        )
    if opsets.get("", newest) < OLDEST_OPSET:
        raise UnsupportedError(
            f"the model uses opset {opsets['']}, and the oldest supported is {OLDEST_OPSET}: "
            "convert it with onnx.version_converter"
        )
    return opsets


def _all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_nodes(attribute.g)


def _check_operators(graph: GraphProto) -> None:
    used = Counter((_domain(node.domain), text(node.op_type)) for node in _all_nodes(graph))
    missing = [
        f"{'.'.join(filter(None, key))!r} ({count} node{'s' * (count > 1)})"
        for key, count in sorted(used.items())
        if key not in CONVERTERS
    ]
    if missing:
        raise UnsupportedError(f"the model uses unsupported operators: {', '.join(missing)}")


@contextlib.contextmanager
def _blaming(label: str) -> Iterator[None]:
    """Name the part of the model that any error is about."""
    try:
        yield
    except SorusError as error:
        if str(error).startswith(label):
            raise
        raise type(error)(f"{label}: {error}") from None
    except MemoryError:
        raise ModelError(f"{label}: out of memory") from None
    except Exception as error:
        raise InternalError(f"{label}: importing it failed with {error!r}") from error


def _by_name(items: Sequence[Any], kind: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for item in items:
        name = text(item.name)
        if not name:
            raise ModelError(f"an {kind} has no name")
        if name in named:
            raise ModelError(f"the {kind} {name!r} is defined twice")
        named[name] = item
    return named


class _Importer:
    def __init__(self, source: ModelSource, proto: GraphProto, opsets: Mapping[str, int]) -> None:
        if proto.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        self.source = source
        self.proto = proto
        self.opsets = opsets
        self.initializers: dict[str, TensorProto] = _by_name(proto.initializer, "initializer")
        self.inputs: dict[str, ValueInfoProto] = {
            name: info
            for name, info in _by_name(proto.input, "input").items()
            if name not in self.initializers
        }
        self.symbols = Symbols(
            text(dim.dim_param)
            for info in self.inputs.values()
            for dim in info.type.tensor_type.shape.dim
        )
        self.graph = Graph(self.input_type(name, info) for name, info in self.inputs.items())
        self.values: dict[str, Value] = {}

    def module(self) -> Module:
        for name, param in zip(self.inputs, self.graph.params, strict=True):
            self.define(name, param)
        for node in sorted_nodes(list(self.proto.node), [*self.inputs, *self.initializers]):
            self.add_node(node)
        output_names = [text(info.name) for info in self.proto.output]
        if not output_names:
            raise ModelError("the graph has no outputs")
        for name in output_names:
            if name not in self.values and name not in self.initializers:
                raise ModelError(f"the output {name!r} is not defined")
        self.graph.results = [self.value(name) for name in output_names]
        return Module(self.graph, list(self.inputs), output_names)

    def input_type(self, name: str, info: ValueInfoProto) -> TensorType:
        with _blaming(f"input {name!r}"):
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
                elif dim.dim_param in _PLACEHOLDERS:
                    shape.append(self.symbols.fresh(f"{name}_dim{axis}"))
                else:
                    shape.append(dims.symbol(dim.dim_param))
            type_ = TensorType(dtype, tuple(shape))
            check_limits(type_)
            return type_

    def define(self, name: str, value: Value) -> None:
        value.name = value.name or name
        self.values[name] = value

    def value(self, name: str) -> Value:
        if name not in self.values:
            with _blaming(f"initializer {name!r}"):
                literal = tensors.literal_of(self.initializers[name], self.source)
            self.define(name, Builder(self.graph).constant(literal))
        return self.values[name]

    def add_node(self, node: NodeProto) -> None:
        inputs = [self.value(name) if name else None for name in node.input]
        label, domain = node_label(node), _domain(node.domain)
        with _blaming(label):
            if domain not in self.opsets:
                raise ModelError("the model declares no opset for the operator's domain")
            opset, converter = self.opsets[domain], CONVERTERS[domain, node.op_type]
            schema = schema_of(domain, node.op_type, opset)
            schema.check_counts(node)
            schema.check_dtypes(inputs)
            ops = NodeOps(self.graph, (label,), self.source, self.symbols, opset, len(node.output))
            results = _call(converter, ops, inputs, schema.attributes(node), schema.defaults)
            for position, name in enumerate(node.output):
                if name and position >= len(results):
                    raise UnsupportedError(f"its optional output {name!r} is not supported")
                if name:
                    self.define(name, results[position])


def _call(
    converter: Converter,
    ops: NodeOps,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> Sequence[Value]:
    if converter.inputs is not None and len(inputs) > len(converter.inputs):
        raise UnsupportedError(f"more than {len(converter.inputs)} inputs are not supported")
    keywords = {}
    for name, value in {**defaults, **attributes}.items():
        if name in converter.attributes:
            keywords[name] = value
        elif name in (converter.inputs or ()):
            keywords[name] = ops.constant(np.array(value, f32 if isinstance(value, float) else i64))
        elif value != defaults.get(name):
            raise UnsupportedError(f"the attribute {name!r} is not supported")
    results = converter.function(ops, *inputs, **keywords)
    return [results] if isinstance(results, Value) else results
