"""Copying and moving nodes."""

from collections.abc import Sequence
from typing import Any

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.builder import Builder
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Checks
from sorus.ir.types import TensorType


class Unchecked(P.Ops):
    """Builds nodes whose claims about sizes follow from those of the nodes they derive from."""

    def enforce(self, checks: Checks) -> None:
        pass


class Cloner:
    """Copies nodes, with their origins. `values` and `sizes` say what replaces what, and whatever
    they don't list is shared with the original. Given a module, it renames the symbols bound."""

    def __init__(
        self,
        module: Module | None,
        values: dict[Value, Value] | None = None,
        sizes: dict[str, Dim] | None = None,
    ) -> None:
        self.module = module
        self.values = {} if values is None else values
        self.sizes = {} if sizes is None else sizes

    def value(self, value: Value) -> Value:
        return self.values.get(value, value)

    def type_of(self, value: Value) -> TensorType:
        if not self.sizes or value.type.is_static:
            return value.type
        return TensorType(value.dtype, self._resized(value.shape), value.type.layout)

    def attrs(self, node: Node) -> dict[str, Any]:
        """The attributes of the copy. This renames what the node binds, so it comes first."""
        binder = node.op.binds or node.op.binds_inside
        if binder and self.module:
            (name,) = node.attrs[binder].symbols
            self.sizes[name] = self.module.fresh_symbol(name)
        return {name: self._resized(attr) for name, attr in node.attrs.items()}

    def _resized(self, attr: Any) -> Any:
        if isinstance(attr, tuple):
            return tuple(map(self._resized, attr))
        return dims.substitute(attr, self.sizes) if isinstance(attr, Sym) else attr

    def graph(self, ops: Builder, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        """Copy the nodes of `graph` to `ops`, and give what stands for its results."""
        self.values.update(zip(graph.params, arguments, strict=True))
        self.nodes(ops, list(graph))
        return [self.value(result) for result in graph.results]

    def region(self, graph: Graph) -> Graph:
        copy = Graph(map(self.type_of, graph.params))
        copy.results = self.graph(Builder(copy), graph, copy.params)
        return copy

    def nodes(self, ops: Builder, nodes: list[Node]) -> None:
        for node in nodes:
            self.node(ops, node)

    def node(self, ops: Builder, node: Node) -> None:
        attrs = self.attrs(node)
        regions = [self.region(region) for region in node.regions]
        self.add(ops, node, [self.value(x) for x in node.inputs], attrs, regions)

    def add(
        self,
        ops: Builder,
        node: Node,
        inputs: Sequence[Value],
        attrs: dict[str, Any],
        regions: Sequence[Graph] = (),
    ) -> None:
        """Add what stands for `node`."""
        copy = ops.append(node.op, inputs, attrs, list(map(self.type_of, node.outputs)), regions)
        copy.origin = node.origin or ops.origin
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            self.values[old], new.name = new, old.name


def inline(
    ops: Builder, graph: Graph, arguments: Sequence[Value], module: Module | None = None
) -> list[Value]:
    """Copy the nodes of `graph` to `ops`. Pass `module` for each copy but one, so that the symbols
    bound inside get new names. `graph` stays whole, and reads outer values until `discard`."""
    return Cloner(module).graph(ops, graph, arguments)


def splice(ops: Builder, graph: Graph, arguments: Sequence[Value] = ()) -> list[Value]:
    """Move the nodes of `graph` to `ops`, which leaves it empty."""
    for param, argument in zip(graph.params, arguments, strict=True):
        param.replace_with(argument)
    for node in graph:
        graph.unlink(node)
        ops.graph.insert(node, ops.before)
    results, graph.results = graph.results, ()
    return list(results)


def discard(graph: Graph) -> None:
    """Erase a detached graph, so that it no longer keeps the outer values that it reads alive."""
    graph.results = ()
    for node in graph:
        node.erase()


def decomposed(node: Node) -> Graph:
    """`node` in simpler primitives, as a graph from its inputs to its results."""
    assert node.op.decompose is not None
    graph = Graph(value.type for value in node.inputs)
    results = node.op.decompose(Unchecked(graph, origin=node.origin), *graph.params, **node.attrs)
    graph.results = [results] if isinstance(results, Value) else results
    return graph


def add_output(node: Node, type_: TensorType) -> Value:
    node.outputs += (Value(type_, node),)
    return node.outputs[-1]
