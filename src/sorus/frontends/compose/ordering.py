"""Arg-reductions and sorting. NaN counts as greater than every number when sorting."""

import math

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.indexing import flipped
from sorus.frontends.compose.terms import counting, is_float, is_nan, size_as, where
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import extremes, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.ordering import picked, positions
from sorus.primitives.rules import Term
from sorus.primitives.shapes import with_size

#: Finding one element in this many doesn't need a sort of them all.
_FEW = 32


def arg_extreme(ops: P.Ops, op: Primitive, x: Value, axis: int, last: bool = False) -> Value:
    """The first or last index at which `op`, which is `reduce_max` or `reduce_min`, finds its
    result or a NaN. The axis stays, and must not be empty. Both reductions share one kernel."""
    values = Term(ops, x)
    is_extreme = values.equals(values.emit(op, axes=(axis,)))
    is_extreme = is_extreme | is_nan(values) if is_float(values) else is_extreme
    indices = where(is_extreme, Term(ops, positions(ops, x, axis)), extremes(i64)[not last])
    return indices.emit(P.reduce_max if last else P.reduce_min, axes=(axis,)).value


def sort_order(ops: P.Ops, x: Value, axis: int, descending: bool = False) -> Value:
    """The indices that sort `axis`. Equal elements keep their order, in either direction."""
    if not descending:
        return ops.emit(P.argsort, x, axis=axis)
    order = flipped(ops, ops.emit(P.argsort, flipped(ops, x, [axis]), axis=axis), [axis])
    return (size_as(ops, x.shape[axis] - 1) - Term(ops, order)).value


def sort(ops: P.Ops, x: Value, axis: int, descending: bool = False) -> tuple[Value, Value]:
    """The sorted elements, and their indices."""
    order = sort_order(ops, x, axis, descending)
    return picked(ops, x, order, axis), order


def top_k(ops: P.Ops, x: Value, k: Dim, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """The start of `sort`, from the largest or from the smallest."""
    size = x.shape[axis]
    message = ExecutionValueError, "k is ", k, ", and must lie between 0 and ", size
    ops.require_zero(dims.maximum(-k, k - size, 0), message)
    if k == 1 and largest:
        order = arg_extreme(ops, P.reduce_max, x, axis)
    elif largest and isinstance(size, int) and isinstance(k, int) and 0 < k <= size // _FEW:
        order = _largest_few(ops, x, k, axis, math.isqrt(size // k))
    else:
        order = ops.slice_axis(sort_order(ops, x, axis, largest), axis, 0, k)
    return picked(ops, x, order, axis), order


def _largest_few(ops: P.Ops, x: Value, k: int, axis: int, length: int) -> Value:
    """The largest `k` elements lie in the `k` chunks of `length` whose maxima are the largest."""

    def best(values: Value) -> Value:
        return ops.slice_axis(sort_order(ops, values, axis, descending=True), axis, 0, k)

    none, after = (0,) * x.rank, x.shape[axis + 1 :]
    lowest, extra = ops.scalar(extremes(x.dtype)[0], x.dtype), -x.shape[axis] % length
    x = ops.emit(P.pad, x, lowest, low=none, high=with_size(none, axis, extra))
    chunks = ops.reshape(x, (*x.shape[:axis], x.shape[axis] // length, length, *after))
    maxima = ops.squeeze(ops.emit(P.reduce_max, chunks, axes=(axis + 1,)), [axis + 1])
    # In their first order, so that ties are still broken by index.
    chosen = Term(ops, ops.unsqueeze(sort(ops, best(maxima), axis)[0], [axis + 1]))
    spread = chosen * length + counting(ops, length, len(after))
    places = ops.reshape(spread.value, with_size(x.shape, axis, k * length))
    return picked(ops, places, best(picked(ops, x, places, axis)), axis)
