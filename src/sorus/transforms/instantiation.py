"""Copying a whole module into another, for the sizes that its arguments have there."""

from collections.abc import Sequence
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.ir import core, dims
from sorus.ir.builder import Builder
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import describe
from sorus.transforms.cloning import Cloner


def instantiate(
    ops: P.Ops, into: Module, module: Module, arguments: Sequence[Value]
) -> list[Value]:
    """`module` calls no functions. Each node's origin gains that of `ops`."""
    cloner = _Retyping(into)
    inputs = zip(module.input_names, module.main.params, arguments, strict=True)
    return cloner.graph(ops, module.main, [cloner.argument(ops, *each) for each in inputs])


class _Retyping(Cloner):
    """Types each node again, since other sizes may fold it, prove its checks or refute them."""

    def argument(self, ops: P.Ops, name: str, param: Value, x: Value) -> Value:
        if (x.dtype, x.rank) != (param.dtype, param.rank):
            raise ops.blamed(TypingError(f"input {name!r} must be {param.type}, not {x.type}"))
        for dim, size in zip(param.shape, x.shape, strict=True):
            if symbol := dims.symbol_name(dim):
                self.sizes.setdefault(symbol, size)
        shape = self.type_of(param).shape
        problem = f"input {name!r} must have the shape ", *describe(shape), ", not "
        for wanted, size in zip(shape, x.shape, strict=True):
            ops.require_zero(wanted - size, (ExecutionValueError, *problem, *describe(x.shape)))
        return ops.reshape(x, shape)

    def node(self, ops: Builder, node: Node) -> None:
        known = core.scalar_of(self.value(node.inputs[0])) if node.op is P.if_ else None
        if known is not None:
            # The other arm may not suit these sizes.
            self._define(ops, node, self.graph(ops, node.regions[not known], ()))
            return
        attrs = self.attrs(node)
        regions = [self._region(ops, region) for region in node.regions]
        inner = P.Ops(ops.graph, ops.before, (*node.origin[:1], *ops.origin))
        inputs = [self.value(x) for x in node.inputs]
        self._define(inner, node, _emitted(inner, node, inputs, attrs, regions))

    def _region(self, ops: Builder, graph: Graph) -> Graph:
        copy = Graph(map(self.type_of, graph.params))
        copy.results = self.graph(Builder(copy, origin=ops.origin), graph, copy.params)
        return copy

    def _define(self, ops: Builder, node: Node, results: Sequence[Value]) -> None:
        """An equal size may be spelled in two ways, and later nodes expect the original's."""
        builder = P.Ops(ops.graph, ops.before, ops.origin)
        for old, new in zip(node.outputs, results, strict=True):
            self.values[old] = builder.reshape(new, self.type_of(old).shape)


def _emitted(
    ops: P.Ops, node: Node, inputs: list[Value], attrs: dict[str, Any], regions: list[Graph]
) -> Sequence[Value]:
    if node.op is P.require:
        ops.require_zero(attrs["zero"], attrs["message"])
        return ()
    if node.op is P.sizes:
        return [ops.sizes(**attrs)]
    return ops.emit_all(node.op, inputs, attrs, regions)
