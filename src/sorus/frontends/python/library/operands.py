"""Turning what users pass to NumPy into tracers, dtypes, shapes and axes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionOverflowError, ExecutionValueError, TypingError
from sorus.executable.interface import Form
from sorus.frontends.compose.terms import bounds, cast, check, is_float
from sorus.frontends.python.known import as_dim, concrete
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import expect_zero
from sorus.frontends.python.library.registry import constant_of, holds_tracer
from sorus.frontends.python.library.terms import term
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import (
    Order,
    Tracer,
    array,
    array_or_scalar,
    as_tracer,
    form_of,
    supported_dtype,
)
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.dtypes import FLOATS, INTEGERS, DType, extremes, f64, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import describe, text_of
from sorus.primitives.rules import Term, apply, move_axis
from sorus.primitives.shapes import with_size


def operand(x: Any) -> Tracer:
    """A tracer for anything array-like. Numbers keep their form, so Python's stay weakly typed."""
    if form_of(x) is not None:
        return constant_of(x)
    if isinstance(x, np.ndarray):
        raise unsupported(f"a {type(x).__name__} can't be compiled: convert it with np.asarray")
    if isinstance(x, tuple | list) and holds_tracer(x):
        return _from_lists(x)
    return as_tracer(np.asarray(x))


def _from_lists(items: Sequence[Any], dtype: DType | None = None) -> Tracer:
    def element(x: Any) -> Tracer:
        return operand(x) if dtype is None or isinstance(x, Tracer) else array(stored(x, dtype))

    widths = {len(item) if isinstance(item, tuple | list) else 0 for item in items}
    if len(widths) > 1 or not 0 < min(widths) < len(items):
        return stacked([element(item) for item in items], dtype)
    # In a long list of records, it is the columns that may be the rows of some array.
    columns = stacked([element(column) for column in zip(*items, strict=True)], dtype)
    return array(move_axis(ops(), columns.value, 0, 1))


def viewable(x: Any) -> Tracer:
    """What `np.asarray` makes of anything array-like."""
    result = operand(x)
    return result if result.form is Form.ARRAY else array(result.value)


def destination(x: Any) -> Tracer:
    """The array that a function is to write to."""
    if isinstance(x, np.ndarray):
        raise unsupported(
            "a traced result can't be written to this array, which is not traced. Pass the array "
            "as an argument, or write to a .copy()"
        )
    if not isinstance(x, Tracer) or x.form is not Form.ARRAY:
        raise blamed(TypingError, "only an array can be written to")
    return x


def stored(x: Any, dtype: DType) -> Value:
    """Anything array-like in `dtype`, as assignment converts it: a Python number must fit."""
    builder = ops()
    if not holds_tracer(x):
        plain = x if isinstance(x, np.ndarray | np.generic) else np.array(x, dtype)
        return builder.cast(operand(plain).value, dtype)
    if not isinstance(x, Tracer):
        return _from_lists(x, dtype).value
    result = term(x.value)
    if x.form is Form.PYTHON and dtype in INTEGERS:
        _check_fit(result, dtype)
    if x.form is Form.PYTHON and dtype in FLOATS:
        result = cast(result, f64)
    return cast(result, dtype).value


def _check_fit(number: Term, dtype: DType) -> None:
    (least, greatest), (low, high) = extremes(dtype), bounds(number)
    text = f"Python integer out of bounds for {dtype}"
    if is_float(number):
        check(number.equals(number), ExecutionValueError, "can't convert NaN to an integer")
        whole = number - apply(P.fmod, number, 1)
        check((whole >= least) & (whole < greatest + 1.0), ExecutionOverflowError, text)
        return
    if low < least:
        check(number >= least, ExecutionOverflowError, text)
    if greatest < min(high, extremes(i64)[1]):
        check(number <= greatest, ExecutionOverflowError, text)


def assigned(x: Any, dtype: DType, shape: Shape) -> Value:
    """What `target[...] = x` stores in a target of this dtype and shape."""
    builder, value = ops(), stored(x, dtype)
    message = "can't assign ", *describe(value.shape), " to ", *describe(shape)
    spare = max(value.rank - len(shape), 0)
    for have, want in zip(value.shape[::-1], (*shape[::-1], *(1,) * spare), strict=False):
        expect_zero(dims.ifzero(have - 1, 0, have - want), ExecutionValueError, *message)
    return builder.broadcast(builder.reshape(value, value.shape[spare:]), shape)


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise blamed(TypingError, f"can't cast {source} to {target} with casting={casting!r}")


def delivered(
    value: Value, out: Any, order: Order = Order.DENSE, casting: str = "same_kind"
) -> Any:
    """A function's result: a new array or a scalar, or else `out`, which has the same shape."""
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is None:
        return views.fresh(value, order) if value.rank else array_or_scalar(value)
    target = destination(out)
    check_cast(value.dtype, target.dtype, casting)
    message = "out has the shape ", *describe(target.dims), ", not ", *describe(value.shape)
    if target.ndim != value.rank:
        raise blamed(TypingError, text_of(message))
    for have, want in zip(target.dims, value.shape, strict=True):
        expect_zero(have - want, ExecutionValueError, *message)
    target.write(ops().reshape(ops().cast(value, target.dtype), target.dims))
    return target


def joined(
    items: Sequence[Tracer], axis: int, lift: Callable[[Shape], Shape], dtype: DType
) -> Value:
    """`items` in the shapes that `lift` gives them, one after another along `axis`."""
    builder, parts = ops(), []
    for item, is_run in views.runs(items):
        shape = lift(item.dims[is_run:])
        if axis >= len(shape):
            raise blamed(ExecutionValueError, "the arrays must have the same number of axes")
        value = stored(item, dtype)
        if is_run:
            value = move_axis(builder, builder.reshape(value, (item.dims[0], *shape)), 0, axis)
            shape = with_size(shape, axis, item.dims[0] * shape[axis])
        parts.append(builder.reshape(value, shape))
    return builder.emit(P.concat, *parts, axis=axis) if len(parts) > 1 else parts[0]


def stacked(items: Sequence[Tracer], dtype: DType | None = None) -> Tracer:
    """What `np.array` makes of a list."""
    if dtype is None:
        dtype = np.result_type(*dict.fromkeys(item.dtype for item in items))
    return array(joined(items, 0, lambda shape: (1, *shape), dtype))


def order_of_result(operands: Iterable[Tracer]) -> Order:
    """NumPy lays most results out in the order of their operands."""
    return Order.UNKNOWN if any(x.order is Order.UNKNOWN for x in operands) else Order.DENSE


def as_dtype(dtype: Any) -> DType:
    return supported_dtype(np.dtype(getattr(dtype, "__wrapped__", dtype)))


def as_shape(shape: Any) -> Shape:
    return tuple(map(as_dim, _listed(shape)))


def _listed(x: Any) -> Iterable[Any]:
    is_sequence = isinstance(x, tuple | list | range) or (form_of(x) is Form.ARRAY and x.ndim)
    return x if is_sequence else [x]


def as_axis(axis: Any, rank: int) -> int:
    return ops().axis(concrete(axis, "for an axis").__index__(), rank)


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """In the order given. None means all of them."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(as_axis(axis, rank) for axis in _listed(axes))
    if len(set(result)) < len(result):
        raise blamed(TypingError, f"the axes {list(result)} repeat one")
    return result
