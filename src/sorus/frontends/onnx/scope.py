"""Importing the nodes of one graph, subgraph or function body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from sorus.errors import ModelError, UnsupportedError
from sorus.frontends.blame import blaming
from sorus.frontends.onnx import tensors
from sorus.frontends.onnx.catalog import Catalog, Opsets, domain_of, opsets_of
from sorus.frontends.onnx.narrow import refuse_narrow
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operands import Operand
from sorus.frontends.onnx.operators import CONVERTERS
from sorus.frontends.onnx.ordering import node_label, sorted_nodes
from sorus.frontends.onnx.reading import by_name, text
from sorus.frontends.onnx.registry import Converter
from sorus.frontends.onnx.schemas import schema_of
from sorus.frontends.onnx.symbols import Symbols
from sorus.frontends.source import ModelSource
from sorus.ir.builder import Builder
from sorus.ir.dtypes import f32, i64
from sorus.ir.graph import Graph, Origin, Value

#: Of subgraphs and calls of functions together.
MAX_DEPTH = 32


@dataclass
class Shared:
    """What all the scopes of a model have in common."""

    source: ModelSource
    symbols: Symbols
    catalog: Catalog
    #: Functions that call each other can make a small file expand beyond any machine.
    most_nodes: int
    nodes: int = 0


@dataclass
class Scope:
    shared: Shared
    graph: Graph
    opsets: Opsets
    #: The scope whose names this one sees.
    parent: Scope | None = None
    #: In a function: the call's attributes, each with the scope that a graph in it would see.
    arguments: Mapping[str, tuple[AttributeProto, Scope]] = field(default_factory=dict)
    #: The nodes that this one lies in, from the innermost.
    origin: Origin = ()
    #: Whether its nodes are the standard's, and so mean nothing to the user.
    is_anonymous: bool = False
    depth: int = 0
    #: None is an optional input that the call of a function leaves out.
    values: dict[str, Operand | None] = field(default_factory=dict)
    initializers: Mapping[str, TensorProto] = field(default_factory=dict)

    def __contains__(self, name: object) -> bool:
        is_own = name in self.values or name in self.initializers
        return is_own or (self.parent is not None and name in self.parent)

    def run(self, nodes: Sequence[NodeProto]) -> None:
        if self.depth > MAX_DEPTH:
            raise UnsupportedError(f"subgraphs and functions are nested more than {MAX_DEPTH} deep")
        given = [*self.values, *self.initializers]
        for node in sorted_nodes(list(nodes), given, self.parent or ()):
            self.add(node)

    def define(self, name: str, value: Operand | None) -> None:
        if isinstance(value, Value) and not self.depth:
            value.name = value.name or name
        self.values[name] = value

    def output(self, name: str) -> Operand:
        value = self._value(name) if text(name) in self else None
        if value is None:
            raise ModelError(f"the output {name!r} is not defined")
        refuse_narrow([value])
        return value

    def inner(self, graph: Graph, **changes: Any) -> Scope:
        fresh: dict[str, Any] = {"parent": self, "values": {}, "initializers": {}}
        return replace(self, graph=graph, **fresh | changes)

    def _value(self, name: str) -> Operand | None:
        if name not in self.values and name in self.initializers:
            with blaming(f"initializer {name!r}"):
                literal = tensors.literal_of(self.initializers[name], self.shared.source)
            self.define(name, Builder(self.graph).constant(literal))
        if name in self.values or self.parent is None:
            return self.values[name]
        return self.parent._value(name)

    def add(self, node: NodeProto) -> None:
        inputs = [self._value(name) if name else None for name in node.input]
        origin = self.origin if self.is_anonymous else (node_label(node), *self.origin)
        shared, domain = self.shared, domain_of(node.domain)
        results: Sequence[Operand | None]
        with blaming(origin[0]):
            shared.nodes += 1
            if shared.nodes > shared.most_nodes:
                raise UnsupportedError(f"the model expands to over {shared.most_nodes:,} nodes")
            node, homes = self._resolved(node, inputs)
            if function := shared.catalog.function_for(node):
                results = self._call(function, node, inputs, homes, origin=origin, parent=None)
            elif domain in self.opsets:
                results = self._built_in(node, inputs, homes, origin)
            else:
                raise ModelError("the model declares no opset for the operator's domain")
            for position, name in enumerate(node.output):
                if name and position >= len(results):
                    raise UnsupportedError(f"its optional output {name!r} is not supported")
                if name:
                    self.define(name, results[position])

    def _resolved(
        self, node: NodeProto, inputs: Sequence[Operand | None]
    ) -> tuple[NodeProto, dict[str, Scope]]:
        """The node as the enclosing function's call makes it, and each attribute's scope."""
        homes = dict.fromkeys((text(attribute.name) for attribute in node.attribute), self)
        names = ["" if x is None else name for name, x in zip(node.input, inputs, strict=True)]
        is_plain = names == node.input and not any(x.ref_attr_name for x in node.attribute)
        if is_plain or not self.depth:
            return node, homes
        copy = NodeProto(input=names, output=node.output, overload=text(node.overload))
        copy.domain, copy.op_type = node.domain, node.op_type
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                copy.attribute.append(attribute)
            elif attribute.ref_attr_name in self.arguments:
                given, homes[attribute.name] = self.arguments[attribute.ref_attr_name]
                copy.attribute.append(given)
                copy.attribute[-1].name = attribute.name
        return copy, homes

    def _built_in(
        self,
        node: NodeProto,
        inputs: Sequence[Operand | None],
        homes: Mapping[str, Scope],
        origin: Origin,
    ) -> Sequence[Operand | None]:
        domain, shared = domain_of(node.domain), self.shared
        opset = self.opsets[domain]
        schema = schema_of(domain, node.op_type, opset)
        schema.check_counts(node)
        refuse_narrow(inputs, node.op_type)
        schema.check_dtypes(inputs)
        attributes = schema.attributes(node)
        if (domain, node.op_type) not in CONVERTERS:
            function = schema.definition(node, inputs, opset)
            return self._call(function, node, inputs, homes, origin=origin, is_anonymous=True)
        for name, value in attributes.items():
            if isinstance(value, GraphProto):
                attributes[name] = _Subgraph(value, homes[name], self.depth + 1)
        ops = NodeOps(self.graph, origin, shared.source, shared.symbols, opset, len(node.output))
        converter = CONVERTERS[domain, node.op_type]
        return _convert(converter, ops, inputs, attributes, schema.defaults)

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Operand | None],
        homes: Mapping[str, Scope],
        **changes: Any,
    ) -> list[Operand | None]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise ModelError("it has more inputs or outputs than its function")
        arguments = {text(x.name): (x, self) for x in function.attribute_proto}
        arguments |= {x.name: (x, homes[x.name]) for x in node.attribute}
        opsets = {**self.opsets, **opsets_of(function.opset_import)}
        body = self.inner(
            self.graph, opsets=opsets, arguments=arguments, depth=self.depth + 1, **changes
        )
        for position, name in enumerate(function.input):
            body.define(text(name), inputs[position] if position < len(inputs) else None)
        body.run(function.node)
        wanted = zip(function.output, node.output, strict=False)
        return [body.output(name) if is_wanted else None for name, is_wanted in wanted]


class _Subgraph:
    def __init__(self, proto: GraphProto, home: Scope, depth: int) -> None:
        self.proto, self.home, self.depth = proto, home, depth
        self.initializers = initializers_of(proto)
        self.inputs = by_name(proto.input, "input")
        self.declared_ranks = [len(x.type.tensor_type.shape.dim) for x in proto.input]

    def __call__(self, ops: NodeOps, inputs: Sequence[Operand], output_count: int) -> list[Operand]:
        # Old models list initializers as inputs too, after the real ones.
        names = list(self.inputs)
        if len(names) < len(inputs) or not self.initializers.keys() >= {*names[len(inputs) :]}:
            raise ModelError(f"a subgraph has {len(names)} inputs, and must have {len(inputs)}")
        if (count := len(self.proto.output)) != output_count:
            raise ModelError(f"a subgraph has {count} outputs, and must have {output_count}")
        scope = self.home.inner(
            ops.graph, initializers=self.initializers, origin=ops.origin, depth=self.depth
        )
        for name, value in zip(names, inputs, strict=False):
            scope.define(name, value)
        scope.run(self.proto.node)
        return [scope.output(info.name) for info in self.proto.output]


def initializers_of(graph: GraphProto) -> dict[str, TensorProto]:
    if graph.sparse_initializer:
        raise UnsupportedError("sparse initializers are not supported")
    return by_name(graph.initializer, "initializer")


def _convert(
    converter: Converter,
    ops: NodeOps,
    inputs: Sequence[Operand | None],
    attributes: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> Sequence[Operand]:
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
    return results if isinstance(results, Sequence) else [results]
