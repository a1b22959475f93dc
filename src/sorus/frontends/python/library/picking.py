"""Functions that read or write by index or by mask."""

from typing import Any

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ExecutionValueError, TypingError
from sorus.executable.interface import Form
from sorus.frontends.compose.indexing import coordinates, flat_places
from sorus.frontends.compose.terms import check
from sorus.frontends.python.known import as_dim, concrete
from sorus.frontends.python.library import views
from sorus.frontends.python.library.attributes import result_type
from sorus.frontends.python.library.bounds import expect_at_least, expect_zero, greatest, least
from sorus.frontends.python.library.indexing import getitem, setitem
from sorus.frontends.python.library.indices import true_places
from sorus.frontends.python.library.operands import (
    as_axis,
    as_shape,
    assigned,
    check_cast,
    delivered,
    destination,
    operand,
    stored,
    viewable,
)
from sorus.frontends.python.library.registry import implements, method
from sorus.frontends.python.library.terms import size_as, term
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer, array, array_or_scalar, form_of
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, boolean, f64, i64
from sorus.ir.graph import Value
from sorus.ir.types import TensorType
from sorus.primitives.rules import Term, apply, zeros


def flattened(x: Tracer) -> Tracer:
    return views.regrouped(x, [dims.product(x.dims)])


def along(a: Any, axis: Any) -> tuple[Tracer, int]:
    """An array and one of its axes. None means that of the flattened array."""
    x = viewable(a)
    x = flattened(x) if axis is None or not x.dims else x
    return x, 0 if axis is None else as_axis(axis, x.ndim)


def integers(indices: Any) -> Value:
    x = operand(indices)
    if x.dtype in FLOATS and not (isinstance(indices, list | tuple) and 0 in x.dims):
        raise blamed(TypingError, f"integers are needed here, not {x.describe()}")
    return ops().cast(x.value, i64)


