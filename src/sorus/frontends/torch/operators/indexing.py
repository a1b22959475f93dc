"""Reading and writing at indices, and where masks are true."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ExecutionValueError
from sorus.frontends.compose.indexing import (
    checked_places,
    coordinates,
    flat_places,
    flattened,
    gather_elements,
    scatter_elements,
)
from sorus.frontends.compose.selection import stacked_coordinates, true_places
from sorus.frontends.compose.terms import cast, check, reshaped, size_as, taken, where
from sorus.frontends.torch.node_ops import NodeOps, Operand
from sorus.frontends.torch.registry import converts
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import FLOATS, accumulator, boolean, extremes, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply

_MASKS = (boolean, np.dtype(np.uint8))
_REDUCTIONS = {
    **dict.fromkeys(["sum", "mean", "add"], "add"),
    **dict.fromkeys(["prod", "multiply"], "mul"),
    "amax": "max",
    "amin": "min",
}


def from_zero(ops: P.Ops, indices: Value) -> Value:
    """Only Python's indexing counts negative indices from the end."""
    check(Term(ops, indices) >= 0, ExecutionIndexError, "an index is negative")
    return indices


@converts("index_select")
def index_select(ops: NodeOps, x: Value, dim: int, indices: Value) -> Value:
    x, axis = ops.along(x, dim)
    return ops.emit(P.gather, x, flattened(ops, from_zero(ops, indices)), axis=axis)


@converts("gather")
def gather(ops: NodeOps, x: Value, dim: int, indices: Value, *, sparse_grad: bool) -> Value | None:
    if indices.type.size == 0:
        return None
    (x, axis), (indices, _) = ops.along(x, dim), ops.along(from_zero(ops, indices), 0)
    return gather_elements(ops, x, indices, axis)


@converts("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(
    ops: NodeOps, x: Value, dim: int, indices: Value, source: Operand, *, reduce: str | None = None
) -> Value:
    if indices.type.size == 0:
        return x
    (x, axis), (indices, _) = ops.along(x, dim), ops.along(from_zero(ops, indices), 0)
    dtype = accumulator(x.dtype) if reduce else x.dtype
    updates = ops.value(source, dtype)
    for other, count in enumerate(indices.shape if updates.rank else ()):
        updates = ops.slice_axis(updates, other, 0, count)
    updates, reduction = (
        ops.broadcast(updates, indices.shape),
        _REDUCTIONS.get(reduce or "", "none"),
    )
    return scatter_elements(ops, ops.cast(x, dtype), indices, updates, axis, reduction)


converts("scatter_add")(lambda ops, *operands: scatter(ops, *operands, reduce="sum"))


@converts("scatter_reduce.two")
def scatter_reduce(
    ops: NodeOps, x: Value, dim: int, indices: Value, source: Value, how: str, *, include_self: bool
) -> Value:
    if not include_self:
        least, greatest = extremes(x.dtype)
        x = scatter(ops, x, dim, indices, {"prod": 1, "amax": least, "amin": greatest}.get(how, 0))
    totals = scatter(ops, x, dim, indices, source, reduce=how)
    if how != "mean":
        return totals
    counts = ops.broadcast(ops.scalar(include_self, i64), x.shape)
    counts = ops.apply(P.maximum, scatter(ops, counts, dim, indices, 1, reduce="sum"), 1)
    op = P.div if x.dtype in FLOATS else P.floor_div
    return ops.apply(op, totals, ops.cast(counts, totals.dtype))


class _Indexed(NamedTuple):
    """Advanced indexing, as a gather along one axis."""

    #: Brings the indexed axes together, if they are apart.
    perm: list[int]
    permuted_shape: Shape
    #: The permuted tensor, with those axes made one.
    table: Value
    axis: int
    places: Value


def _indexed(ops: NodeOps, x: Value, indices: Sequence[Value | None]) -> _Indexed:
    spelled: list[Value | None] = []
    for index in indices:
        if index is not None and index.dtype in _MASKS:
            found = true_places(ops, index, ops.scope.sizes.fresh)
            spelled += coordinates(ops, found, index.shape)
        else:
            spelled.append(index)
    given = {axis: index for axis, index in enumerate(spelled) if index is not None}
    first, sizes = min(given), [x.shape[axis] for axis in given]
    perm = list(range(x.rank))
    if max(given) - first >= len(given):
        first, perm = 0, [*given, *(axis for axis in perm if axis not in given)]
    places = list(given.values())
    if len(given) > 1:
        places = [checked_places(ops, index, axis, x.shape[axis]) for axis, index in given.items()]
    x = ops.transpose(x, perm)
    table = ops.reshape(x, (*x.shape[:first], dims.product(sizes), *x.shape[first + len(sizes) :]))
    return _Indexed(perm, x.shape, table, first, flat_places(ops, places, sizes))


