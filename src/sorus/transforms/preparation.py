"""Changes to a forward pass that make its backward pass cheaper."""

from collections.abc import Sequence
from itertools import compress

from sorus import primitives as P
from sorus.ir.graph import Graph, Module, Node
from sorus.passes import flow
from sorus.passes.invariants import hoist_invariants
from sorus.passes.state import prune_state
from sorus.primitives.rules import zeros
from sorus.rewrite import Budget
from sorus.transforms.activity import activity
from sorus.transforms.cloning import splice


def prepare(graph: Graph, active: Sequence[bool], differentiated: Sequence[bool]) -> None:
    customs = [node for node in flow.within(graph) if node.op is P.custom_vjp]
    if customs:
        results = list(compress(graph.results, differentiated))
        on_path = activity(graph, set(compress(graph.params, active)), results)
        for node in customs:
            if node.regions[1].first and not on_path.isdisjoint([node, *node.outputs]):
                _inline_forward(node)
    # What no step changes then needs no tape, and its backward pass runs once.
    alone = Module(graph, [], [])
    prune_state(alone, Budget())
    hoist_invariants(alone, Budget())


def _inline_forward(node: Node) -> None:
    """Run `forward` in the open, so that its residuals are saved as any other value is. A
    `custom_vjp` that only passes the results on keeps the rule, for outer differentiations too."""
    assert node.graph is not None
    ops, count = P.Ops(node.graph, node, node.origin), len(node.outputs)
    primal, forward, backward = node.regions
    outer = flow.captured([primal, forward])
    results = splice(ops, forward, node.inputs)
    inputs = [*node.inputs, *results]

    primal, forward = (Graph(value.type for value in inputs) for _ in range(2))
    primal.results = primal.params[len(node.inputs) :][:count]
    # It goes on reading the outer values, so that differentiating by one is still refused.
    forward.results = [*forward.params[len(node.inputs) :], *outer]
    rule = Graph(value.type for value in [*forward.results[count:], *node.outputs])
    inner = P.Ops(rule, origin=node.origin)
    found = splice(inner, backward, [*rule.params[: len(results) - count], *rule.params[-count:]])
    rule.results = [*found, *(zeros(inner, value.type) for value in results)]
    outputs = ops.emit_all(P.custom_vjp, inputs, {}, [primal, forward, rule])
    for old, new in zip(node.outputs, outputs, strict=True):
        old.replace_with(new)
    node.erase()