def _by_mode(indices: Any, size: Dim, mode: str) -> Value:
    places = term(integers(indices))
    if mode == "wrap":
        return apply(P.remainder, places, size_as(size, i64)).value
    if mode == "clip":
        return apply(P.maximum, apply(P.minimum, places, size_as(size - 1, i64)), 0).value
    if mode != "raise":
        raise blamed(ExecutionValueError, f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return places.value


@method("take")
@implements("numpy.take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    x, axis = along(a, axis)
    return delivered(views.gathered(x, _by_mode(indices, x.dims[axis], mode), axis).value, out)


@method("put")
@implements("numpy.put")
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    builder, x = ops(), flattened(destination(a))
    places, values = _by_mode(ind, x.dims[0], mode), stored(v, x.dtype)
    # With no values, NumPy does nothing.
    count = dims.ifzero(values.type.size, 0, places.type.size)
    places = builder.slice_axis(builder.reshape(places, [places.type.size]), 0, 0, count)
    views.gathered(x, places, 0).write(cycled(values, count))


def cycled(values: Value, count: Dim) -> Value:
    """A vector of `values`, repeated as often as it takes."""
    builder = ops()
    flat = builder.reshape(values, [values.type.size])
    if flat.shape in ((1,), (count,)):
        return builder.broadcast(flat, [count])
    places = apply(P.remainder, term(builder.emit(P.iota, size=count)), size_as(flat.shape[0], i64))
    return builder.emit(P.gather, flat, places.value, axis=0)


def _index_along(x: Tracer, indices: Any, axis: int) -> tuple[Tracer, ...]:
    builder, given = ops(), viewable(indices)
    if given.dtype.kind not in "iu":
        raise blamed(ExecutionIndexError, f"the indices must be integers, not {given.describe()}")
    if given.ndim != x.ndim:
        problem = f"the indices {given.describe()} need as many axes as {x.describe()}"
        raise blamed(ExecutionValueError, problem)
    counters = [
        array(builder.reshape(builder.emit(P.iota, size=size), (size, *(1,) * (x.ndim - i - 1))))
        for i, size in enumerate(x.dims)
    ]
    return (*counters[:axis], given, *counters[axis + 1 :])


@implements("numpy.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x, axis = along(arr, axis)
    return getitem(x, _index_along(x, indices, axis))


@implements("numpy.put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, axis = along(destination(arr), axis)
    setitem(x, _index_along(x, indices, axis), values)


def _truth(a: Any) -> Value:
    return ops().cast(operand(a).value, boolean)


@method("nonzero")
@implements("numpy.nonzero")
def nonzero(a: Any) -> tuple[Tracer, ...]:
    mask = _truth(a)
    if not mask.rank:
        raise blamed(ExecutionValueError, "nonzero needs an array with axes: use np.atleast_1d")
    order = Order.DENSE if mask.rank == 1 else Order.SLICED
    return tuple(array(part, order) for part in coordinates(ops(), true_places(mask), mask.shape))


@implements("numpy.flatnonzero")
def flatnonzero(a: Any) -> Tracer:
    return array(true_places(_truth(a)))


@implements("numpy.argwhere")
def argwhere(a: Any) -> Tracer:
    builder, mask = ops(), _truth(a)
    flat = true_places(mask)
    columns = [builder.unsqueeze(part, [1]) for part in coordinates(ops(), flat, mask.shape)]
    if not columns:
        return array(zeros(builder, TensorType(i64, (*flat.shape, 0))))
    return views.fresh(builder.emit(P.concat, *columns, axis=1), Order.UNKNOWN)


@implements("numpy.compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    mask = _truth(condition)
    if mask.rank != 1:
        raise blamed(ExecutionValueError, "the condition must have one axis")
    return take(a, array(true_places(mask)), axis, out)


@method("compress")
def _compress(x: Tracer, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(condition, x, axis, out)


@implements("numpy.extract")
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, flatnonzero(condition))


def _in_order(items: Any, order: str) -> Any:
    if order not in ("C", "F"):
        raise blamed(ExecutionValueError, f"order must be 'C' or 'F', not {order!r}")
    return items[:: 1 if order == "C" else -1]


def _within(places: Value, size: Dim, problem: str) -> Term:
    result = term(places)
    check((result >= 0) & (result < size_as(size, i64)), ExecutionValueError, problem)
    return result


@implements("numpy.unravel_index")
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    sizes = _in_order(as_shape(shape), order)
    flat = _within(integers(indices), dims.product(sizes), "an index lies outside the shape").value
    parts = _in_order(coordinates(ops(), flat, sizes), order)
    return tuple(array_or_scalar(part, Order.SLICED) for part in parts)


@implements("numpy.ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    sizes, problem = as_shape(dims), "a coordinate lies outside the shape"
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    places = [
        _within(_by_mode(item, size, own), size, problem).value
        for item, size, own in zip(multi_index, sizes, modes, strict=True)
    ]
    flat = flat_places(ops(), _in_order(places, order), _in_order(sizes, order))
    return delivered(flat, None, Order.UNKNOWN)


@implements("numpy.bincount")
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tracer:
    builder, places = ops(), integers(x)
    amounts = builder.scalar(1, i64) if weights is None else stored(weights, f64)
    if places.rank != 1 or amounts.rank != (weights is not None):
        raise blamed(ExecutionValueError, "bincount needs arrays with one axis")
    for size in amounts.shape:
        expect_zero(size - places.shape[0], ExecutionValueError, "each number needs one weight")
    check(term(places) >= 0, ExecutionValueError, "bincount can't count a negative number")
    shortest = as_dim(minlength)
    expect_at_least(shortest, 0, ExecutionValueError, "minlength is negative")
    largest = term(builder.reshape(builder.emit(P.reduce_max, places, axes=(0,)), ()))
    needed = apply(P.maximum, largest, -1) + 1
    length = greatest(as_dim(array_or_scalar(needed.value)), shortest, 0)
    empty = zeros(builder, TensorType(amounts.dtype, (length,)))
    amounts = builder.broadcast(amounts, places.shape)
    return array(builder.emit(P.scatter, empty, places, amounts, axis=0, add=True))


@implements("numpy.copyto")
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    x, source = destination(dst), operand(src)
    is_weak = source.form is Form.PYTHON
    check_cast(result_type(x, source) if is_weak else source.dtype, x.dtype, casting)
    value = assigned(source, x.dtype, x.dims)
    if where is not True:
        check_cast(operand(where).dtype, boolean, "safe" if form_of(where) else "unsafe")
        value = ops().apply(P.where, assigned(where, boolean, x.dims), value, x.value)
    x.write(value)


@method("fill")
def fill(x: Tracer, value: Any) -> None:
    destination(x).write(ops().broadcast(assigned(value, x.dtype, ()), x.dims))


@implements("numpy.fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    builder, x = ops(), destination(a)
    if x.ndim < 2:
        raise blamed(ExecutionValueError, "fill_diagonal needs two axes or more")
    for size in x.dims if x.ndim > 2 else ():
        expect_zero(size - x.dims[0], ExecutionValueError, "all axes must have the same size")
    step = dims.total(dims.product(x.dims[i + 1 :]) for i in range(x.ndim))
    wraps = x.ndim == 2 and concrete(wrap, "for the option wrap")
    count = dims.ceildiv(dims.product(x.dims), step) if wraps else least(*x.dims)
    put(x, array((term(builder.emit(P.iota, size=count)) * size_as(step, i64)).value), val)