@converts("index.Tensor _unsafe_index.Tensor")
def index(ops: NodeOps, x: Value, indices: Sequence[Value | None]) -> Value:
    found = _indexed(ops, x, indices)
    return ops.emit(P.gather, found.table, found.places, axis=found.axis)


@converts("index_put _unsafe_index_put")
def index_put(
    ops: NodeOps, x: Value, indices: Sequence[Value | None], values: Value, add: bool
) -> Value:
    values, (*skipped, mask) = ops.value(values), indices
    if mask and mask.dtype in _MASKS and values.type.size == 1 and not any(skipped) and not add:
        ones = (1,) * (x.rank - len(skipped) - mask.rank)
        mask = ops.fitted(ops.reshape(ops.cast(mask, boolean), mask.shape + ones))
        return ops.apply(P.where, mask, ops.reshape(values, ()), x)
    perm, shape, table, axis, places = _indexed(ops, x, indices)
    values = ops.stretched(values, (*table.shape[:axis], *places.shape, *table.shape[axis + 1 :]))
    new = ops.reshape(ops.emit(P.scatter, table, places, values, axis=axis, add=add), shape)
    return ops.transpose(new, [perm.index(axis) for axis in range(x.rank)])


@converts("nonzero")
def nonzero(ops: NodeOps, x: Value) -> Value:
    return stacked_coordinates(ops, true_places(ops, x, ops.scope.sizes.fresh), x.shape, 1)


@converts("masked_select")
def masked_select(ops: NodeOps, x: Value, mask: Value) -> Value:
    shape = ops.common_shape(x.shape, mask.shape)
    places = true_places(ops, ops.broadcast(mask, shape), ops.scope.sizes.fresh)
    return ops.emit(P.gather, flattened(ops, ops.broadcast(x, shape)), places, axis=0)


@converts("masked_scatter")
def masked_scatter(ops: NodeOps, x: Value, mask: Value, source: Value) -> Value:
    shape = ops.common_shape(x.shape, mask.shape)
    flags = Term(ops, ops.broadcast(mask, shape))
    counts = cast(reshaped(flags, [dims.product(shape)]), i64)
    counts = reshaped(counts.emit(P.cumulative, axis=0, reduction="sum"), shape)
    problem = "the mask has more true elements than the source has elements"
    check(counts <= size_as(ops, source.type.size), ExecutionValueError, problem)
    # Place 0 serves the elements before the first true one, even if the source is empty.
    table = ops.emit(P.pad, flattened(ops, source), ops.value(0), low=(1,), high=(0,))
    return where(flags, taken(Term(ops, table), counts), Term(ops, x)).value


@converts("masked_scatter_backward")
def masked_scatter_backward(ops: NodeOps, g: Value, mask: Value, shape: Sequence[Dim]) -> Value:
    picked = masked_select(ops, g, mask)
    rest = dims.product(shape) - picked.shape[0]
    return ops.reshape(ops.emit(P.pad, picked, ops.value(0), low=(0,), high=(rest,)), shape)


@converts("repeat_interleave.Tensor")
def repeat_interleave(ops: NodeOps, counts: Value, *, output_size: Dim | None) -> Value:
    check(Term(ops, counts) >= 0, ExecutionValueError, "a count of repeats is negative")
    numbers = cast(Term(ops, flattened(ops, counts)), i64)
    total = numbers.emit(P.reduce_sum, axes=(0,))
    if output_size is None:
        output_size = ops.scope.sizes.of_scalar(ops, total.value, signed=False)
    problem = "the repeats don't add up to output_size"
    check(apply(P.equal, total, size_as(ops, output_size)), ExecutionValueError, problem)
    ends = numbers.emit(P.cumulative, axis=0, reduction="sum").value
    return ops.emit(P.searchsorted, ends, ops.emit(P.iota, size=output_size), right=True)
