"""What depends on what. Each analysis is one search over edges, so loops need no fixed point."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.graph import Graph, Node, Value, sizes_in

#: A value, the name of a symbol, or a node: whether it runs, and what it does.
Item: TypeAlias = Value | str | Node
#: A source, and a target that depends on it.
Edge: TypeAlias = tuple[Item, Item]


def open_regions(node: Node) -> Sequence[Graph]:
    """The subgraphs that analyses enter. Of those of `custom_vjp`, any one may run."""
    return () if node.op is P.custom_vjp else node.regions


def within(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes and those of their open regions, each owner before what it owns."""
    for node in nodes:
        yield node
        for region in open_regions(node):
            yield from within(region)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for region in node.regions:
        yield from region.walk()


def captured(graphs: Iterable[Graph]) -> list[Value]:
    """The outer values that these graphs read."""
    read: dict[Value, None] = {}
    defined: set[Value] = set()
    for graph in graphs:
        read.update(dict.fromkeys(value for node in graph for value in node.reads()))
        read.update(dict.fromkeys(graph.results))
        defined.update(graph.params)
        for node in graph.walk():
            defined.update(node.outputs, *(region.params for region in node.regions))
    return [value for value in read if value not in defined]


def bound_by(node: Node) -> frozenset[str]:
    return dims.symbols_of([node.attrs[node.op.binds]] if node.op.binds else [])


def symbols_in(nodes: Iterable[Node]) -> set[str]:
    """The symbols in the attributes and types of these nodes themselves."""
    names: set[str] = set()
    for node in nodes:
        names |= dims.symbols_of(sizes_in(tuple(node.attrs.values())))
        names |= dims.symbols_of(dim for x in (*node.inputs, *node.outputs) for dim in x.shape)
    return names


def state_of(values: Sequence[Value], loop: Node) -> Sequence[Value]:
    """A loop's inputs or its body's results, without the condition."""
    return values[len(values) - len(loop.outputs) :]


def handovers(node: Node) -> Iterator[tuple[Value, Value]]:
    """The values that pass into and out of a node's regions unchanged."""
    for region in node.regions:
        if node.op.repeats:
            yield from zip(state_of(node.inputs, node), region.params, strict=True)
            yield from zip(state_of(region.results, node), region.params, strict=True)
            yield from zip(region.params, node.outputs, strict=True)
        else:
            yield from zip(node.inputs, region.params, strict=False)
            yield from zip(region.results, node.outputs, strict=True)


def _conditions(node: Node) -> Sequence[Value]:
    region = node.regions[0]
    first = node.inputs[: len(node.inputs) - len(region.params)]
    return (*first, *region.results[: len(region.results) - len(node.outputs)])


def dependences(nodes: Iterable[Node]) -> Iterator[Edge]:
    for node in within(nodes):
        sources: list[Item]
        targets: list[Item] = [*node.outputs, *bound_by(node)]
        if open_regions(node):
            yield from handovers(node)
            sources = [*_conditions(node), *symbols_in([node])]
            targets += [item for region in node.regions for item in (*region.params, *region)]
        else:
            sources = [*node.reads(), *symbols_in(walk(node))]
        yield from ((source, node) for source in sources)
        yield from ((node, target) for target in targets)


def descendants(edges: Iterable[Edge], seeds: Iterable[Item]) -> set[Item]:
    targets: dict[Item, list[Item]] = defaultdict(list)
    for source, target in edges:
        targets[source].append(target)
    found = set(seeds)
    pending = list(found)
    while pending:
        for target in targets.get(pending.pop(), ()):
            if target not in found:
                found.add(target)
                pending.append(target)
    return found


def ancestors(edges: Iterable[Edge], seeds: Iterable[Item]) -> set[Item]:
    return descendants(((target, source) for source, target in edges), seeds)
