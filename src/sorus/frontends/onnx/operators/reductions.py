"""The Reduce operators, and running totals."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from sorus import primitives as P
from sorus.frontends.compose.reductions import Axes, along, log_cum_sum_exp, log_sum_exp, running
from sorus.frontends.onnx.node_ops import NodeOps, flags, lookup
from sorus.frontends.onnx.operators.reshaping import without_axes
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, accumulator, f64, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply

#: Collapses fixed axes to size 1.
Collapse: TypeAlias = Callable[[NodeOps, Value, tuple[int, ...]], Value]


def _with(op: Primitive) -> Collapse:
    return lambda ops, x, axes: ops.emit(op, x, axes=axes) if axes else x


def _mean(ops: NodeOps, x: Value, axes: tuple[int, ...]) -> Value:
    if x.dtype in FLOATS:
        return _with(P.reduce_mean)(ops, x, axes)
    wide = x.dtype if x.dtype.itemsize == i64.itemsize else i64
    total = _with(P.reduce_sum)(ops, ops.cast(x, wide), axes)
    count = ops.sizes([dims.product(x.shape[axis] for axis in axes)], ())
    return ops.cast(ops.apply(P.trunc_div, total, ops.cast(count, wide)), x.dtype)


def _sum_of(op: Primitive, then: Primitive | None = None) -> Collapse:
    """`then` applied to the sum of `op(x)`, where a `mul` squares and a `copy` does nothing."""

    def collapse(ops: NodeOps, x: Value, axes: Axes) -> Value:
        wide = f64 if then and x.dtype not in FLOATS else accumulator(x.dtype)
        values = Term(ops, ops.cast(x, wide))
        total = along(P.reduce_sum, apply(op, *[values] * len(op.inputs)), axes)
        return ops.cast((apply(then, total) if then else total).value, x.dtype)

    return collapse


def _log_sum_exp(ops: NodeOps, x: Value, axes: Axes) -> Value:
    values = Term(ops, x if x.dtype in FLOATS else ops.cast(x, f64))
    return ops.cast(log_sum_exp(values, axes=axes).value, x.dtype) if axes else x


def _reduce(
    collapse: Collapse,
    ops: NodeOps,
    x: Value,
    axes: Value | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = ops.axes(axes, x.rank) if axes else []
    if not chosen and not noop_with_empty_axes:
        chosen = list(range(x.rank))
    # An axis that may or may not be reduced is split in two: one that is, and one that isn't.
    # At run time, one of them has all the elements.
    split: list[Dim] = []
    collapsed: list[int] = []
    kept: list[Dim] = []
    for flag, size in zip(flags(chosen, x.rank), x.shape, strict=True):
        kept.append(ops.settled(dims.ifzero(flag, size, 1)))
        if flag != 1:
            split.append(kept[-1])
        if flag != 0:
            collapsed.append(len(split))
            split.append(ops.settled(dims.ifzero(flag, 1, size)))
    result = ops.reshape(collapse(ops, ops.reshape(x, split), tuple(collapsed)), kept)
    return result if keepdims else without_axes(ops, result, chosen)


for _name, _collapse in {
    "ReduceL1": _sum_of(P.abs_),
    "ReduceL2": _sum_of(P.mul, P.sqrt),
    "ReduceLogSum": _sum_of(P.copy, P.log),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _with(P.reduce_max),
    "ReduceMean": _mean,
    "ReduceMin": _with(P.reduce_min),
    "ReduceProd": _with(P.reduce_prod),
    "ReduceSum": _with(P.reduce_sum),
    "ReduceSumSquare": _sum_of(P.mul),
}.items():
    converts(_name)(functools.partial(_reduce, _collapse))


def _running(
    reduction: str, ops: NodeOps, x: Value, axis: Value, *, exclusive: int, reverse: int
) -> Value:
    (chosen,) = ops.axes(ops.as_scalar(axis, "the axis"), x.rank)
    if isinstance(chosen, int):
        return running(ops, x, chosen, reduction, bool(exclusive), bool(reverse))
    # Whichever axis it is, it is the middle one of three.
    splits = [
        (dims.product(x.shape[:i]), size, dims.product(x.shape[i + 1 :]))
        for i, size in enumerate(x.shape)
    ]
    shape = [lookup(chosen, range(x.rank), sizes, 0) for sizes in zip(*splits, strict=True)]
    rows = ops.reshape(x, list(map(ops.settled, shape)))
    return ops.reshape(running(ops, rows, 1, reduction, bool(exclusive), bool(reverse)), x.shape)


converts("CumSum")(functools.partial(_running, "sum"))
converts("CumProd")(functools.partial(_running, "prod"))


@converts("LogCumSumExp")
def log_running_sum(ops: NodeOps, x: Value, *, axis: int) -> Value:
    return log_cum_sum_exp(Term(ops, x), axis=ops.axis(axis, x.rank)).value
