"""Changes to a forward pass that make its backward pass cheaper."""

from collections.abc import Container

from sorus import primitives as P
from sorus.ir.graph import Graph, Node
from sorus.ir.primitive import Checks, Effect
from sorus.primitives.rules import zeros
from sorus.transforms import flow
from sorus.transforms.cloning import splice
from sorus.transforms.pruning import narrow
from sorus.transforms.residuals import inner_symbols


def prepare(graph: Graph, active: Container[flow.Item]) -> None:
    for node in reversed(list(flow.within(graph))):
        if any(value in active for value in node.outputs):
            if node.op.repeats:
                _drop_constant_state(node)
                _hoist(node)
            elif node.op is P.custom_vjp and node.regions[1].first:
                _inline_forward(node)


def _drop_constant_state(loop: Node) -> None:
    (body,) = loop.regions
    first, following = flow.state_of(loop.inputs, loop), flow.state_of(body.results, loop)
    changes = [result is not param for param, result in zip(body.params, following, strict=True)]
    for initial, param, output, changing in zip(
        first, body.params, loop.outputs, changes, strict=True
    ):
        if not changing:
            param.replace_with(initial)
            output.replace_with(initial)
    narrow(loop, changes, {param for param, keep in zip(body.params, changes, strict=True) if keep})


def _hoist(loop: Node) -> None:
    """Take what is the same in each step out of a loop. It then needs no tape, and its backward
    pass runs once."""
    assert loop.graph is not None
    (body,) = loop.regions
    inside, inner = set(body.params), inner_symbols(body)
    for node in body:
        if (
            inside.isdisjoint(node.inputs)
            and not inner & flow.symbols_in([node])
            and _is_safe(node)
        ):
            body.unlink(node)
            loop.graph.insert(node, loop)
        else:
            inside.update(node.outputs)


def _is_safe(node: Node) -> bool:
    """Whether a node may run even if its loop doesn't."""
    if node.regions or node.op.may_fail or node.op.effect is not Effect.NONE:
        return False
    checks = Checks()
    node.op.result_types(checks, [value.type for value in node.inputs], node.attrs)
    return not checks.pending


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
