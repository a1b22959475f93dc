"""The Reduce operators."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from sorus import primitives as P
from sorus.frontends.onnx.node_ops import NodeOps, flags
from sorus.frontends.onnx.operators.reshaping import without_axes
from sorus.frontends.onnx.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive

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
    "ReduceMax": _with(P.reduce_max),
    "ReduceMean": _mean,
    "ReduceMin": _with(P.reduce_min),
    "ReduceProd": _with(P.reduce_prod),
    "ReduceSum": _with(P.reduce_sum),
}.items():
    converts(_name)(functools.partial(_reduce, _collapse))
