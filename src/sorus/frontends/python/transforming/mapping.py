"""`vmap` while tracing."""

from collections.abc import Callable
from typing import Any

from sorus import transforms
from sorus.errors import ExecutionValueError, TypingError
from sorus.frontends.python import containers
from sorus.frontends.python.trace import blamed, current, ops, unsupported
from sorus.frontends.python.tracer import Tracer, array, as_tracer, form_of, in_form
from sorus.frontends.python.transforming.subgraph import Subgraph, call, with_leaves
from sorus.ir.dims import Dim
from sorus.ir.graph import Value
from sorus.primitives.rules import move_axis


def _axes_by_path(axes: Any, tree: Any, name: str, path: str = "") -> dict[str, int | None]:
    """`axes` is a number or None, or a tree of them that is the top part of `tree`."""
    if axes is None or type(axes) is int:
        return dict.fromkeys(containers.leaves(tree, path), axes)
    given, children = containers.parts(axes), containers.parts(tree)
    if given is None or children is None or set(given) != set(children):
        found = f"has the parts {list(children)}" if children is not None else "is a leaf"
        raise blamed(TypingError, f"{name}{path} is {axes!r}, but what it describes {found}")
    return {
        leaf: axis
        for key, child in children.items()
        for leaf, axis in _axes_by_path(
            given[key], child, name, path + containers.step_text(tree, key)
        ).items()
    }


def vmap(
    function: Callable[..., Any], in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any
) -> Any:
    graph, axes = Subgraph("vmap"), _axes_by_path(in_axes, args, "in_axes")
    values: list[Value] = []
    mapped: dict[int, int] = {}

    def parameter(x: Any, path: str) -> Any:
        axis = axes[path]
        if axis is None or form_of(x) is None:
            return x
        tracer = as_tracer(x)
        if not -tracer.ndim <= axis < tracer.ndim:
            problem = f"args{path} is {tracer.describe()}, and has no axis {axis} to map over"
            raise blamed(TypingError, f"{problem}. Give None for it in in_axes")
        axis = mapped[id(tracer)] = axis % tracer.ndim
        value = move_axis(ops(), tracer.value, axis, 0)
        size = values[0].shape[0] if values else value.shape[0]
        message = "vmap got the sizes ", size, " and, in ", f"args{path}, ", value.shape[0]
        ops().require_zero(size - value.shape[0], (ExecutionValueError, *message))
        values.append(ops().reshape(value, (size, *value.shape[1:])))
        return graph.parameter(tracer, value.shape[1:])

    inner = graph.arguments(args, parameter)
    if not values:
        raise blamed(TypingError, "vmap needs at least one positional argument to map over")
    graph.trace(lambda: (call(function, *inner, **kwargs), None), function, args, kwargs)
    graph.check_sizes()
    if graph.changes_state:
        raise unsupported(
            "under vmap, a function may only change the arrays that are mapped over. Return the "
            "other values instead, or use a for loop"
        )
    size, flags = values[0].shape[0], [True] * len(values)
    results = transforms.batch(ops(), current().module, graph.graph, values, flags, size)
    places = _axes_by_path(out_axes, graph.output_tree, "out_axes")
    new = {
        path: _output(y, *result, size, places[path], path)
        for (path, y), result in zip(graph.outputs.items(), results, strict=False)
    }
    written = zip(graph.written, results[len(new) :], strict=True)
    graph.symbols = set()
    graph.finish(
        [ops().reshape(_stacked(*y, size, mapped[id(x)]), x.dims) for (x, _), y in written]
    )
    return with_leaves(graph.output_tree, new)


def _stacked(value: Value, is_batched: bool, size: Dim, axis: int) -> Value:
    builder = ops()
    stack = value if is_batched else builder.broadcast(value, (size, *value.shape))
    return move_axis(builder, stack, 0, builder.axis(axis, stack.rank))


def _output(
    y: Tracer, value: Value, is_batched: bool, size: Dim, axis: int | None, path: str
) -> Any:
    if axis is not None:
        return array(_stacked(value, is_batched, size, axis))
    if is_batched:
        raise blamed(TypingError, f"out_axes is None for the result{path}, which is mapped")
    return in_form(value, y.form, y.order)
