"""Functions that copy elements to new places: repeats, shifts, padding and diagonals."""

import itertools
from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionValueError, TypingError
from sorus.frontends.compose.indexing import (
    checked_places,
    padded_axis,
    tiled,
    triangle,
    with_copies,
)
from sorus.frontends.compose.terms import check, counting, where
from sorus.frontends.python.known import as_dim, concrete, if_known, known_dim
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import expect_at_least, greatest, least
from sorus.frontends.python.library.indexing import getitem, setitem
from sorus.frontends.python.library.indices import true_places
from sorus.frontends.python.library.joining import concatenate
from sorus.frontends.python.library.operands import (
    as_axes,
    as_axis,
    as_shape,
    assigned,
    operand,
    stored,
    viewable,
)
from sorus.frontends.python.library.picking import along, cycled, integers
from sorus.frontends.python.library.registry import implements, method
from sorus.frontends.python.library.reshaping import broadcast_arrays, stretched
from sorus.frontends.python.library.terms import size_as, term
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import Order, Tracer, array, array_or_scalar
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import boolean, i64
from sorus.ir.graph import Value
from sorus.primitives.rules import apply
from sorus.primitives.shapes import aligned, with_size


@implements("numpy.tile")
def tile(A: Any, reps: Any) -> Tracer:
    x, counts = operand(A), as_shape(reps)
    rank = max(x.ndim, len(counts))
    value = ops().reshape(x.value, aligned(x.dims, rank))
    return views.fresh(tiled(ops(), value, aligned(counts, rank)), x.order)


