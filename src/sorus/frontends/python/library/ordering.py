"""What depends on the order of elements: running totals, arg-reductions, sorting and quantiles."""

import math
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.ordering import arg_extreme, sort
from sorus.frontends.compose.reductions import Axes
from sorus.frontends.compose.terms import cast, check, is_nan, where
from sorus.frontends.python.known import as_dim, concrete
from sorus.frontends.python.library import views
from sorus.frontends.python.library.bounds import expect_at_least, from_start
from sorus.frontends.python.library.operands import as_axis, delivered, destination, operand
from sorus.frontends.python.library.picking import along
from sorus.frontends.python.library.promotion import as_term, common_dtype, order_of, weak_operand
from sorus.frontends.python.library.reductions import (
    ABSENT,
    COMBINERS,
    reduced_dtype,
    reduction_axes,
    require_elements,
    squeezed,
    without_nan,
)
from sorus.frontends.python.library.registry import implements, method
from sorus.frontends.python.library.terms import size_as, term
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import Tracer, array_or_scalar
from sorus.ir import dims
from sorus.ir.dtypes import FLOATS, accumulator, boolean, f64, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.ordering import RUNNING, picked
from sorus.primitives.rules import Term, apply
from sorus.primitives.shapes import reduced


def _along(x: Tracer, axis: Any) -> tuple[Term, int]:
    array, place = along(x, axis)
    return term(array.value), place


def _accumulate(ufunc: np.ufunc, a: Any, axis: Any, dtype: Any, out: Any) -> Any:
    x = operand(a)
    values, axis = _along(x, axis)
    values = cast(values, reduced_dtype(ufunc, x, dtype, out))
    op = COMBINERS[ufunc][values.value.dtype == boolean]
    reduction = next(name for name, (combiner, _) in RUNNING.items() if combiner is op)
    result = values.emit(P.cumulative, axis=axis, reduction=reduction)
    return delivered(result.value, out, order_of(x), "unsafe")


