"""Remove repeated and unused work. Both passes are linear, and respect effects."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.ir.graph import Function, Graph, Module, Node
from sorus.ir.primitive import Effect


def eliminate_common(module: Module) -> None:
    """Replace each node that repeats one which always runs before it."""
    for graph in module.graphs:
        _merge_repeats(graph, {})


def _merge_repeats(graph: Graph, earlier: dict[Hashable, Node]) -> None:
    own_keys = []
    for node in graph:
        for region in node.regions:
            _merge_repeats(region, {} if node.op.isolated else earlier)
        if node.regions or node.op.binds or node.op.effect is Effect.ORDERED:
            continue
        key = _node_key(node)
        first = earlier.setdefault(key, node)
        if first is node:
            own_keys.append(key)
            continue
        for repeat, kept in zip(node.outputs, first.outputs, strict=True):
            repeat.replace_with(kept)
        node.erase()
    for key in own_keys:
        del earlier[key]


def _node_key(node: Node) -> Hashable:
    if node.op is P.require:
        return node.op, node.attrs["zero"]
    inputs = tuple(sorted(node.inputs, key=id)) if node.op.commutative else node.inputs
    attrs = tuple(_attr_key(node.attrs[name]) for name in node.op.attrs)
    return node.op, inputs, attrs, tuple(value.type.layout for value in node.outputs)


def _attr_key(attr: Any) -> object:
    """Python holds 0.0 equal to -0.0, and 1 to 1.0 and True. Their keys differ."""
    if isinstance(attr, tuple):
        return tuple(map(_attr_key, attr))
    return type(attr), repr(attr) if isinstance(attr, float | np.floating) else attr


def eliminate_dead(module: Module) -> None:
    """Remove the nodes that have neither users nor effects, and the functions never called."""
    called: set[Function] = set()
    pending = [module.main]
    while pending:
        graph = pending.pop()
        _sweep(graph)
        for attr in (attr for node in graph.walk() for attr in node.attrs.values()):
            if isinstance(attr, Function) and attr not in called:
                called.add(attr)
                pending.append(attr.graph)
    module.functions = [function for function in module.functions if function in called]


def _sweep(graph: Graph) -> None:
    for node in reversed(list(graph)):
        if node.is_dead:
            node.erase()
        else:
            for region in node.regions:
                _sweep(region)