@method("repeat")
@implements("numpy.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Tracer:
    builder, (x, axis), counts = ops(), along(a, axis), integers(repeats)
    if counts.rank > 1:
        raise blamed(ExecutionValueError, "the repeats must be a number or a vector")
    if counts.type.size == 1:
        count = as_dim(array_or_scalar(builder.reshape(counts, ())))
        expect_at_least(count, 0, ExecutionValueError, "the number of repeats is negative")
        copies = with_size((1,) * x.ndim, axis, count)
        return array(with_copies(builder, x.value, copies, of_each=True))
    counts = assigned(array(counts), i64, (x.dims[axis],))
    check(term(counts) >= 0, ExecutionValueError, "a number of repeats is negative")
    known = if_known(array(counts))
    total = as_dim(known.sum())
    # The element to copy is numbered by how many runs have ended so far.
    ends = builder.broadcast(builder.scalar(1, i64), counts.shape)
    marks = assigned(0, i64, (total + 1,))
    marks = builder.emit(P.scatter, marks, operand(known.cumsum()).value, ends, axis=0, add=True)
    ended: Any = array(builder.slice_axis(marks, 0, 0, total))
    return array(builder.emit(P.gather, x.value, ended.cumsum().value, axis=axis))


@implements("numpy.resize")
def resize(a: Any, new_shape: Any) -> Tracer:
    builder, x, shape = ops(), along(a, None)[0], as_shape(new_shape)
    # An empty array gives zeros.
    extra = dims.ifzero(x.dims[0], 1, 0)
    values = builder.emit(P.concat, x.value, assigned(0, x.dtype, (extra,)), axis=0)
    return array(builder.reshape(cycled(values, dims.product(shape)), shape))


@implements("numpy.delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = along(arr, axis)
    size = x.dims[axis]
    if not isinstance(obj, slice) and not operand(obj).dims and operand(obj).dtype != boolean:
        # One place leaves a size that doesn't depend on the data.
        gap, places = (
            term(checked_places(ops(), integers(obj), axis, size)),
            counting(ops(), greatest(size - 1, 0)),
        )
        kept = where(places < gap, places, places + 1).value
    else:
        flags = array(assigned(True, boolean, (size,)))
        setitem(flags, list(obj) if isinstance(obj, tuple) else obj, False)
        kept = true_places(flags.value)
    return views.fresh(views.gathered(x, kept, axis).value, Order.UNKNOWN)


def _rolled(x: Value, shift: Any, axis: int) -> Value:
    builder, size, known = ops(), x.shape[axis], known_dim(shift)
    if known is None:
        offset = apply(P.remainder, term(stored(shift, i64)), size_as(size, i64))
        return builder.emit(P.gather, x, (counting(ops(), size) - offset).value, axis=axis)
    tail = known % greatest(size, 1)
    parts = (
        builder.slice_axis(x, axis, size - tail, tail),
        builder.slice_axis(x, axis, 0, size - tail),
    )
    return builder.emit(P.concat, *parts, axis=axis)


@implements("numpy.roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Tracer:
    whole = viewable(a)
    x = along(whole, None)[0] if axis is None else whole
    shifts, axes = broadcast_arrays(array(integers(shift)), 0 if axis is None else axis)
    if shifts.ndim > 1:
        raise blamed(ExecutionValueError, "shift and axis must be numbers or vectors")
    value = x.value
    vectors: list[Any] = [along(item, None)[0] for item in (shifts, axes)]
    for amount, own in zip(*vectors, strict=True):
        value = _rolled(value, amount, as_axis(own, x.ndim))
    return views.fresh(ops().reshape(value, whole.dims), whole.order)


def _pairs(given: Tracer, rank: int) -> list[tuple[Any, Any]]:
    """Something for both ends of each axis."""
    table = stretched(given, (rank, 2))
    return [(getitem(table, (axis, 0)), getitem(table, (axis, 1))) for axis in range(rank)]


@implements("numpy.pad")
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    reflect_type: str | None = None,
) -> Tracer:
    builder, x = ops(), viewable(array)
    if mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric"):
        raise unsupported(
            f"pad with the mode {mode!r} can't be compiled: use constant, edge, reflect, "
            "symmetric or wrap, or join the parts with np.concatenate"
        )
    if reflect_type not in (None, "even"):
        raise unsupported("pad with reflect_type='odd' can't be compiled: use np.concatenate")
    if (constant_values is not None and mode != "constant") or (
        reflect_type and mode not in ("reflect", "symmetric")
    ):
        raise blamed(ExecutionValueError, f"the mode {mode!r} doesn't take this option")
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [stretched(viewable(by_axis.get(axis, 0)), (2,)) for axis in range(x.ndim)]
    if operand(pad_width).dtype.kind != "i":
        raise blamed(TypingError, "pad_width must hold signed integers")
    widths = [(as_dim(a), as_dim(b)) for a, b in _pairs(viewable(pad_width), x.ndim)]
    for amount in itertools.chain(*widths):
        expect_at_least(amount, 0, ExecutionValueError, "the padding ", amount, " is negative")
    value, fillers = x.value, viewable(0 if constant_values is None else constant_values)
    if mode in ("constant", "empty") and not fillers.dims and x.dims:
        low, high = zip(*widths, strict=True)
        padded = builder.emit(P.pad, value, stored(fillers, x.dtype), low=low, high=high)
        return views.fresh(padded, x.order)
    for axis, (size, width) in enumerate(zip(x.dims, widths, strict=True)):
        if width == (0, 0):
            continue
        if mode == "constant":
            before, after = (
                assigned(filler, x.dtype, with_size(value.shape, axis, count))
                for filler, count in zip(_pairs(fillers, x.ndim)[axis], width, strict=True)
            )
            value = builder.emit(P.concat, before, value, after, axis=axis)
        else:
            problem = f"the empty axis {axis} can't be padded with the mode {mode!r}"
            expect_at_least(size, least(dims.total(width), 1), ExecutionValueError, problem)
            value = padded_axis(builder, value, axis, *width, mode)
    return views.fresh(value, x.order)


@implements("numpy.diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    times = concrete(n, "for the order of a difference")
    if times < 0:
        raise blamed(ExecutionValueError, f"the order of a difference can't be {times}")
    if times == 0:
        return a
    builder, x = ops(), viewable(a)
    axis = as_axis(axis, x.ndim)
    parts = [viewable(part) for part in (prepend, x, append) if part is not None]
    parts = [part if part.dims else stretched(part, with_size(x.dims, axis, 1)) for part in parts]
    x = concatenate(parts, axis)
    value = x.value
    for _ in range(times):
        count = greatest(value.shape[axis] - 1, 0)
        later, earlier = (builder.slice_axis(value, axis, start, count) for start in (1, 0))
        value = builder.apply(P.not_equal if x.dtype == boolean else P.sub, later, earlier)
    return views.fresh(value, x.order)


def _diagonal_places(rows: Dim, columns: Dim, offset: Dim) -> Value:
    """The row-major places of a diagonal in a matrix."""
    row, column = greatest(-offset, 0), greatest(offset, 0)
    count = greatest(least(rows - row, columns - column), 0)
    places = counting(ops(), count) * size_as(columns + 1, i64) + size_as(
        row * columns + column, i64
    )
    return places.value


def diagonal_view(x: Tracer, offset: Dim, first: int, second: int) -> Tracer:
    """A writable view with the diagonal of two axes as its last axis."""
    x = views.moved(x, [first, second], [x.ndim - 2, x.ndim - 1])
    *outer, rows, columns = x.dims
    flat = views.regrouped(x, (*outer, rows * columns))
    return views.gathered(flat, _diagonal_places(rows, columns, offset), len(outer))


@method("diagonal")
@implements("numpy.diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tracer:
    x = viewable(a)
    view = diagonal_view(x, as_dim(offset), *as_axes((axis1, axis2), x.ndim))
    return views.read_only(view, Order.SLICED if view.ndim == 1 else Order.UNKNOWN)


@method("trace")
@implements("numpy.trace")
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    elements: Any = diagonal(a, offset, axis1, axis2)
    return elements.sum(-1, dtype=dtype, out=out)


@implements("numpy.diag")
def diag(v: Any, k: Any = 0) -> Tracer:
    x = viewable(v)
    if x.ndim not in (1, 2):
        raise blamed(ExecutionValueError, f"diag needs a vector or a matrix, not {x.describe()}")
    if x.ndim == 2:
        return diagonal(x, k)
    offset = as_dim(k)
    size = x.dims[0] + greatest(offset, -offset)
    result = array(assigned(0, x.dtype, (size, size)))
    target = diagonal_view(result, offset, 0, 1)
    target.write(ops().reshape(x.value, target.dims))
    return result


@implements("numpy.diagflat")
def diagflat(v: Any, k: Any = 0) -> Tracer:
    return diag(along(v, None)[0], k)


def _triangle(m: Any, k: Any, *, is_lower: bool) -> Tracer:
    x = viewable(m)
    if not x.dims:
        raise blamed(ExecutionValueError, "a triangle needs an array with axes")
    return views.fresh(triangle(ops(), x.value, stored(k, i64), upper=not is_lower), x.order)


@implements("numpy.tril")
def tril(m: Any, k: Any = 0) -> Tracer:
    return _triangle(m, k, is_lower=True)


@implements("numpy.triu")
def triu(m: Any, k: Any = 0) -> Tracer:
    return _triangle(m, k, is_lower=False)


@implements("numpy.meshgrid")
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tracer, ...]:
    if indexing not in ("xy", "ij"):
        raise blamed(ExecutionValueError, f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = tuple(
        x.reshaped(with_size((1,) * len(xi), axis, dims.product(x.dims)))
        for x, axis in zip(map(viewable, xi), axes, strict=True)
    )
    if not concrete(sparse, "for the option sparse"):
        grids = broadcast_arrays(*grids)
    return tuple(array(x.value) for x in grids) if concrete(copy, "for the option copy") else grids
