"""`mixed_precision` while tracing."""

from collections.abc import Callable
from typing import Any

from sorus import transforms
from sorus.frontends.python.flow.lifting import called_from
from sorus.frontends.python.trace import current, ops, unsupported
from sorus.frontends.python.transforming.subgraph import Subgraph, call
from sorus.ir.dtypes import DType


def mixed_precision(
    function: Callable[..., Any], dtype: DType, /, *args: Any, **kwargs: Any
) -> Any:
    graph = Subgraph("mixed_precision")
    graph.trace(lambda: (None, call(function, *args, **kwargs)), function, args, kwargs)
    callees = called_from(graph.graph.walk())
    if any(recursion.function in callees for recursion in current().recursions):
        raise unsupported("mixed_precision can't wrap a recursive call: wrap the outermost one")
    for each in (graph.graph, *(callee.graph for callee in callees)):
        transforms.lower_precision(each, dtype)
    results = transforms.inline(ops(), graph.graph, [])
    transforms.discard(graph.graph)
    return graph.finish(results)
