"""Gather nodes that can share one loop nest into `fused` nodes.

A group takes the place of its last member. That is sound as long as nothing outside the group has
read it, so the first outside reader closes a group. One sweep is enough, and it can't make a cycle.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from sorus import primitives as P
from sorus.ir.dims import Shape
from sorus.ir.graph import Graph, Module, Node, Value, merge_origins
from sorus.ir.primitive import Fusion
from sorus.primitives.shapes import reduced

#: Beyond this, a kernel runs out of registers and LLVM's time stops being linear.
_MAX_GROUP = 48


class _Loops(NamedTuple):
    """The loop nest of a group. Its values have the shape `domain`, or that shape reduced."""

    domain: Shape
    axes: tuple[int, ...] | None = None
    anchored: bool = False

    def joined(self, other: _Loops) -> _Loops | None:
        if self.anchored or other.anchored:
            plain = other if self.anchored else self
            fits = plain == _Loops(self.domain) and self.domain == other.domain
            return _Loops(self.domain, None, True) if fits else None
        if self.axes is None:
            return other if other.covers(self.domain) else None
        if other.axes is None:
            return self if self.covers(other.domain) else None
        return self if self == other else None

    def covers(self, shape: Shape) -> bool:
        return shape in (self.domain, reduced(self.domain, self.axes or ()))


@dataclass(eq=False)
class _Group:
    loops: _Loops
    nodes: list[Node]
    is_open: bool = True


def fuse(module: Module) -> None:
    for graph in module.graphs:
        _fuse_graph(graph)


def _loops_of(node: Node) -> _Loops | None:
    if node.op.fusion is Fusion.REDUCTION:
        return _Loops(node.inputs[0].shape, node.attrs["axes"])
    if node.op.fusion in (Fusion.ELEMENTWISE, Fusion.ANCHOR):
        return _Loops(node.output.shape, anchored=node.op.fusion is Fusion.ANCHOR)
    return None


def _fuse_graph(graph: Graph) -> None:
    position = {node: index for index, node in enumerate(graph)}
    group_of: dict[Node | None, _Group] = {}
    for node in position:
        producers = dict.fromkeys(group_of[v.node] for v in node.reads() if v.node in group_of)
        loops = _loops_of(node)
        if loops is not None:
            group = _Group(loops, [node])
            # An anchor's epilogue is free, and the latest producer's data is the warmest.
            for other in sorted(producers, key=lambda g: (g.loops.anchored, position[g.nodes[-1]]))[
                ::-1
            ]:
                joined = group.loops.joined(other.loops)
                fits = len(group.nodes) + len(other.nodes) <= _MAX_GROUP
                if other.is_open and joined and fits and not loops.anchored:
                    group.loops = joined
                    group.nodes = sorted(group.nodes + other.nodes, key=position.__getitem__)
            group_of.update(dict.fromkeys(group.nodes, group))
        for other in producers:
            other.is_open = False
    for node in position:
        for region in node.regions:
            _fuse_graph(region)
    for group in dict.fromkeys(group_of.values()):
        _outline(graph, group.nodes)


def _is_immediate(value: Value) -> bool:
    known = value.node is not None and value.node.op in (P.constant, P.sizes)
    return known and value.type.size == 1


def _outline(graph: Graph, nodes: list[Node]) -> None:
    """Move `nodes` into the body of a new `fused` node."""
    members, body, after = set(nodes), Graph(), nodes[-1].next
    params: dict[Value, Value] = {}
    immediates: set[Node] = set()

    def inside(value: Value, user: Node) -> Value:
        source = value.node
        if source in members:
            return value
        if source and _is_immediate(value) and user.op.fusion is not Fusion.ANCHOR:
            immediates.add(source)
            return body.insert(Node(source.op, (), source.attrs, [value.type])).output
        return params.setdefault(value, Value(value.type))

    escaping = [node.output for node in nodes if not members.issuperset(node.output.users)]
    for node in nodes:
        graph.unlink(node)
        node.set_operands([inside(value, node) for value in node.inputs])
        body.insert(node)
    body.params = list(params.values())
    origin = merge_origins(node.origin for node in nodes)
    types = [value.type for value in escaping]
    fused = graph.insert(Node(P.fused, params, {}, types, origin, [body]), after)
    for value, result in zip(escaping, fused.outputs, strict=True):
        result.name = value.name
        for user in [user for user in value.users if user not in members]:
            user.replace_operand(value, result)
    body.results = escaping
    for source in immediates:
        if source.is_dead:
            source.erase()
