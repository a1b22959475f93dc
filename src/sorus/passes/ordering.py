"""Reorder the nodes of a graph for the sake of fusion and memory."""

import itertools
from collections.abc import Iterable, Mapping

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.primitive import Effect, Fusion

#: Computing a result of this many elements early costs no memory to speak of.
_SMALL = 4096

#: A node's index in the graph, and then its turn among those that were moved to that index.
_Place = tuple[int, int]


def delay_reshapes(graph: Graph) -> None:
    """Move each reshape to its first reader. Until then, its input's group can still grow."""
    waiting: dict[Value, Node] = {}
    for node in graph:
        # Past an update, a view would keep the old elements alive.
        for value in list(waiting) if node.op.updates or node.regions else node.inputs:
            if value in waiting:
                graph.insert(waiting.pop(value), node)
        source = node.inputs[0].node if node.op is P.reshape else None
        if source and source.op.fusion not in (Fusion.VIEW, Fusion.OPAQUE):
            graph.unlink(node)
            waiting[node.output] = node
    for node in waiting.values():
        graph.insert(node)


def advance(graph: Graph, position: Mapping[Node, int], wanted: Mapping[Node, int]) -> None:
    """Move nodes back toward a `wanted` position, with the small results that they need.

    An optimizer's update pulls the weight's gradient into its group at the end of a step, and the
    gradient's inputs would all stay in memory until then. Nothing moves back past a check."""
    places: dict[Node, _Place] = {node: (position[node], 0) for node in graph}
    turns, barrier, barriers = itertools.count(1), -1, {}
    for node in graph:
        barriers[node] = barrier
        if may_stop(node):
            barrier = position[node]
    for node in sorted(wanted, key=wanted.__getitem__):
        needed = _needs(node, wanted[node], places)
        late = [places[other][0] for other in _obstacles(node, needed, places)]
        target = max(wanted[node], barriers[node], *late)
        for each in (*sorted(needed, key=places.__getitem__), node):
            if places[each][0] > target:
                places[each] = target, next(turns)
    for node in sorted(places, key=places.__getitem__):
        graph.unlink(node)
        graph.insert(node)


def may_stop(node: Node) -> bool:
    return node.op.may_stop or any(x.op.may_stop for region in node.regions for x in region.walk())


def _is_movable(node: Node) -> bool:
    if node.op is P.constant:
        return True
    is_small = all(dims.bounds(x.type.size)[1] <= _SMALL for x in (*node.inputs, *node.outputs))
    is_plain = node.op.isolated or not node.regions
    return is_small and is_plain and node.effect is Effect.NONE and not may_stop(node)


def _producers(node: Node, places: Mapping[Node, _Place]) -> Iterable[Node]:
    return (value.node for value in node.inputs if value.node and value.node in places)


def _needs(node: Node, target: int, places: Mapping[Node, _Place]) -> set[Node]:
    """The small nodes after `target` that `node` depends on."""
    needed, pending = set(), [node]
    while pending:
        for producer in _producers(pending.pop(), places):
            if producer not in needed and places[producer][0] > target and _is_movable(producer):
                needed.add(producer)
                pending.append(producer)
    return needed


def _obstacles(node: Node, needed: set[Node], places: Mapping[Node, _Place]) -> Iterable[Node]:
    """What must stay before `node`: the rest of what it needs, and the readers of an input of the
    graph that it may overwrite."""
    for each in (node, *needed):
        yield from (producer for producer in _producers(each, places) if producer not in needed)
    types = {value.type for value in node.outputs}
    for value in node.inputs:
        if value.node is None and value.type in types:
            readers = (user for user in value.users if isinstance(user, Node) and user in places)
            yield from (user for user in readers if places[user] < places[node])
