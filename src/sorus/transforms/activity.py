"""Which values a derivative flows through."""

from collections.abc import Collection, Container, Iterable, Iterator

from sorus.ir.dtypes import FLOATS
from sorus.ir.graph import Node, Value
from sorus.passes.flow import (
    Edge,
    Item,
    ancestors,
    captured,
    descendants,
    handovers,
    open_regions,
    within,
)
from sorus.primitives.rules import zero_gradient
from sorus.transforms.functions import exchanges_floats


def _derivatives(nodes: Iterable[Node]) -> Iterator[Edge]:
    """The edges along which a derivative flows."""
    for node in within(nodes):
        if open_regions(node):
            yield from handovers(node)
        elif node.op.gradient is not zero_gradient:
            for source in (*node.inputs, *captured(node.regions[:2])):
                if source.dtype in FLOATS:
                    yield from ((source, y) for y in node.outputs if y.dtype in FLOATS)


def activity(
    nodes: Iterable[Node], active: Container[Item], results: Collection[Value]
) -> set[Item]:
    """The values by way of which a derivative flows from an active value to one of `results`.
    What other ranks send counts as active, and what they are sent as a result."""
    nodes = list(nodes)
    edges = list(_derivatives(nodes))
    remote = [node for node in within(nodes) if not open_regions(node) and exchanges_floats(node)]
    for node in remote:
        edges += (
            (x, node) for x in (*node.inputs, *captured(node.regions[:2])) if x.dtype in FLOATS
        )
        edges += ((node, y) for y in node.outputs if y.dtype in FLOATS)
    seeds = [item for item in (*(source for source, _ in edges), *results) if item in active]
    return descendants(edges, [*seeds, *remote]) & ancestors(edges, [*results, *remote])
