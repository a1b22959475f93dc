"""Remove dead code, and also what plain liveness can't: unused loop state and branch results."""

from collections.abc import Callable, Container, Sequence

from sorus import primitives as P
from sorus.ir.graph import Graph, Node, Value
from sorus.transforms import flow
from sorus.transforms.functions import is_statement, reachable


def _has_statements(node: Node) -> bool:
    return any(map(is_statement, reachable(node)))


def prune(graph: Graph, must_run: Callable[[Node], bool] = _has_statements) -> None:
    """Keep what the results need, and the nodes that `must_run` with what they need. By default,
    calls and checks of sizes are taken to be repeats, which need not fail again."""
    leaves = [node for node in flow.within(graph) if not flow.open_regions(node)]
    live = flow.ancestors(flow.dependences(graph), [*graph.results, *filter(must_run, leaves)])
    unbound = {name for node in leaves if node not in live for name in flow.bound_by(node)}
    _sweep(graph, live, unbound)


def _sweep(graph: Graph, live: Container[flow.Item], unbound: set[str]) -> None:
    for node in graph:
        if node in live:
            if flow.open_regions(node):
                passed = node.regions[0].params if node.op.repeats else node.outputs
                narrow(node, [value in live for value in passed], live)
            for region in flow.open_regions(node):
                _sweep(region, live, unbound)
        elif node.op is not P.require or unbound & flow.symbols_in([node]):
            node.erase()


def narrow(node: Node, outputs: Sequence[bool], params: Container[flow.Item]) -> None:
    """Keep only the outputs marked, and the given parameters of the node's regions."""
    kept = [value in params for value in node.regions[0].params]
    node.set_operands(_marked(node.inputs, kept))
    node.outputs = tuple(_marked(node.outputs, outputs))
    for region in node.regions:
        region.params = _marked(region.params, kept)
        region.results = _marked(region.results, outputs)


def _marked(values: Sequence[Value], marks: Sequence[bool]) -> list[Value]:
    """A condition comes first, has no mark, and stays."""
    marks = [*[True] * (len(values) - len(marks)), *marks]
    return [value for value, mark in zip(values, marks, strict=True) if mark]
