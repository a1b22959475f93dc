"""`torch.cond` and `torch.while_loop`, as native control flow."""

from collections.abc import Sequence
from typing import Any

from torch import fx

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.torch.node_ops import NodeOps, Operand, as_value, exactly, example_of
from sorus.frontends.torch.registry import converts
from sorus.ir.dtypes import boolean
from sorus.ir.graph import Graph, Value


def _flag(ops: P.Ops, x: Any) -> Value:
    x = x[0] if isinstance(x, Sequence) else x
    return ops.reshape(ops.cast(as_value(ops, x), boolean), ())


@converts("higher_order::cond")
def cond(
    ops: NodeOps, flag: Operand, then: fx.GraphModule, otherwise: fx.GraphModule, operands: Any
) -> list[Value | None]:
    scope, examples = ops.scope, example_of(ops.node)
    shapes = [scope.sizes.find_all(getattr(x, "shape", ())) for x in examples if x is not None]
    key, branches = scope.next_key(ops), [Graph(), Graph()]
    for source, graph in zip((then, otherwise), branches, strict=True):
        inner, results = P.Ops(graph, origin=ops.origin), []
        found = [x for x in scope.inner(source, graph, key).call(operands) if x is not None]
        for x, shape in zip(found, shapes, strict=True):
            if shape is None:
                raise UnsupportedError("both branches of cond must give the same shapes")
            results.append(exactly(inner, as_value(inner, x), shape))
        graph.results = results
    outputs = iter(ops.emit_all(P.if_, [_flag(ops, flag)], {}, branches))
    return [None if example is None else next(outputs) for example in examples]


@converts("higher_order::while_loop")
def while_loop(
    ops: NodeOps, test: fx.GraphModule, body: fx.GraphModule, carried: Any, others: Any
) -> Sequence[Value]:
    """The key of the random numbers is part of the state, so that each turn draws anew."""
    scope, count = ops.scope, len(carried)

    def holds(builder: P.Ops, key: Sequence[Value], state: Sequence[Value]) -> Value:
        return _flag(builder, scope.inner(test, builder.graph, key).call([*state, *others]))

    initial = [as_value(ops, x) for x in carried]
    inputs = [holds(ops, scope.next_key(ops), initial), *initial, *scope.next_key(ops)]
    graph = Graph(x.type for x in inputs[1:])
    inner, turn = P.Ops(graph, origin=ops.origin), scope.inner(body, graph, graph.params[count:])
    pairs = zip(turn.call([*graph.params[:count], *others]), initial, strict=True)
    state = [exactly(inner, as_value(inner, new), old.shape) for new, old in pairs]
    graph.results = [holds(inner, turn.next_key(inner), state), *state, *turn.next_key(inner)]
    return ops.emit_all(P.while_, inputs, {}, [graph])[:count]
