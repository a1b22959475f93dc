"""Reverse-mode differentiation of a graph, and of the functions that it calls."""

from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import TypeAlias

from sorus import primitives as P
from sorus.ir.dtypes import FLOATS
from sorus.ir.graph import Graph, Module, Node, Value
from sorus.primitives.rules import zeros
from sorus.transforms.activity import activity
from sorus.transforms.cloning import Cloner, add_output, splice
from sorus.transforms.functions import Functions, Quiet, communicates
from sorus.transforms.loops import for_gradient, while_gradient
from sorus.transforms.preparation import prepare
from sorus.transforms.pruning import prune
from sorus.transforms.regions import checkpoint_gradient, custom_vjp_gradient, if_gradient
from sorus.transforms.sweep import Context, Cotangents, Sweep

#: Emits a backward pass: from a cotangent for each result to one for each parameter. None is zero.
Pullback: TypeAlias = Callable[[P.Ops, Cotangents], list[Value | None]]


def linearize(
    ops: P.Ops,
    module: Module,
    graph: Graph,
    arguments: Sequence[Value],
    active: Sequence[bool],
    differentiated: Sequence[bool],
) -> tuple[list[Value], Pullback]:
    """Move the nodes of `graph` to `ops`, and give its results and their pullback.

    `active` marks the parameters to differentiate by, and `differentiated` the results that may get
    a cotangent. The pullback gives the forward nodes more outputs for what it needs of them, so
    they must stay where they are until it has been called for the last time."""
    functions = Functions(module, graph)
    results, backward = _linearize(ops, functions, graph, arguments, active, differentiated)

    def pullback(ops: P.Ops, cotangents: Cotangents) -> list[Value | None]:
        found = backward(ops, cotangents)
        functions.finish()
        return found

    return results, pullback


def _linearize(
    ops: P.Ops,
    functions: Functions,
    graph: Graph,
    arguments: Sequence[Value],
    active: Sequence[bool],
    differentiated: Sequence[bool],
) -> tuple[list[Value], Pullback]:
    active = [flag and x.dtype in FLOATS for x, flag in zip(arguments, active, strict=True)]
    prepare(graph, active, differentiated)
    # A copy tells a parameter from other uses of its argument, and `simplify` drops it.
    inputs = [
        ops.append(P.copy, [x], {}, [x.type]).output if flag else x
        for x, flag in zip(arguments, active, strict=True)
    ]
    nodes = list(graph)
    results = splice(ops, graph, inputs)
    extras: dict[Hashable, Sequence[Value]] = {}

    def pullback(ops: P.Ops, cotangents: Cotangents) -> list[Value | None]:
        given = [y for y, g in zip(results, cotangents, strict=True) if g]
        on_path = activity(nodes, set(compress(inputs, active)), given)
        sweep = Sweep(Context(functions, _CONTROL, extras, on_path))
        sweep.ops.origin = ops.origin
        sweep.run(nodes, results, cotangents)
        found = [sweep.total(x) if flag else None for x, flag in zip(inputs, active, strict=True)]
        sweep.graph.results = filter(None, found)
        prune(sweep.graph)
        splice(ops, sweep.graph)
        return found

    return results, pullback


def _call_gradient(sweep: Sweep, call: Node, cotangents: Cotangents) -> None:
    active = tuple(value in sweep.context.active for value in call.inputs)
    given = list(filter(None, cotangents))
    marks = tuple(g is not None for g in cotangents)
    if len(given) == 1 and given[0].type.size == 1 and not communicates(call):
        scale = sweep.ops.reshape(given[0], ())
        slopes = _slopes(sweep.context, call, active, marks)
        found = [sweep.ops.apply(P.mul, x, sweep.ops.cast(scale, x.dtype)) for x in slopes]
    else:
        found = _call_backward(sweep, call, active, marks, given)
    for value, cotangent in zip(compress(call.inputs, active), found, strict=True):
        sweep.add(value, cotangent)


def _dense(
    ops: P.Ops, found: Cotangents, params: Sequence[Value], active: Sequence[bool]
) -> list[Value]:
    return [g or zeros(ops, x.type) for g, x in compress(zip(found, params, strict=True), active)]


def _slopes(
    context: Context, call: Node, active: tuple[bool, ...], marks: tuple[bool, ...]
) -> Sequence[Value]:
    """Have the forward call also return the gradient of its one number. Then each level of a
    recursion runs once, with no stack of saved values."""
    functions, key = context.functions, (call, active, marks.index(True))

    def build(ops: P.Ops, graph: Graph, params: list[Value]) -> list[Value]:
        body = Cloner(functions.module).region(graph)
        results, pullback = _linearize(ops, functions, body, params, active, marks)
        ones = [
            ops.broadcast(ops.scalar(1, y.dtype), y.shape) if mark else None
            for y, mark in zip(results, marks, strict=True)
        ]
        return [*results, *_dense(ops, pullback(ops, ones), params, active)]

    if key not in context.extras:
        params = [value.type for value in call.inputs]
        slopes = list(compress(params, active))
        results = [*(value.type for value in call.outputs), *slopes]
        callee = functions.derive(call, ("slopes", active, marks), params, results, build)
        call.attrs = {"callee": callee}
        context.extras[key] = [add_output(call, type_) for type_ in slopes]
    return context.extras[key]


def _call_backward(
    sweep: Sweep, call: Node, active: tuple[bool, ...], marks: tuple[bool, ...], given: list[Value]
) -> list[Value]:
    """Call a function from the arguments and the cotangents, which computes again what it needs."""
    functions, count = sweep.context.functions, len(call.inputs)

    def build(ops: P.Ops, graph: Graph, params: list[Value]) -> list[Value]:
        body, rest = Quiet(functions).region(graph), iter(params[count:])
        _, pullback = _linearize(ops, functions, body, params[:count], active, marks)
        found = pullback(ops, [next(rest) if mark else None for mark in marks])
        ops.graph.results = _dense(ops, found, params[:count], active)
        prune(ops.graph)
        return list(ops.graph.results)

    inputs = [*call.inputs, *given]
    results = [value.type for value in compress(call.inputs, active)]
    callee = functions.derive(
        call, ("backward", active, marks), [x.type for x in inputs], results, build
    )
    return list(sweep.ops.emit_all(P.call, inputs, {"callee": callee}))


_CONTROL = {
    P.if_: if_gradient,
    P.for_: for_gradient,
    P.while_: while_gradient,
    P.call: _call_gradient,
    P.checkpoint: checkpoint_gradient,
    P.custom_vjp: custom_vjp_gradient,
}
