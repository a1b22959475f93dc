"""The backward pass over one graph, and the sums of cotangents that it keeps."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.primitive import Fusion, Primitive
from sorus.passes import flow
from sorus.primitives.rules import Cotangent, Sparse, zeros
from sorus.primitives.shapes import aligned
from sorus.transforms.activity import activity
from sorus.transforms.cloning import Unchecked, decomposed, splice
from sorus.transforms.functions import Functions, exchanges_floats

#: A cotangent for each result of a node. None is zero.
Cotangents: TypeAlias = Sequence[Value | None]


@dataclass
class Context:
    """What all levels of one backward pass share."""

    functions: Functions
    #: How to differentiate the nodes that own or call graphs.
    control: Mapping[Primitive, Callable[[Sweep, Node, Cotangents], None]]
    #: The outputs that forward nodes have been given, so that a second backward pass finds them.
    extras: dict[Hashable, Sequence[Value]]
    active: set[flow.Item]
    #: For a value in a loop or branch, the size of the largest value saved in order to restore it.
    footprints: dict[Value, int] = field(default_factory=dict)


class Sweep:
    """Emits a backward pass into `graph`. That reads the values of the forward pass as though they
    were in scope, and `residuals.restore` makes it so."""

    def __init__(self, context: Context, parent: Sweep | None = None) -> None:
        self.context = context
        self.parent = parent
        self.graph = Graph()
        self.ops: P.Ops = Unchecked(self.graph, origin=parent.ops.origin if parent else ())
        #: The forward values of this level, as opposed to those of an enclosing graph.
        self.own: set[Value] = set()
        self.totals: dict[Value, Value] = {}
        #: For a view and a total of its input, the value that the total was rearranged from.
        self._viewed: dict[tuple[Hashable, Value], Value] = {}

    def total(self, value: Value) -> Value | None:
        """The sum of the cotangents of `value` so far."""
        if value in self.totals or value in self.own or self.parent is None:
            return self.totals.get(value)
        return self.parent.total(value)

    def dense_total(self, value: Value) -> Value:
        return self.total(value) or zeros(self.ops, value.type)

    def add(self, value: Value, cotangent: Cotangent) -> None:
        if cotangent is None or value not in self.context.active:
            return
        if isinstance(cotangent, Sparse):
            self._add_sparse(value, cotangent)
        else:
            self.add_dense(value, sum_to(self.ops, cotangent, value.shape))

    def add_dense(self, value: Value, cotangent: Value) -> None:
        total = self.total(value)
        self.totals[value] = self.ops.emit(P.add, total, cotangent) if total else cotangent

    def _add_sparse(self, value: Value, cotangent: Sparse) -> None:
        view = whole_view(value)
        if view is None or value not in self.own:
            self.totals[value] = cotangent.add_to(self.dense_total(value))
            return

        # A total of the view's own would cost as much as the whole array.
        def add_to(total: Value) -> Value:
            assert view.op.gradient is not None
            key = view.op, *view.attrs.items()
            before = self._viewed.get((key, total)) or self.ops.emit(view.op, total, **view.attrs)
            updated = cotangent.add_to(before)
            (back,) = view.op.gradient(self.ops, updated, value, total, **view.attrs)
            total = self.ops.reshape(back, total.shape)
            self._viewed[key, total] = updated
            return total

        self._add_sparse(view.inputs[0], Sparse(add_to))

    def run(self, nodes: Sequence[Node], results: Sequence[Value], cotangents: Cotangents) -> None:
        """Take the cotangents of `results` back through `nodes`."""
        origin = self.ops.origin
        self.own.update(value for node in nodes for value in node.outputs)
        for result, cotangent in zip(results, cotangents, strict=True):
            self.add(result, cotangent)
        for node in reversed(nodes):
            given = [self.totals.pop(value, None) for value in node.outputs]
            if any(given) or exchanges_floats(node):
                self.ops.origin = node.origin
                self.context.control.get(node.op, Sweep._primitive)(self, node, given)
        self.ops.origin = origin

    def replay(self, graph: Graph, arguments: Sequence[Value], cotangents: Cotangents) -> None:
        """Run `graph` as part of the backward pass, and take cotangents back through it."""
        nodes = list(graph)
        results = splice(self.ops, graph, arguments)
        given = [value for value, g in zip(results, cotangents, strict=True) if g]
        self.context.active |= activity(nodes, self.context.active, given)
        self.run(nodes, results, cotangents)

    def _primitive(self, node: Node, cotangents: Cotangents) -> None:
        if node.op.communicates:
            pairs = zip(cotangents, node.outputs, strict=True)
            cotangents = [g or zeros(self.ops, y.type) for g, y in pairs]
        if node.op.gradient:
            ends = (
                (cotangents[0], node.output)
                if len(cotangents) == 1
                else (tuple(cotangents), node.outputs)
            )
            found = node.op.gradient(self.ops, *ends, *node.inputs, **node.attrs)
            for value, cotangent in zip(node.inputs, found, strict=True):
                self.add(value, cotangent)
        elif node.op.decompose:
            self.replay(decomposed(node), node.inputs, cotangents)
        else:
            way_out = "give it one with sorus.custom_vjp, or use sorus.stop_gradient"
            raise UnsupportedError(node.blame(f"{node.op.name} has no gradient: {way_out}"))


def whole_view(value: Value) -> Node | None:
    """The node of `value`, if that only rearranges all the elements of its input."""
    node = value.node
    is_view = node is not None and node.op.fusion is Fusion.VIEW
    if node and is_view and node.inputs[0].type.size == value.type.size != 0:
        return node
    return None


def sum_to(ops: P.Ops, g: Value, shape: Shape) -> Value:
    """Sum `g` over the axes along which something of this shape was broadcast."""
    if g.shape == shape:
        return g
    rank = max(g.rank, len(shape))
    split: list[Dim] = []
    axes = []
    for have, want in zip(aligned(g.shape, rank), aligned(shape, rank), strict=True):
        # A symbolic size stretches only if it turns out to be 1.
        copies = 1 if have == want else dims.ifzero(want - 1, have, 1)
        if copies != 1:
            axes.append(len(split))
            split.append(copies)
        if copies == 1 or want != 1:
            split.append(want)
    if axes:
        g = ops.emit(P.reduce_sum, ops.reshape(g, split), axes=tuple(axes))
    return ops.reshape(g, shape)
