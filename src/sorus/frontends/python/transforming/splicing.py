"""Running the user's NumPy code from within a pass over a graph that is still being traced."""

from collections.abc import Callable, Sequence
from typing import Any

from sorus.frontends.python.trace import Region, current, unsupported
from sorus.frontends.python.tracer import Tracer, array
from sorus.frontends.python.transforming.subgraph import Subgraph
from sorus.ir.graph import Value
from sorus.primitives import Ops
from sorus.transforms.cloning import splice


def spliced(
    builder: Ops, what: str, values: Sequence[Value], block: Callable[[list[Tracer]], Any]
) -> dict[str, Value]:
    """Trace `block` on tracers for `values`, and put its nodes at `builder`. Returns the arrays
    and numbers in its result, by path."""
    graph = Subgraph(what)
    inputs = [array(value) for value in values]
    graph.trace(lambda: (block(inputs), None))
    graph.check_sizes()
    if graph.changes_state:
        raise unsupported(f"{what} may not change its arguments or anything else outside it")
    return dict(zip(graph.outputs, splice(builder, graph.graph), strict=True))


def tried(value: Value, test: Callable[[Tracer], bool]) -> bool:
    """Run `test` on a tracer for `value`, and keep none of the nodes that it makes."""
    trace = current()
    region = trace.enter(Region(trace.region))
    result = test(array(value))
    trace.leave()
    region.discard()
    return result
