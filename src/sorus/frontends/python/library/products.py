"""Sums of products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.einsum import matrix_product, summed, times
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.bounds import expect_at_least, expect_zero, greatest, least
from sorus.frontends.python.library.operands import (
    as_axes,
    as_axis,
    as_dtype,
    check_cast,
    delivered,
    operand,
    order_of_result,
)
from sorus.frontends.python.library.registry import implements, method
from sorus.frontends.python.library.reshaping import matrix_transpose
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import Order, Tracer, array
from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import DType, accumulator
from sorus.ir.graph import Value
from sorus.ir.primitive import describe
from sorus.primitives.rules import move_axis
from sorus.primitives.shapes import aligned


def promoted(*arrays: Any) -> list[Value]:
    """In their common dtype. Here a Python number counts as int64 or float64."""
    items = [operand(a) for a in arrays]
    dtype = np.result_type(*(x.dtype for x in items))
    return [ops().cast(x.value, dtype) for x in items]


def _require_match(a: Value, b: Value, first: Dim, second: Dim) -> None:
    shapes = "can't multiply ", *describe(a.shape), " by ", *describe(b.shape)
    expect_zero(first - second, ExecutionValueError, *shapes, ": ", first, " is not ", second)


def _contracted(a: Value, b: Value, a_axes: Sequence[int], b_axes: Sequence[int]) -> Value:
    builder = ops()
    if len(a_axes) != len(b_axes):
        raise blamed(ExecutionValueError, "both arrays need as many axes to sum over")
    for i, j in zip(a_axes, b_axes, strict=True):
        _require_match(a, b, a.shape[i], b.shape[j])
    a_free = [axis for axis in range(a.rank) if axis not in a_axes]
    b_free = [axis for axis in range(b.rank) if axis not in b_axes]
    rows, columns = [a.shape[i] for i in a_free], [b.shape[j] for j in b_free]
    if not a_axes:
        return times(builder, builder.reshape(a, (*rows, *(1,) * b.rank)), b)
    depth = dims.product(a.shape[i] for i in a_axes)
    a = builder.reshape(builder.transpose(a, [*a_free, *a_axes]), (dims.product(rows), depth))
    b = builder.reshape(builder.transpose(b, [*b_axes, *b_free]), (depth, dims.product(columns)))
    return builder.reshape(matrix_product(builder, a, b), (*rows, *columns))


def _for_ufunc(name: str, arrays: Sequence[Any], dtype: Any, casting: str) -> list[Value]:
    """The operands in the dtype that this generalized ufunc computes in."""
    items = [operand(a) for a in arrays]
    if not all(x.dims for x in items):
        raise blamed(ExecutionValueError, f"{name} needs arrays, not numbers: use * for those")
    given = (*(x.dtype for x in items), None)
    options = {} if dtype is None else {"signature": (None, None, as_dtype(dtype))}
    common: DType = getattr(np, name).resolve_dtypes(given, casting="unsafe", **options)[-1]
    for x in items:
        check_cast(x.dtype, common, casting)
    return [ops().cast(x.value, common) for x in items]


@implements("numpy.matmul", "numpy.linalg.matmul")
def matmul(
    x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Any:
    a, b = _for_ufunc("matmul", (x1, x2), dtype, casting)
    _require_match(a, b, a.shape[-1], b.shape[-min(b.rank, 2)])
    # The axes of the matrices are always row-major, and the others follow the operands.
    batched = [x for x in (x1, x2) if isinstance(x, Tracer) and x.ndim > 2]
    return delivered(matrix_product(ops(), a, b), out, order_of_result(batched), casting)


@method("dot")
@implements("numpy.dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = promoted(a, b)
    if not x.rank or not y.rank:
        return delivered(times(ops(), x, y), out, order_of_result([operand(a), operand(b)]), "no")
    return delivered(_contracted(x, y, [x.rank - 1], [max(y.rank - 2, 0)]), out, casting="no")


@implements("numpy.vdot")
def vdot(a: Any, b: Any, /) -> Any:
    x, y = (ops().reshape(value, [value.type.size]) for value in promoted(a, b))
    return delivered(_contracted(x, y, [0], [0]), None)


@implements("numpy.inner")
def inner(a: Any, b: Any, /) -> Any:
    x, y = promoted(a, b)
    if not x.rank or not y.rank:
        return dot(a, b)
    return delivered(_contracted(x, y, [x.rank - 1], [y.rank - 1]), None)


@implements("numpy.outer")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    x, y = (ops().reshape(value, [value.type.size]) for value in promoted(a, b))
    return delivered(_contracted(x, y, [], []), out)


@implements("numpy.tensordot", "numpy.linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    x, y = promoted(a, b)
    axes = concrete(axes, "for the axes")
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return array(_contracted(x, y, as_axes(first, x.rank), as_axes(second, y.rank)))


def _dot_along_last_axes(a: Value, b: Value) -> Value:
    builder = ops()
    _require_match(a, b, a.shape[-1], b.shape[-1])
    row, column = builder.unsqueeze(a, [a.rank - 1]), builder.unsqueeze(b, [b.rank])
    product = matrix_product(builder, row, column)
    return builder.reshape(product, product.shape[:-2])


@implements("numpy.vecdot", "numpy.linalg.vecdot")
def vecdot(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: Any = -1,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    a, b = (
        move_axis(ops(), x, as_axis(axis, x.rank), x.rank - 1)
        for x in _for_ufunc("vecdot", (x1, x2), dtype, casting)
    )
    order = order_of_result([operand(x1), operand(x2)])
    return delivered(_dot_along_last_axes(a, b), out, order, casting)


@implements("numpy.matvec")
def matvec(x1: Any, x2: Any, /, out: Any = None) -> Any:
    builder, (a, b) = ops(), _for_ufunc("matvec", (x1, x2), None, "same_kind")
    if a.rank < 2:
        raise blamed(ExecutionValueError, "the first operand of matvec must be a matrix")
    _require_match(a, b, a.shape[-1], b.shape[-1])
    product = matrix_product(builder, a, builder.unsqueeze(b, [b.rank]))
    order = order_of_result([operand(x1), operand(x2)])
    return delivered(builder.squeeze(product, [product.rank - 1]), out, order)


@implements("numpy.vecmat")
def vecmat(x1: Any, x2: Any, /, out: Any = None) -> Any:
    return matvec(matrix_transpose(x2), x1, out)


@implements("numpy.kron")
def kron(a: Any, b: Any) -> Any:
    builder, (x, y) = ops(), promoted(a, b)
    rank = max(x.rank, y.rank)
    pairs = list(zip(aligned(x.shape, rank), aligned(y.shape, rank), strict=True))
    x = builder.reshape(x, [size for left, _ in pairs for size in (left, 1)])
    y = builder.reshape(y, [size for _, right in pairs for size in (1, right)])
    product = builder.reshape(times(builder, x, y), [left * right for left, right in pairs])
    return delivered(product, None, order_of_result([operand(a), operand(b)]))


@implements("numpy.cross")
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Tracer:
    builder = ops()
    if axis is not None:
        axisa = axisb = axisc = axis

    def components(x: Value, along: Any) -> list[Value]:
        x = move_axis(builder, x, as_axis(along, x.rank), x.rank - 1)
        if x.shape[-1] == 2:
            raise unsupported("NumPy has deprecated cross for 2 components: add a third of zero")
        expect_zero(x.shape[-1] - 3, ExecutionValueError, "cross needs vectors of 3 components")
        return [builder.slice_axis(x, x.rank - 1, i, 1) for i in range(3)]

    u, v = map(components, promoted(a, b), (axisa, axisb))
    parts = [
        builder.apply(P.sub, times(builder, u[i], v[j]), times(builder, u[j], v[i]))
        for i, j in ((1, 2), (2, 0), (0, 1))
    ]
    last = parts[0].rank - 1
    target = as_axis(axisc, last + 1)
    result = move_axis(builder, builder.emit(P.concat, *parts, axis=last), last, target)
    return array(result, Order.DENSE if target == last else Order.UNKNOWN)


@implements("numpy.linalg.cross")
def _linalg_cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Tracer:
    return cross(x1, x2, axis=axis)


def _convolution(a: Any, v: Any, mode: str, *, reverse: bool) -> Tracer:
    builder, given = ops(), promoted(a, v)
    if any(x.rank > 1 or (reverse and not x.rank) for x in given):
        raise blamed(ExecutionValueError, "both arrays must have one axis")
    x, y = (builder.reshape(value, [value.type.size]) for value in given)
    (n,), (m,) = x.shape, y.shape
    short, long = least(n, m), greatest(n, m)
    expect_at_least(short, 1, ExecutionValueError, "neither array may be empty")
    if reverse:
        y = builder.slice_axis(y, 0, m - 1, m, -1)
    # NumPy centres a correlation differently when the second array is the longer one.
    lean = dims.ifzero(greatest(m - n, 0), 0, 1) if reverse else 0
    windows = {
        "full": (0, n + m - 1),
        "same": ((short - 1 + lean) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    if mode not in windows:
        raise blamed(ExecutionValueError, f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    start, count = windows[mode]
    if dims.typical(m) > dims.typical(n):
        x, y, n, m = y, x, m, n
    outputs = builder.apply(P.add, builder.emit(P.iota, size=count), builder.sizes([start], ()))
    places = builder.apply(P.sub, builder.unsqueeze(outputs, [1]), builder.emit(P.iota, size=m))
    inside = builder.apply(
        P.minimum, builder.apply(P.maximum, places, 0), builder.sizes([n - 1], ())
    )
    wide = accumulator(x.dtype)
    terms = times(
        builder,
        builder.cast(builder.emit(P.gather, x, inside, axis=0), wide),
        builder.cast(y, wide),
    )
    # Padding with zeros instead would turn an infinity into NaN.
    terms = builder.apply(P.where, builder.apply(P.equal, places, inside), terms, 0)
    return array(builder.cast(summed(builder, terms, [1]), x.dtype))


@implements("numpy.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Tracer:
    return _convolution(a, v, mode, reverse=False)


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: str = "valid") -> Tracer:
    return _convolution(a, v, mode, reverse=True)
