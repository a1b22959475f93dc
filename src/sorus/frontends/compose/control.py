"""Native loops."""

from collections.abc import Callable, Sequence

from sorus import primitives as P
from sorus.ir.graph import Graph
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term


def while_loop(
    condition: Term, state: Sequence[Term], body: Callable[..., Sequence[Term]]
) -> list[Term]:
    """While the condition holds, `body(*state)` gives the next condition and the next state. In
    the body, a term from outside must be made anew on the builder of the state."""
    ops = condition.ops
    graph = Graph(TensorType(x.value.dtype, x.value.shape) for x in state)
    inner = P.Ops(graph, origin=ops.origin)
    graph.results = [x.value for x in body(*(Term(inner, param) for param in graph.params))]
    results = ops.emit_all(P.while_, [x.value for x in (condition, *state)], {}, [graph])
    return [Term(ops, result) for result in results]
