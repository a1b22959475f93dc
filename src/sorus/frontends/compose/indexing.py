"""Reading and writing at indices, and copying elements to new places.

A negative index counts from the end, and one that is out of range stops the program.
"""

import functools
from collections.abc import Sequence

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.frontends.compose.reductions import scanned
from sorus.frontends.compose.terms import clamped, counting, size_as, taken, where
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, boolean, f64, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive, describe
from sorus.primitives.ordering import positions
from sorus.primitives.rules import Term, apply
from sorus.primitives.shapes import with_size

#: How a scatter may combine an update with what is there: for numbers, and for bools.
_COMBINERS = {
    "add": (P.add, P.or_),
    "mul": (P.mul, P.and_),
    "max": (P.maximum, P.or_),
    "min": (P.minimum, P.and_),
}


def flattened(ops: P.Ops, x: Value) -> Value:
    return ops.reshape(x, [x.type.size])


def checked_places(ops: P.Ops, indices: Value, axis: int, size: Dim) -> Value:
    """Integers as places from 0 to `size`, in i64."""
    indices = ops.cast(indices, i64)
    # A gather from zeros, which take no memory, fails on a bad index with the usual words.
    zeros = ops.broadcast(ops.scalar(0, i64), (*(1,) * axis, size))
    zero = ops.reshape(ops.emit(P.gather, zeros, indices, axis=axis), indices.shape)
    is_negative = ops.apply(P.less, indices, 0)
    return ops.apply(P.add, indices, ops.apply(P.where, is_negative, ops.sizes([size], ()), zero))


def flat_places(ops: P.Ops, places: Sequence[Value], sizes: Sequence[Dim]) -> Value:
    """The row-major position of the element at these places."""
    flat = places[0]
    for place, size in zip(places[1:], sizes[1:], strict=True):
        flat = ops.apply(P.add, ops.apply(P.mul, flat, ops.sizes([size], ())), place)
    return flat


def coordinates(ops: P.Ops, flat: Value, shape: Sequence[Dim]) -> list[Value]:
    """The inverse of `flat_places`."""
    rest, found = Term(ops, flat), []
    for size in shape[:0:-1]:
        found.append(apply(P.remainder, rest, size_as(ops, size)).value)
        rest = apply(P.floor_div, rest, size_as(ops, size))
    return [rest.value, *found[::-1]][: len(shape)]


def with_shape(ops: P.Ops, x: Value, shape: Sequence[Dim], name: str) -> Value:
    """`x`, whose shape must be this one, though it may be spelled otherwise."""
    message = f"{name} must have the shape ", *describe(shape), ", not ", *describe(x.shape)
    ops.require_zero(x.rank - len(shape), message)
    for have, want in zip(x.shape, shape, strict=True):
        ops.require_zero(have - want, message)
    return ops.reshape(x, shape)


def scatter(
    ops: P.Ops, x: Value, indices: Value, updates: Value, axis: int, reduction: str = "none"
) -> Value:
    """The primitive `scatter`, with the reduction "none", "mean" or one of `_COMBINERS`."""
    if reduction in ("none", "add"):
        return ops.emit(P.scatter, x, indices, updates, axis=axis, add=reduction == "add")
    if reduction == "mean":
        return _scatter_mean(ops, x, indices, updates, axis)
    # Sorted by place, the updates to one place form a run, whose last total is the one that stays.
    combine = functools.partial(apply, _COMBINERS[reduction][x.dtype == boolean])
    places = Term(ops, flattened(ops, checked_places(ops, indices, axis, x.shape[axis])))
    count, order = places.value.shape[0], places.emit(P.argsort, axis=0)
    places, numbers = taken(places, order), counting(ops, count)
    continues = places.equals(taken(places, apply(P.maximum, numbers - 1, 0)))
    firsts = where(continues, 0, numbers).emit(P.cumulative, axis=0, reduction="max")
    rows = taken(Term(ops, ops.reshape(updates, with_size(x.shape, axis, count))), order, axis)
    new = combine(taken(Term(ops, x), places, axis), scanned(rows, axis, combine, numbers - firsts))
    return ops.emit(P.scatter, x, places.value, new.value, axis=axis, add=False)


