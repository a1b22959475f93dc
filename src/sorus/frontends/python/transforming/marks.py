"""`stop_gradient`, `checkpoint` and `custom_vjp` while tracing."""

from collections.abc import Callable, Sequence
from typing import Any

from sorus import primitives as P
from sorus.errors import TypingError
from sorus.frontends.python import containers
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import Cell, Tracer, in_form
from sorus.frontends.python.transforming.gradients import as_cotangent, matching_leaves
from sorus.frontends.python.transforming.subgraph import Subgraph, call, with_leaves
from sorus.ir.graph import Value
from sorus.primitives.rules import zeros

Function = Callable[..., Any]


def stop_gradient(tree: Any) -> Any:
    def stopped(x: Any, path: str) -> Any:
        if not isinstance(x, Tracer):
            return x
        return in_form(ops().emit(P.stop_gradient, x.value), x.form, x.order)

    return containers.map_leaves(stopped, tree)


def checkpoint(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    graph = Subgraph("checkpoint")
    graph.trace(lambda: (None, call(function, *args, **kwargs)), function, args, kwargs)
    graph.check_sizes()
    graph.symbols = set()
    return graph.finish(ops().emit_all(P.checkpoint, [], {}, [graph.graph]))


def _pure(graph: Subgraph) -> Subgraph:
    graph.check_sizes()
    if graph.changes_state or graph.written:
        raise unsupported(
            "a function with a custom_vjp may not change its arguments or anything else outside "
            "it. Write to a .copy(), and return it"
        )
    return graph


def _on_parameters(
    function: Function, args: Sequence[Any], fixed: Sequence[int], is_forward: bool
) -> Subgraph:
    graph = Subgraph("custom_vjp")

    def parameter(x: Any, path: str) -> Any:
        return graph.parameter(x) if isinstance(x, Tracer) else x

    inner = [x if i in fixed else graph.arguments(x, parameter) for i, x in enumerate(args)]

    def block() -> tuple[Any, Any]:
        result = call(function, *inner)
        if is_forward and not (isinstance(result, tuple) and len(result) == 2):
            raise blamed(TypingError, "the forward rule must return (result, residuals)")
        # Copying the residuals' containers keeps the parameters in them from staying there.
        return (result[0], with_leaves(result[1], {})) if is_forward else (result, None)

    graph.trace(block, function, args)
    return _pure(graph)


def custom_vjp(
    function: Function, fwd: Function, bwd: Function, fixed: Sequence[int], args: Sequence[Any]
) -> Any:
    primal = _on_parameters(function, args, fixed, False)
    forward = _on_parameters(fwd, args, fixed, True)
    found, expected = (
        {path: y.describe() for path, y in graph.outputs.items()} for graph in (forward, primal)
    )
    types = [[y.type for y in g.graph.results[: len(g.outputs)]] for g in (forward, primal)]
    if list(found) != list(expected) or types[0] != types[1]:
        raise blamed(TypingError, f"the forward rule gives {found}, and the function {expected}")
    inputs = [x.value for x, _ in primal.pairs]
    backward = _backward(bwd, forward, fixed, args, inputs)
    results = ops().emit_all(
        P.custom_vjp, inputs, {}, [primal.graph, forward.graph, backward.graph]
    )
    outputs = zip(primal.outputs.items(), results, strict=True)
    new = {path: in_form(value, y.form, y.order) for (path, y), value in outputs}
    return with_leaves(primal.output_tree, new)


def _backward(
    bwd: Function,
    forward: Subgraph,
    fixed: Sequence[int],
    args: Sequence[Any],
    inputs: Sequence[Value],
) -> Subgraph:
    graph = Subgraph("custom_vjp")
    saved = [graph.add_parameter(type_) for type_ in forward.join.types()]
    incoming = {
        path: Tracer(Cell(graph.add_parameter(y.type), graph.region), y.form)
        for path, y in forward.outputs.items()
    }
    varying = tuple(x for i, x in enumerate(args) if i not in fixed)

    def block() -> tuple[Any, Any]:
        (residuals,) = forward.join.unpack(saved)[0].values()
        cotangent = with_leaves(forward.output_tree, incoming)
        result = call(bwd, *(args[i] for i in fixed), residuals, cotangent)
        what = "the backward rule's result"
        if not isinstance(result, tuple | list) or len(result) != len(varying):
            raise blamed(TypingError, f"{what} must be a tuple of {len(varying)} cotangents")
        given = matching_leaves(tuple(result), varying, what)
        paths = [path for path, x in containers.leaves(varying).items() if isinstance(x, Tracer)]
        cotangents = [
            as_cotangent(given[path], x.type, what + path) or zeros(ops(), x.type)
            for path, x in zip(paths, inputs, strict=True)
        ]
        return [Tracer(Cell(value)) for value in cotangents], None

    graph.trace(block, bwd, args)
    return _pure(graph)
