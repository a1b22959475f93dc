"""Reading what stands between the brackets of `x[...]`."""

import operator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ExecutionValueError
from sorus.executable.interface import Form
from sorus.frontends.python.flow.sequences import Range
from sorus.frontends.python.known import as_dim, bind, concrete, if_known, known_dim
from sorus.frontends.python.library.bounds import (
    as_offset,
    expect_zero,
    from_start,
    greatest,
    is_at_least,
    least,
)
from sorus.frontends.python.library.operands import operand
from sorus.frontends.python.library.views import Span
from sorus.frontends.python.trace import blamed, current, ops
from sorus.frontends.python.tracer import Order, Tracer, array, form_of
from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import boolean, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import describe
from sorus.primitives.movement import bad_index


class Position(NamedTuple):
    """One integer: a size formula, or else a scalar computed from data."""

    place: Dim | Value


class Places(NamedTuple):
    """An array of integers for one axis, or a mask for as many axes as it has."""

    value: Value
    order: Order

    @property
    def is_mask(self) -> bool:
        return self.value.dtype == boolean


class Entry(NamedTuple):
    #: The first axis that the item applies to, and the sizes of all that it does.
    axis: int
    sizes: Shape
    #: None adds an axis. An ellipsis applies to no axes, and only keeps its neighbours apart.
    item: "_Item"


_Item: TypeAlias = Position | Places | slice | Any


class Index(NamedTuple):
    entries: list[Entry]
    #: NumPy takes an array with no axes for an integer, except that the result is a copy.
    has_scalar_array: bool


def _item(item: Any) -> _Item:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, Range):
        item = item.as_array()
    if form_of(item) is None and hasattr(item, "__index__"):
        item = operator.index(item)
    if type(item) is int:
        return Position(item)
    is_sequence = isinstance(item, list | tuple | range)
    x = operand(item) if is_sequence or form_of(item) else None
    if x is not None and is_sequence and 0 in x.dims and x.dtype != boolean:
        return Places(ops().cast(x.value, i64), x.order)
    if x is None or x.dtype.kind not in "biu":
        what = type(item).__name__ if x is None else x.describe()
        raise blamed(
            ExecutionIndexError,
            f"{what} is not an index: use integers, slices, None, ..., or integer or bool arrays",
        )
    if x.dims or x.dtype == boolean:
        return Places(x.value, x.order)
    place = known_dim(x)
    return Position(x.value if place is None else place)


def _width(item: _Item) -> int:
    if isinstance(item, Places) and item.is_mask:
        return item.value.rank
    return 0 if item is None or item is Ellipsis else 1


def parse(index: Any, shape: Shape) -> Index:
    """The index with a slice for each axis that it leaves out."""
    given = index if isinstance(index, tuple) else (index,)
    items = [_item(item) for item in given]
    spare = len(shape) - sum(map(_width, items))
    gaps = [i for i, item in enumerate(items) if item is Ellipsis]
    if len(gaps) > 1:
        raise blamed(ExecutionIndexError, "an index can only have a single ellipsis")
    if spare < 0:
        message = f"too many indices: {len(shape) - spare} for an array with {len(shape)} axes"
        raise blamed(ExecutionIndexError, message)
    gap = gaps[0] if gaps else len(items)
    entries, axis = [], 0
    for item in [*items[:gap], *[slice(None)] * spare, *items[gap:]]:
        sizes = shape[axis : axis + _width(item)]
        if isinstance(item, Places) and item.is_mask:
            problem = "a mask of shape ", *describe(item.value.shape), " can't index axes of sizes "
            for have, want in zip(item.value.shape, sizes, strict=True):
                expect_zero(have - want, ExecutionIndexError, *problem, *describe(sizes))
        entries.append(Entry(axis, sizes, item))
        axis += len(sizes)
    pairs = zip(given, items, strict=True)
    return Index(
        entries, any(form_of(x) is Form.ARRAY and isinstance(item, Position) for x, item in pairs)
    )


def checked_place(index: Dim, axis: int, size: Dim) -> Dim:
    """An integer as a place from 0 to `size`."""
    excess = [a - b for a, b in ((index, size - 1), (-size, index)) if not is_at_least(b, a)]
    _, *message = bad_index(index, axis, size)
    expect_zero(dims.maximum(0, *excess), ExecutionIndexError, *message)
    return from_start(index, size)


def span_of(item: slice, size: Dim) -> Span:
    """The places that a slice selects, clamped as Python does."""
    step = 1 if item.step is None else operator.index(concrete(item.step, "for a slice's step"))
    if step == 0:
        raise blamed(ExecutionValueError, "slice step cannot be zero")
    # Only a lone bound is taken to decide the shape. Two that move together keep it the same.
    moves = item.start is not None and known_dim(item.start) is None

    def bound(x: Any, default: Dim) -> Dim:
        if x is None:
            return default
        dim = as_offset(x) if moves else as_dim(x)
        if isinstance(dim, int):
            dim = max(-dims.MAX_SIZE - 1, min(dim, dims.MAX_SIZE))
        return from_start(dim, size)

    if step > 0:
        start, stop = bound(item.start, 0), bound(item.stop, size)
        first, length = greatest(start, 0), least(stop - start, stop, size - start, size)
    else:
        start, stop = bound(item.start, size - 1), bound(item.stop, -1)
        first, length = (
            least(start, size - 1),
            least(start - stop, start + 1, size - 1 - stop, size),
        )
    count = greatest(dims.ceildiv(length, min(abs(step), dims.MAX_SIZE)), 0)
    return Span(0, 0) if count == 0 else Span(first, count, 1 if count == 1 else step)


def true_places(mask: Value) -> Value:
    """Where a mask is true, counting its elements in row-major order."""
    builder, region = ops(), current().region
    known = if_known(array(mask))
    if not isinstance(known, Tracer):
        return builder.constant(np.flatnonzero(known), i64)
    flat = builder.reshape(mask, [mask.type.size])
    # One symbol for each mask makes `x[mask]` and `y[mask]` provably equal in size.
    count = next((outer.sizes[mask] for outer in region.lineage() if mask in outer.sizes), None)
    if count is None:
        total = builder.emit(P.reduce_sum, builder.cast(flat, i64), axes=(0,))
        count = region.sizes[mask] = bind(builder.reshape(total, ()))
    return builder.emit(P.nonzero, flat, count=count)
