"""Functions that make arrays. Those that need no data are traced even for plain arguments, so
that a large array of zeros never becomes a large constant."""

from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError, ExecutionZeroDivisionError
from sorus.executable.interface import Form
from sorus.frontends.compose.indexing import compare_with_diagonal
from sorus.frontends.python.known import as_dim, concrete, known_dim
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import as_offset, expect_zero, greatest
from sorus.frontends.python.library.operands import (
    as_axis,
    as_dtype,
    as_shape,
    assigned,
    operand,
    stored,
)
from sorus.frontends.python.library.registry import implements, method, operator_method
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Order, Tracer, array, array_or_scalar, python_number
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, accumulator, f64, i64
from sorus.primitives.shapes import aligned


def _order(order: str | None, like: Order = Order.DENSE) -> Order:
    """How an `order` option lays out an array that is made from one with the order `like`."""
    known = {"C": Order.DENSE, "F": Order.UNKNOWN, "A": like, "K": like}
    if (order or "K").upper() not in known:
        raise blamed(ExecutionValueError, f"order must be one of C, F, A or K, not {order!r}")
    return known[(order or "K").upper()]


@implements("numpy.full", always=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str | None = "C") -> Tracer:
    dtype = operand(fill_value).dtype if dtype is None else as_dtype(dtype)
    return views.fresh(assigned(fill_value, dtype, as_shape(shape)), _order(order))


@implements("numpy.zeros", "numpy.empty", always=True)
def zeros(shape: Any, dtype: Any = None, order: str | None = "C") -> Tracer:
    return full(shape, 0, as_dtype(dtype), order)


@implements("numpy.ones", always=True)
def ones(shape: Any, dtype: Any = None, order: str | None = "C") -> Tracer:
    return full(shape, 1, as_dtype(dtype), order)


@implements("numpy.full_like", always=True)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str | None = "K",
    subok: bool = True,
    shape: Any = None,
) -> Tracer:
    x = operand(a)
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    value = assigned(fill_value, dtype, x.dims if shape is None else as_shape(shape))
    return views.fresh(value, _order(order, x.order))


@implements("numpy.zeros_like", "numpy.empty_like", always=True)
def zeros_like(
    a: Any, dtype: Any = None, order: str | None = "K", subok: bool = True, shape: Any = None
) -> Tracer:
    return full_like(a, 0, dtype, order, subok, shape)


@implements("numpy.ones_like", always=True)
def ones_like(
    a: Any, dtype: Any = None, order: str | None = "K", subok: bool = True, shape: Any = None
) -> Tracer:
    return full_like(a, 1, dtype, order, subok, shape)


