"""Drop the loop state and the branch results that never change, or that nothing needs."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from sorus import primitives as P
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.ir.primitive import Effect
from sorus.rewrite import Budget


def prune_state(module: Module, budget: Budget) -> None:
    nodes = [node for node in module.walk() if _carries(node)]
    for node in reversed(nodes):
        _forward_unchanged(node, budget)
    if not nodes:
        return
    live = _live(module)
    unused = {node: [i for i, x in enumerate(node.outputs) if x not in live] for node in nodes}
    # Unused values may feed each other in a cycle, so they can only go all at once.
    if any(unused.values()) and budget.spend("drop_unused_state"):
        for node, positions in unused.items():
            _remove(node, set(positions))
        for node in module.walk():
            if node not in live:
                node.erase()


def _carries(node: Node) -> bool:
    """Whether each output is one of the last results of a subgraph."""
    return node.op.repeats or node.op is P.if_


def _last(values: Sequence[Value], node: Node) -> Sequence[Value]:
    return values[len(values) - len(node.outputs) :]


def _forward_unchanged(node: Node, budget: Budget) -> None:
    unchanged = set()
    for position, output in enumerate(node.outputs):
        results = [_last(region.results, node)[position] for region in node.regions]
        if node.op.repeats:
            first, param = _last(node.inputs, node)[position], node.regions[0].params[position]
            copies, is_same = [output, param], results[0] in (first, param)
        else:
            first, copies, is_same = results[0], [output], results[0] is results[1]
        if is_same and budget.spend("forward_unchanged_state"):
            unchanged.add(position)
            for value in copies:
                value.replace_with(first)
    _remove(node, unchanged)


def _remove(node: Node, positions: Collection[int]) -> None:
    def kept(values: Sequence[Value]) -> list[Value]:
        first = len(values) - len(node.outputs)
        return [value for index, value in enumerate(values) if index - first not in positions]

    for region in node.regions:
        region.params, region.results = kept(region.params), kept(region.results)
    if node.op.repeats:
        node.set_operands(kept(node.inputs))
    node.outputs = tuple(kept(node.outputs))


def _live(module: Module) -> set[Node | Value]:
    """What the results and the effects depend on."""
    pending: list[Node | Value] = [x for graph in module.graphs for x in graph.results]
    pending += (node for node in module.walk() if node.op.effect is not Effect.NONE)
    #: For each value that stands for a piece of state, the others that it can't do without.
    tied: dict[Value, list[Value]] = {}
    for node in filter(_carries, module.walk()):
        for position, output in enumerate(node.outputs):
            tied[output] = [_last(region.results, node)[position] for region in node.regions]
            if node.op.repeats:
                tied[output].append(_last(node.inputs, node)[position])
                tied[node.regions[0].params[position]] = [output]
    live: set[Node | Value] = set()
    while pending:
        item = pending.pop()
        if item in live:
            continue
        live.add(item)
        if isinstance(item, Node):
            pending += _needed_by(item)
        else:
            pending += [*tied.get(item, ()), *([item.node] if item.node else [])]
    return live


def _needed_by(node: Node) -> Iterator[Node | Value]:
    """What a node needs in order to run at all."""

    def controls(values: Sequence[Value]) -> Iterable[Value]:
        return values[: len(values) - len(node.outputs)] if _carries(node) else values

    graph: Graph | None = node.graph
    if graph and graph.owner:
        yield graph.owner
    yield from node.inputs if node.op is P.if_ else controls(node.inputs)
    for region in node.regions:
        yield from controls(region.results)