def _scatter_mean(ops: P.Ops, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """The old element counts too. A mean of integers is rounded down, and never overflows."""
    if x.dtype == boolean:
        raise ops.blamed(TypingError("bools have no mean"))
    wide = f64 if x.dtype in FLOATS else x.dtype if x.dtype.itemsize == 8 else i64
    one, after = ops.scalar(1, wide), (1,) * (x.rank - axis - 1)
    ones, marks = (
        ops.broadcast(one, (x.shape[axis], *after)),
        ops.broadcast(one, indices.shape + after),
    )
    counts = ops.emit(P.scatter, ones, indices, marks, axis=0, add=True)

    def total(op: Primitive) -> Value:
        old = ops.apply(op, ops.cast(x, wide), counts)
        new = ops.apply(op, ops.cast(updates, wide), ops.emit(P.gather, counts, indices, axis=0))
        return ops.emit(P.scatter, old, indices, new, axis=axis, add=True)

    if x.dtype in FLOATS:
        return ops.cast(total(P.div), x.dtype)
    carried = ops.apply(P.floor_div, total(P.remainder), counts)
    return ops.cast(ops.apply(P.add, total(P.floor_div), carried), x.dtype)


def _element_places(ops: P.Ops, x: Value, indices: Value, axis: int) -> Value:
    message = "the indices ", *describe(indices.shape), " don't fit in ", *describe(x.shape)
    ops.require_zero(indices.rank - x.rank, message)
    if x.rank == 1:
        return indices
    places = []
    for other, (count, size) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other == axis:
            places.append(checked_places(ops, indices, axis, size))
        else:
            ops.require_zero(dims.maximum(count - size, 0), message)
            places.append(positions(ops, indices, other))
    return flat_places(ops, places, x.shape)


def gather_elements(ops: P.Ops, x: Value, indices: Value, axis: int) -> Value:
    """For each index, the element at its own place but for `axis`, as in `torch.gather`."""
    return ops.emit(P.gather, flattened(ops, x), _element_places(ops, x, indices, axis), axis=0)


def scatter_elements(
    ops: P.Ops, x: Value, indices: Value, updates: Value, axis: int, reduction: str = "none"
) -> Value:
    """Write where `gather_elements` reads. The updates have the shape of the indices."""
    places = _element_places(ops, x, indices, axis)
    updates = with_shape(ops, updates, indices.shape, "the updates")
    return ops.reshape(scatter(ops, flattened(ops, x), places, updates, 0, reduction), x.shape)


def _rows(ops: P.Ops, x: Value, indices: Value, batch_dims: int) -> tuple[Value, Value]:
    """`x` with the axes that are indexed made one, and the places on that axis."""
    depth = indices.shape[-1] if indices.rank > batch_dims >= 0 else None
    if not isinstance(depth, int) or batch_dims + depth > x.rank:
        problem = f"the last axis of the indices {indices.type} needs a fixed size that suits"
        raise ops.blamed(TypingError(f"{problem} {x.type} and {batch_dims} batch axes"))
    shape, indexed = (*x.shape[:batch_dims], *indices.shape[batch_dims:-1]), batch_dims + depth
    indices = with_shape(ops, indices, (*shape, depth), "the indices")
    places = [counting(ops, shape[i], len(shape) - i - 1).value for i in range(batch_dims)]
    for axis in range(batch_dims, indexed):
        column = ops.reshape(ops.slice_axis(indices, len(shape), axis - batch_dims, 1), shape)
        places.append(checked_places(ops, column, axis, x.shape[axis]) if indexed > 1 else column)
    flat = flat_places(ops, places, x.shape[:indexed]) if places else ops.scalar(0, i64)
    rows = ops.reshape(x, (dims.product(x.shape[:indexed]), *x.shape[indexed:]))
    return rows, ops.broadcast(flat, shape)


def gather_nd(ops: P.Ops, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The last axis of `indices` holds places on the axes of `x` after the shared `batch_dims`."""
    return ops.emit(P.gather, *_rows(ops, x, indices, batch_dims), axis=0)


def scatter_nd(
    ops: P.Ops, x: Value, indices: Value, updates: Value, reduction: str = "none"
) -> Value:
    """Write where `gather_nd` reads."""
    rows, places = _rows(ops, x, indices, 0)
    updates = with_shape(ops, updates, (*places.shape, *rows.shape[1:]), "the updates")
    return ops.reshape(scatter(ops, rows, places, updates, 0, reduction), x.shape)


def flipped(ops: P.Ops, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = ops.slice_axis(x, axis, dims.maximum(x.shape[axis] - 1, 0), x.shape[axis], -1)
    return x


def with_copies(ops: P.Ops, x: Value, counts: Sequence[Dim], *, of_each: bool) -> Value:
    """On each axis, this many copies of each element, or else of the whole axis."""
    narrow: list[Dim] = []
    wide: list[Dim] = []
    for size, count in zip(x.shape, counts, strict=True):
        order = 1 if of_each else -1
        narrow += [size] if count == 1 else [size, 1][::order]
        wide += [size] if count == 1 else [size, count][::order]
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return ops.reshape(ops.broadcast(ops.reshape(x, narrow), wide), shape)


def tiled(ops: P.Ops, x: Value, counts: Sequence[Dim]) -> Value:
    return with_copies(ops, x, counts, of_each=False)


def source_places(place: Term, size: Dim, mode: str) -> Term:
    """For places on an axis that goes on forever, those from 0 to `size` that they copy."""
    ops, last = place.ops, size_as(place.ops, size - 1)
    if mode == "edge":
        return clamped(place, 0, last)
    period = {"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode]
    place = apply(P.remainder, place, size_as(ops, period))
    return where(place <= last, place, size_as(ops, period - (mode == "symmetric")) - place)


def padded_axis(ops: P.Ops, x: Value, axis: int, low: Dim, high: Dim, mode: str) -> Value:
    """Padded in the mode "edge", "wrap", "reflect" or "symmetric"."""
    size = x.shape[axis]
    if (low, high) == (0, 0):
        return x
    problem = ExecutionValueError, f"the empty axis {axis} can't be padded with the mode {mode!r}"
    ops.require_zero(dims.ifzero(size, low + high, 0), problem)
    skipped = int(mode == "reflect")
    if not all(map(dims.is_nonnegative, (low, high, size - skipped - dims.maximum(low, high, 1)))):
        places = counting(ops, low + size + high) - size_as(ops, low)
        return ops.emit(P.gather, x, source_places(places, size, mode).value, axis=axis)
    # Slices are copied in vectors, in any layout.
    ends = []
    for count, is_high in (low, False), (high, True):
        if mode == "edge":
            edge = ops.slice_axis(x, axis, size - 1 if is_high else 0, 1)
            ends.append(ops.broadcast(edge, with_size(x.shape, axis, count)))
        elif mode == "wrap":
            ends.append(ops.slice_axis(x, axis, 0 if is_high else size - count, count))
        else:
            start = size - skipped - count if is_high else skipped
            ends.append(flipped(ops, ops.slice_axis(x, axis, start, count), [axis]))
    return ops.emit(P.concat, ends[0], x, ends[1], axis=axis)


def compare_with_diagonal(ops: P.Ops, op: Primitive, rows: Dim, columns: Dim, k: Value) -> Value:
    """A matrix of `op(column, row + k)`, for any i64 `k`."""
    return ops.apply(op, (counting(ops, columns) - counting(ops, rows, 1)).value, k)


def triangle(ops: P.Ops, x: Value, k: Value, *, upper: bool) -> Value:
    """Zeros below, or above, the diagonal `k` of the last two axes. A vector is every row."""
    rows, columns = x.shape[-min(x.rank, 2)], x.shape[-1]
    flags = compare_with_diagonal(ops, P.less if upper else P.less_equal, rows, columns, k)
    return ops.apply(P.where, flags, 0, x) if upper else ops.apply(P.where, flags, x, 0)


def one_hot(ops: P.Ops, indices: Value, depth: Dim, axis: int) -> Value:
    """Bools with a new `axis`, which are true at each index. Only those from 0 to `depth` are."""
    classes = counting(ops, depth, indices.rank - axis)
    return ops.apply(P.equal, ops.unsqueeze(ops.cast(indices, i64), [axis]), classes.value)