@implements("numpy.array")
def array_(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Tracer:
    copy = concrete(copy, "for the option copy")
    if not isinstance(object, Tracer) or object.form is not Form.ARRAY:
        value = operand(object).value if dtype is None else stored(object, as_dtype(dtype))
        result = views.fresh(value, _order(order))
    elif copy or (dtype is not None and as_dtype(dtype) != object.dtype):
        value = object.value if dtype is None else stored(object, as_dtype(dtype))
        result = views.fresh(value, _order(order, object.order))
    elif (order or "K").upper() in "AK":
        result = object
    else:
        result = views.contiguous(object, _order(order))
    if copy is not None and not copy and result is not object:
        raise blamed(ExecutionValueError, "this may need a copy: use copy=None to allow one")
    rank = concrete(ndmin, "for the number of axes")
    return result if rank <= result.ndim else views.regrouped(result, aligned(result.dims, rank))


@implements("numpy.asarray", "numpy.asanyarray")
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Tracer:
    return array_(a, dtype, copy=copy, order=order)


@implements("numpy.ascontiguousarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Tracer:
    return array_(a, dtype, copy=None, order="C", ndmin=1)


@implements("numpy.asfortranarray")
def asfortranarray(a: Any, dtype: Any = None) -> Tracer:
    return array_(a, dtype, copy=None, order="F", ndmin=1)


@implements("numpy.copy")
def copy(a: Any, order: str | None = "K", subok: bool = False) -> Tracer:
    return array_(a, order=order)


@method("copy")
def _copy(x: Tracer, order: str | None = "C") -> Tracer:
    return copy(x, order) if x.form is Form.ARRAY else x


@operator_method("__copy__", "__deepcopy__")
def _copy_module(x: Tracer, memo: Any = None) -> Tracer:
    return _copy(x, "K")


def _count_of_range(start: Any, stop: Any, step: Any) -> Dim:
    if all(operand(x).dtype.kind in "iu" for x in (start, stop, step)):
        # Only a lone bound is taken to decide the shape, as in a slice.
        as_bound = as_offset if known_dim(start) is None else as_dim
        length, stride = as_bound(stop) - as_bound(start), as_dim(step)
        is_zero = dims.ifzero(stride, 1, 0)
        expect_zero(is_zero, ExecutionZeroDivisionError, "the step of arange is zero")
        return greatest(-dims.floordiv(-length, stride), 0)
    builder = ops()
    count = builder.emit(P.ceil, stored((stop - start) / step, f64))
    is_finite = builder.apply(P.less, builder.emit(P.abs_, count), np.inf)
    message = ExecutionValueError, "the length of arange is not finite"
    builder.emit_all(P.assert_, [is_finite], {"message": message})
    return as_dim(python_number(builder.cast(builder.apply(P.maximum, count, 0), i64)))


@implements("numpy.arange", always=True)
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Tracer:
    if stop is None:
        start, stop = 0, start
    step = 1 if step is None else step
    given = [operand(x) for x in (start, stop, step)]
    if any(x.dims for x in given):
        raise blamed(ExecutionValueError, "arange takes numbers, not arrays")
    dtype = np.result_type(i64, *(x.dtype for x in given)) if dtype is None else as_dtype(dtype)
    builder = ops()
    result = builder.emit(P.iota, size=_count_of_range(start, stop, step))
    wide = accumulator(dtype) if dtype in FLOATS else i64
    result = builder.cast(result, wide)
    if type(start) is type(step) is int and (start, step) == (0, 1):
        return array(builder.cast(result, dtype))
    # NumPy takes the step from the first two elements, after rounding them.
    first, second = (
        builder.cast(builder.cast(operand(x).value, dtype), wide) for x in (start, start + step)
    )
    result = builder.apply(P.mul, result, builder.apply(P.sub, second, first))
    return array(builder.cast(builder.apply(P.add, first, result), dtype))


@implements("numpy.linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    builder, ends, count = ops(), [operand(start), operand(stop)], as_dim(num)
    wide = np.result_type(*(x.dtype for x in ends if x.form is not Form.PYTHON), 1.0)
    first, last = (builder.cast(x.value, wide) for x in ends)
    delta = builder.apply(P.sub, last, first)
    gaps = builder.sizes([count - bool(concrete(endpoint, "for the option endpoint"))], ())
    step = builder.apply(P.div, delta, builder.cast(builder.apply(P.maximum, gaps, 1), wide))
    places = builder.reshape(builder.emit(P.iota, size=count), (count, *(1,) * delta.rank))
    values = builder.apply(P.add, builder.apply(P.mul, builder.cast(places, wide), step), first)
    is_last = builder.apply(P.equal, places, builder.apply(P.maximum, gaps, 1))
    values = builder.apply(P.where, is_last, last, values)
    if dtype is not None:
        is_whole = as_dtype(dtype).kind in "iu"
        values = builder.cast(
            builder.emit(P.floor, values) if is_whole else values, as_dtype(dtype)
        )
    result = views.moved(array(values), [0], [as_axis(axis, values.rank)])
    if not concrete(retstep, "for the option retstep"):
        return result
    step = builder.apply(P.where, builder.apply(P.less, 0, gaps), step, np.nan)
    return result, array_or_scalar(step)


@implements("numpy.eye", always=True)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: str | None = "C") -> Tracer:
    rows, columns = as_dim(N), as_dim(N if M is None else M)
    flags = compare_with_diagonal(ops(), P.equal, rows, columns, stored(k, i64))
    return views.fresh(ops().cast(flags, as_dtype(dtype)), _order(order))


@implements("numpy.identity", always=True)
def identity(n: Any, dtype: Any = None) -> Tracer:
    return eye(n, dtype=dtype)


@implements("numpy.tri", always=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tracer:
    rows, columns = (greatest(as_dim(size), 0) for size in (N, N if M is None else M))
    flags = compare_with_diagonal(ops(), P.less_equal, rows, columns, stored(k, i64))
    return array(ops().cast(flags, as_dtype(dtype)))