def _define_accumulate(ufunc: np.ufunc) -> None:
    @implements(f"numpy.{ufunc.__name__}.accumulate")
    def _method(array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
        as_axis(axis or 0, operand(array).ndim)
        return _accumulate(ufunc, array, axis, dtype, out)


def _define_running(name: str, ufunc: np.ufunc) -> None:
    @implements(f"numpy.cum{name}")
    @method(f"cum{name}")
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return _accumulate(ufunc, a, axis, dtype, out)

    @implements(f"numpy.nancum{name}")
    def _of_numbers(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return running(without_nan(a, ufunc.identity), axis, dtype, out)

    @implements(f"numpy.cumulative_{name}")
    def _standard(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Any:
        if axis is None and operand(x).ndim > 1:
            raise blamed(ExecutionValueError, "an array of several axes needs axis=")
        result = running(x, axis, dtype).value
        if concrete(include_initial, "for include_initial"):
            place, none = as_axis(axis or 0, result.rank), (0,) * result.rank
            low = tuple(int(i == place) for i in range(result.rank))
            start = ops().scalar(ufunc.identity, result.dtype)
            result = ops().emit(P.pad, result, start, low=low, high=none)
        return delivered(result, out, order_of(operand(x)), "unsafe")


for _ufunc in COMBINERS:
    _define_accumulate(_ufunc)
_define_running("sum", np.add)
_define_running("prod", np.multiply)


def _define_arg(name: str, op: Primitive) -> None:
    @implements(f"numpy.arg{name}")
    @method(f"arg{name}")
    def arg(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = operand(a)
        values, place = _along(x, axis)
        require_elements(values, (place,), f"attempt to get arg{name} of an empty sequence")
        first = arg_extreme(ops(), op, values.value, place)
        axes = tuple(range(x.ndim)) if axis is None or not x.ndim else (place,)
        result = squeezed(term(ops().reshape(first, reduced(x.dims, axes))), axes, keepdims)
        return delivered(result.value, out)

    @implements(f"numpy.nanarg{name}")
    def _of_numbers(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        values, place = _along(operand(a), axis)
        has_number = values.equals(values).emit(P.reduce_max, axes=(place,))
        check(has_number, ExecutionValueError, "All-NaN slice encountered")
        assert op.identity is not None
        return arg(without_nan(a, op.identity(values.value.dtype)), axis, out, keepdims=keepdims)


_define_arg("max", P.reduce_max)
_define_arg("min", P.reduce_min)


def _check_sort_options(kind: Any, order: Any) -> None:
    """A stable sort is a right answer to every kind."""
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable", "introselect"):
        raise blamed(ExecutionValueError, f"{kind!r} is not a kind of sort")
    if order is not None:
        raise blamed(ExecutionValueError, "order= needs an array with fields")


@implements("numpy.argsort")
@method("argsort")
def _argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Tracer:
    _check_sort_options(kind, order)
    values, axis = _along(operand(a), axis)
    return views.fresh(values.emit(P.argsort, axis=axis).value)


@implements("numpy.sort")
def _sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Tracer:
    _check_sort_options(kind, order)
    x = operand(a)
    values, axis = _along(x, None if axis is None else as_axis(axis, x.ndim))
    return views.fresh(sort(ops(), values.value, axis)[0], order_of(x))


@method("sort")
def _sort_in_place(
    x: Tracer, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    destination(x).write(_sort(x, as_axis(axis, x.ndim), kind, order).value)


def _check_kth(a: Any, kth: Any, axis: Any) -> None:
    values, axis = _along(operand(a), axis)
    size = values.value.shape[axis]
    for item in kth if np.ndim(kth) else [kth]:
        index = as_dim(item, decides_shape=False)
        place, text = from_start(index, size), ("kth(=", index, ") out of bounds (", size, ")")
        # NumPy lets any index pass on an empty axis.
        margin = dims.ifzero(size, 0, dims.minimum(place, size - 1 - place))
        expect_at_least(margin, 0, ExecutionValueError, *text)


@implements("numpy.partition")
def _partition(a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: Any = None) -> Tracer:
    """NumPy leaves the order on each side of `kth` open, so sorting is one right answer."""
    _check_kth(a, kth, axis)
    return _sort(a, axis, kind, order)


@method("partition")
def _partition_in_place(
    x: Tracer, kth: Any, axis: Any = -1, kind: Any = None, order: Any = None
) -> None:
    _check_kth(x, kth, axis)
    _sort_in_place(x, axis, kind, order)


@implements("numpy.argpartition")
@method("argpartition")
def _argpartition(a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: Any = None) -> Tracer:
    _check_kth(a, kth, axis)
    return _argsort(a, axis, kind, order)


@implements("numpy.searchsorted")
@method("searchsorted")
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise blamed(ExecutionValueError, f"side must be 'left' or 'right', not {side!r}")
    table, x, builder = operand(a), operand(v), ops()
    dtype = np.promote_types(table.dtype, x.dtype)
    entries = builder.cast(table.value, dtype)
    if sorter is not None:
        entries = builder.emit(P.gather, entries, operand(sorter).value, axis=0)
    return array_or_scalar(_places(entries, builder.cast(x.value, dtype), side == "right"))


def _places(table: Value, x: Value, right: bool) -> Value:
    if table.rank != 1:
        raise blamed(ExecutionValueError, "the sorted array must have one axis")
    builder = ops()
    places = builder.emit(P.searchsorted, table, builder.reshape(x, [x.type.size]), right=right)
    return builder.reshape(places, x.shape)


@implements("numpy.interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    at, knots, heights = (cast(term(operand(z).value), f64) for z in (x, xp, fp))
    if (knots.value.rank, heights.value.rank) != (1, 1):
        raise blamed(ExecutionValueError, "xp and fp must each have one axis")
    count, builder = knots.value.shape[0], ops()
    for a, b in (count, heights.value.shape[0]), (heights.value.shape[0], count):
        expect_at_least(a, b, ExecutionValueError, "fp and xp are not of the same length")
    require_elements(knots, (0,), "array of sample points is empty")
    passed = term(_places(knots.value, at.value, right=True))
    last = size_as(count - 1, i64)
    sides = apply(P.maximum, passed - 1, 0), apply(P.minimum, passed, last)
    (x0, x1), (y0, y1) = (
        [term(builder.emit(P.gather, z.value, side.value, axis=0)) for side in sides]
        for z in (knots, heights)
    )
    is_outside = sides[0].equals(sides[1])
    line = (y1 - y0) / where(is_outside, 1, x1 - x0) * where(is_outside, 0, at - x0) + y0
    result = where(is_outside | (at.equals(x0) & is_nan(line)), y0, line)
    for value, is_beyond in (left, at < x0), (right, at > x1):
        if value is not None:
            result = where(is_beyond, as_term(weak_operand(value), f64), result)
    return array_or_scalar(where(is_nan(at), at, result).value)


class _Ranked:
    """The elements that `axes` reduce, as sorted rows, and how many of each row count."""

    def __init__(self, x: Tracer, axis: Any, skips_nan: bool) -> None:
        builder = ops()
        self.axes: Axes = reduction_axes(axis, x.ndim)
        self.shape = reduced(x.dims, self.axes)
        kept = [i for i in range(x.ndim) if i not in self.axes]
        length = dims.product(x.dims[i] for i in self.axes)
        rows = builder.transpose(x.value, [*kept, *self.axes])
        rows = builder.reshape(rows, [dims.product(self.shape), length])
        values = cast(term(rows), x.dtype if x.dtype in FLOATS else f64)
        numbers = cast(values.equals(values), i64).emit(P.reduce_sum, axes=(1,))
        #: No numbers count in a row whose result is NaN.
        self.count = numbers if skips_nan else where(numbers < size_as(length, i64), 0, numbers)
        if dims.bounds(length)[0] == 0:
            filler = builder.scalar(math.nan, values.value.dtype)
            values = term(builder.emit(P.pad, values.value, filler, low=(0, 0), high=(0, 1)))
        self._values = values
        self._order = values.emit(P.argsort, axis=1)

    def __getitem__(self, ranks: Term) -> Term:
        index = apply(P.maximum, apply(P.minimum, ranks, self.count - 1), 0)
        index = term(picked(ops(), self._order.value, index.value, 1))
        return where(
            self.count > 0, term(picked(ops(), self._values.value, index.value, 1)), np.nan
        )

    def deliver(self, result: Term, leading: dims.Shape, out: Any, keepdims: Any) -> Any:
        """`result` has a column for each element of `leading`."""
        value = ops().reshape(ops().transpose(result.value, [1, 0]), (*leading, *self.shape))
        axes = tuple(axis + len(leading) for axis in self.axes)
        return delivered(squeezed(term(value), axes, keepdims).value, out, casting="unsafe")


def _define_median(name: str) -> None:
    @implements(f"numpy.{name}")
    def _median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        keepdims: Any = False,
    ) -> Any:
        ranked = _Ranked(operand(a), axis, name.startswith("nan"))
        ranks = [apply(P.floor_div, count, 2) for count in (ranked.count - 1, ranked.count)]
        low, high = ranked[ranks[0]], ranked[ranks[1]]
        wide = accumulator(low.value.dtype)
        middle = cast((cast(low, wide) + cast(high, wide)) * 0.5, low.value.dtype)
        return ranked.deliver(where(ranks[0].equals(ranks[1]), low, middle), (), out, keepdims)


def _define_quantile(name: str, whole: int) -> None:
    @implements(f"numpy.{name}")
    def _quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = ABSENT,
    ) -> Any:
        x, q = operand(a), weak_operand(q)
        if method != "linear":
            raise unsupported(
                f"{name} compiles only with method='linear': use np.sort and index it"
            )
        if x.dtype not in FLOATS and common_dtype(x, q) not in FLOATS and whole == 1:
            raise unsupported(f"{name} of integers needs a q that is a float")
        ranked, shares = _Ranked(x, axis, name.startswith("nan")), as_term(q, f64) / whole
        text = f"{name} needs a q in the range [0, {whole}]"
        check((shares >= 0) & (shares <= 1), ExecutionValueError, text)
        leading = shares.value.shape
        place = term(ops().reshape(shares.value, [1, dims.product(leading)]))
        place = place * cast(ranked.count - 1, f64)
        below = apply(P.floor, place)
        low, high = ranked[cast(below, i64)], ranked[cast(below, i64) + 1]
        dtype = common_dtype(x, q, 1.0) if x.dtype in FLOATS else f64
        gap, fraction = cast(high - low, dtype), cast(place - below, dtype)
        low, high = cast(low, dtype), cast(high, dtype)
        result = where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
        return ranked.deliver(result, leading, out, keepdims)


for _prefix in "", "nan":
    _define_median(f"{_prefix}median")
    _define_quantile(f"{_prefix}quantile", 1)
    _define_quantile(f"{_prefix}percentile", 100)
