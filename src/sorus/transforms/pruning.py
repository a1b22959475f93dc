"""Remove what a backward pass turns out not to need, before any of it is saved for."""

from collections.abc import Container, Sequence

from sorus import primitives as P
from sorus.ir.graph import Graph, Node, Value
from sorus.transforms import flow
from sorus.transforms.functions import is_statement, reachable


def prune(graph: Graph) -> None:
    """Keep what the results and the statements need. Unlike the cleanup passes, this also drops
    unused calls and checks of sizes: here they repeat what has passed in the forward pass."""
    leaves = [node for node in flow.within(graph) if not flow.open_regions(node)]
    statements = [node for node in leaves if any(map(is_statement, reachable(node)))]
    live = flow.ancestors(flow.dependences(graph), [*graph.results, *statements])
    unbound = {name for node in leaves if node not in live for name in flow.bound_by(node)}
    _sweep(graph, live, unbound)


def _sweep(graph: Graph, live: Container[flow.Item], unbound: set[str]) -> None:
    for node in graph:
        if node in live:
            if flow.open_regions(node):
                _narrow(node, live)
            for region in flow.open_regions(node):
                _sweep(region, live, unbound)
        elif node.op is not P.require or unbound & flow.symbols_in([node]):
            node.erase()


def _narrow(node: Node, live: Container[flow.Item]) -> None:
    kept = [value in live for value in node.regions[0].params]
    outputs = kept if node.op.repeats else [value in live for value in node.outputs]
    node.set_operands(_marked(node.inputs, kept))
    node.outputs = tuple(_marked(node.outputs, outputs))
    for region in node.regions:
        region.params = _marked(region.params, kept)
        region.results = _marked(region.results, outputs)


def _marked(values: Sequence[Value], marks: Sequence[bool]) -> list[Value]:
    """A condition comes first, has no mark, and stays."""
    marks = [*[True] * (len(values) - len(marks)), *marks]
    return [value for value, mark in zip(values, marks, strict=True) if mark]
