"""Gather nodes that can share one loop nest into `fused` nodes.

A group takes the place of its last member. That is sound as long as nothing outside the group has
read it, so the first outside reader closes a group. One sweep is enough, and it can't make a cycle.
Reductions that sweep the same input share a group too, although neither reads the other.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dims import Shape
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Graph, Module, Node, Value, merge_origins
from sorus.ir.primitive import Fusion
from sorus.passes.ordering import advance, delay_reshapes
from sorus.primitives.quantization import BYTES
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
    delay_reshapes(graph)
    position = {node: index for index, node in enumerate(graph)}
    group_of: dict[Node | None, _Group] = {}
    last_sweep: dict[Value, Node] = {}
    # `advance` can't take a group back past a check, to before the last anchor ahead of that check.
    last_anchor = horizon = -1
    for node in position:
        last_anchor = position[node] if node.op.fusion is Fusion.ANCHOR else last_anchor
        horizon = last_anchor if node.op.may_stop else horizon
        producers = dict.fromkeys(group_of[v.node] for v in node.reads() if v.node in group_of)
        for other in producers:
            other.is_open &= position[other.nodes[-1]] >= horizon or not _frees_memory(other)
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
        if node.op.fusion is Fusion.REDUCTION:
            group = group_of[node]
            for value in _swept(group):
                other = group_of[last_sweep.get(value, node)]
                fits = len(group.nodes) + len(other.nodes) <= _MAX_GROUP
                if other is not group and other.is_open and other.loops == group.loops and fits:
                    group.nodes = sorted(group.nodes + other.nodes, key=position.__getitem__)
                    group_of.update(dict.fromkeys(other.nodes, group))
                last_sweep[value] = node
    for node in position:
        _widen_at_reader(node, group_of, position)
        for region in node.regions:
            _fuse_graph(region)
    anchors: dict[Node, int] = {}
    for group in dict.fromkeys(group_of.values()):
        fused = _outline(graph, group.nodes)
        position[fused] = position[group.nodes[-1]]
        if group.loops.anchored:
            anchors[fused] = next(position[x] for x in group.nodes if x.op.fusion is Fusion.ANCHOR)
    advance(graph, position, anchors)


def _widen_at_reader(
    first: Node, group_of: dict[Node | None, _Group], position: Mapping[Node, int]
) -> None:
    """Bytes that pass from one group to another on their way to be floats, as a quantized residual
    does, should cross as bytes. So their cast and its scaling move to the group that reads them."""
    if first.op is not P.cast:
        return
    source, chain, narrow = group_of[first], [first], first.inputs[0].dtype
    # Nor is a 16-bit bias worth a kernel of its own.
    is_lone_half = source.nodes == chain and narrow != accumulator(narrow) == first.output.dtype
    if narrow not in BYTES and not is_lone_half:
        return
    while len(users := list(chain[-1].output.users)) == 1 and isinstance(users[0], Node):
        reader, group = users[0], group_of.get(users[0])
        if group is None or reader.op.fusion is not Fusion.ELEMENTWISE:
            return
        if group is not source:
            fits = len(group.nodes) + len(chain) <= _MAX_GROUP
            if fits and (is_lone_half or group.loops.domain == first.output.shape):
                source.nodes = [node for node in source.nodes if node not in chain]
                group.nodes = sorted(group.nodes + chain, key=position.__getitem__)
                group_of.update(dict.fromkeys(chain, group))
            return
        if not all(x is chain[-1].output or literal_of(x) for x in reader.inputs):
            return
        chain.append(reader)


def _frees_memory(group: _Group) -> bool:
    """Whether an anchor's inputs are so much larger than its result that it should not wait."""
    anchors = (node for node in group.nodes if node.op.fusion is Fusion.ANCHOR)
    sizes = (x.type.size for node in anchors for x in node.inputs if not literal_of(x))
    return sum(map(dims.typical, sizes)) > 4 * dims.typical(dims.product(group.loops.domain))


def _swept(group: _Group) -> list[Value]:
    return [x for node in group.nodes for x in node.inputs if x.shape == group.loops.domain]


def _is_immediate(value: Value) -> bool:
    known = value.node is not None and value.node.op in (P.constant, P.sizes)
    return known and value.type.size == 1


def _outline(graph: Graph, nodes: list[Node]) -> Node:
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
    return fused
