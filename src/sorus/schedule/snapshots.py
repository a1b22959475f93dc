"""Find the slices that should be copied, not viewed.

A view keeps the whole of its buffer alive. In `a = x[i]; x[i] = b; use(a)` that would stop the
update from happening in place, and copying the slice costs less than copying `x`.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator

from sorus import primitives as P
from sorus.ir.graph import Graph, Node, Value
from sorus.ir.primitive import Fusion


def slices_read_across_updates(graph: Graph) -> set[Node]:
    nodes = list(graph)
    changes: dict[Value, list[int]] = defaultdict(list)
    for position, node in enumerate(nodes):
        for value in set(_changed_by(node)):
            changes[value].append(position)
    found: set[Node] = set()
    last_use = dict.fromkeys(graph.results, len(nodes))
    for position, node in reversed(list(enumerate(nodes)) if changes else []):
        end = position
        if node.op is P.slice_:
            later = changes[_viewed(node.output)]
            first = bisect.bisect(later, position)
            if first < len(later) and later[first] <= last_use.get(node.output, 0):
                found.add(node)
        elif node.op.fusion is Fusion.VIEW:
            end = last_use.get(node.output, position)
        for value in node.reads():
            last_use[value] = max(last_use.get(value, 0), end)
    return found


def _viewed(value: Value) -> Value:
    while value.node and value.node.op.fusion is Fusion.VIEW:
        value = value.node.inputs[0]
    return value


def _changed_by(node: Node) -> Iterator[Value]:
    """The values whose memory a node would take over, if nothing needed them afterwards."""
    if node.op.updates or node.op.repeats:
        yield from map(_viewed, node.inputs if node.op.repeats else node.inputs[:1])
    for region in () if node.op.isolated else node.regions:
        yield from map(_viewed, region.results)
        for inner in region:
            yield from _changed_by(inner)
