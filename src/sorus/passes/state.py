"""Drop the loop state and the branch results that never change, or that nothing needs."""

from collections.abc import Callable, Container, Sequence

from sorus import primitives as P
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Effect
from sorus.passes import flow
from sorus.rewrite import Budget


def prune_state(module: Module, budget: Budget) -> None:
    nodes = [node for node in module.walk() if _carries(node)]
    for node in reversed(nodes):
        _forward_unchanged(node, budget)
    if not nodes:
        return
    every = [node for graph in module.graphs for node in graph]
    roots: list[flow.Item] = [x for graph in module.graphs for x in graph.results]
    roots += (node for node in module.walk() if node.op.effect is not Effect.NONE)
    live = flow.ancestors(flow.dependences(every), roots)
    state = (x for node in nodes for x in (node.regions[0].params or node.outputs))
    # Unused values may feed each other in a cycle, so they can only go all at once.
    if not live.issuperset(state) and budget.spend("drop_unused_state"):
        for graph in module.graphs:
            keep_only(graph, live)


def keep_only(
    graph: Graph, live: Container[flow.Item], is_spared: Callable[[Node], bool] = lambda node: False
) -> None:
    """Erase the nodes, the loop state and the results of branches that are not live."""
    for node in graph:
        if node in live:
            if flow.open_regions(node):
                _narrow(node, live)
            for region in flow.open_regions(node):
                keep_only(region, live, is_spared)
        elif not is_spared(node):
            node.erase()


def _carries(node: Node) -> bool:
    """Whether each output is one of the last results of a subgraph."""
    return node.op.repeats or node.op is P.if_


def _forward_unchanged(node: Node, budget: Budget) -> None:
    unchanged: set[Value] = set()
    for position, output in enumerate(node.outputs):
        results = [flow.state_of(region.results, node)[position] for region in node.regions]
        if node.op.repeats:
            first, param = (
                flow.state_of(node.inputs, node)[position],
                node.regions[0].params[position],
            )
            copies, is_same = [output, param], results[0] in (first, param)
        else:
            first, copies, is_same = results[0], [output], results[0] is results[1]
        if is_same and budget.spend("forward_unchanged_state"):
            unchanged.update(copies)
            for value in copies:
                value.replace_with(first)
    _narrow(node, {*node.outputs, *node.regions[0].params} - unchanged)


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
