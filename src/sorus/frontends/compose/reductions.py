"""Reductions and running totals that have no primitive. Reduced axes stay, with size 1."""

from collections.abc import Callable

from sorus import primitives as P
from sorus.frontends.compose.control import while_loop
from sorus.frontends.compose.elementary import logaddexp
from sorus.frontends.compose.terms import (
    cast,
    constant,
    counting,
    is_finite,
    reshaped,
    taken,
    where,
    widened,
)
from sorus.ir import dims
from sorus.ir.dtypes import accumulator, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.ordering import RUNNING
from sorus.primitives.rules import Term, apply
from sorus.primitives.shapes import with_size

Axes = tuple[int, ...]


def along(op: Primitive, x: Term, axes: Axes) -> Term:
    return x.emit(op, axes=axes) if axes else x


@widened
def log_sum_exp(x: Term, *, axes: Axes) -> Term:
    peak = finite_peak(x, axes)
    weights = (x - peak).emit(P.exp)
    # With the peak's own 1 set apart, a sum that is barely above 1 keeps its digits.
    is_peak = cast(x.equals(peak), x.value.dtype)
    rest = along(P.reduce_sum, weights - is_peak, axes) + (along(P.reduce_sum, is_peak, axes) - 1)
    return rest.emit(P.log1p) + peak


def finite_peak(x: Term, axes: Axes) -> Term:
    """What to subtract before exp. It cancels, so it needs no gradient."""
    peak = along(P.reduce_max, x.emit(P.stop_gradient), axes)
    return where(is_finite(peak), peak, 0)


def running(
    ops: P.Ops, x: Value, axis: int, reduction: str, exclusive: bool = False, reverse: bool = False
) -> Value:
    """A running "sum", "prod", "max" or "min", kept in float32 for 16-bit floats. An `exclusive`
    one leaves out each element itself."""
    size, identity = x.shape[axis], RUNNING[reduction][0].identity
    assert identity is not None
    start, step = (dims.maximum(size - 1, 0), -1) if reverse else (0, 1)
    wide = ops.slice_axis(ops.cast(x, accumulator(x.dtype)), axis, start, size, step)
    if exclusive:
        none, first = (0,) * x.rank, ops.scalar(identity(wide.dtype), wide.dtype)
        wide = ops.emit(P.pad, wide, first, low=with_size(none, axis, 1), high=none)
        wide = ops.slice_axis(wide, axis, 0, size)
    totals = ops.emit(P.cumulative, wide, axis=axis, reduction=reduction)
    return ops.cast(ops.slice_axis(totals, axis, start, size, step), x.dtype)


def scanned(x: Term, axis: int, combine: Callable[[Term, Term], Term], ranks: Term) -> Term:
    """Each element combined with the `ranks` elements before it on `axis`, by any associative
    function. `ranks` is a vector that counts from 0 in each run. Every turn doubles the reach."""
    longest = reshaped(ranks.emit(P.reduce_max, axes=(0,)), ())
    size = x.value.shape[axis]

    def turn(totals: Term, reach: Term) -> tuple[Term, ...]:
        earlier = taken(totals, apply(P.maximum, counting(reach.ops, size) - reach, 0), axis)
        has_earlier = reshaped(reach <= ranks, (size, *(1,) * (x.value.rank - axis - 1)))
        totals = where(has_earlier, combine(earlier, totals), totals)
        return reach * 2 <= longest, totals, reach * 2

    return while_loop(longest > 0, [x, constant(x.ops, 1, i64)], turn)[0]


@widened
def log_cum_sum_exp(x: Term, *, axis: int) -> Term:
    """No one shift suits all the totals, so they are taken in logarithms throughout."""
    return scanned(x, axis, logaddexp, counting(x.ops, x.value.shape[axis]))
