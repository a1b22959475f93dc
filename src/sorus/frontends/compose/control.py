"""Native loops, and sizes that come from data."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from sorus import primitives as P
from sorus.ir import core
from sorus.ir.dims import Dim, Sym
from sorus.ir.graph import Graph
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term

#: Makes a symbol that is like no other.
Fresh: TypeAlias = Callable[[], Sym]


def while_loop(
    condition: Term, state: Sequence[Term], body: Callable[..., Sequence[Term]]
) -> list[Term]:
    """While the condition holds, `body(*state)` gives the next condition and the next state. In
    the body, a term from outside must be made anew on the builder of the state."""
    ops, graph = condition.ops, _graph(state, body)
    results = ops.emit_all(P.while_, [x.value for x in (condition, *state)], {}, [graph])
    return [Term(ops, result) for result in results]


def for_loop(
    count: Dim, index: Sym, state: Sequence[Term], body: Callable[..., Sequence[Term]]
) -> list[Term]:
    """`count` times, `body(*state)` gives the next state. There the new symbol `index` counts."""
    ops, attrs = state[0].ops, {"count": count, "index": index}
    results = ops.emit_all(P.for_, [x.value for x in state], attrs, [_graph(state, body)])
    return [Term(ops, result) for result in results]


def _graph(state: Sequence[Term], body: Callable[..., Sequence[Term]]) -> Graph:
    graph = Graph(TensorType(x.value.dtype, x.value.shape) for x in state)
    inner = P.Ops(graph, origin=state[0].ops.origin)
    graph.results = [x.value for x in body(*(Term(inner, param) for param in graph.params))]
    return graph


def as_size(x: Term, fresh: Fresh) -> Dim:
    """An i64 of one element as a size. Outside 0 to 2**48 it stops the program."""
    scalar = x.ops.reshape(x.value, ())
    known = core.sizes_of(scalar)
    size: Dim = fresh() if known is None else known.item()
    if known is None:
        x.ops.emit_all(P.bind_size, [scalar], {"symbol": size})
    return size
