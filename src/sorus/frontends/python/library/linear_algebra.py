"""Norms, powers of matrices and polynomials, written in NumPy as NumPy writes them."""

import math
from typing import Any

import numpy as np

from sorus.errors import ExecutionValueError
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library.bounds import expect_zero
from sorus.frontends.python.library.creation import eye, zeros_like
from sorus.frontends.python.library.operands import as_axes, assigned, viewable
from sorus.frontends.python.library.products import matmul
from sorus.frontends.python.library.registry import implements
from sorus.frontends.python.trace import blamed, ops, unsupported
from sorus.frontends.python.tracer import Tracer, array, array_or_scalar, python_size
from sorus.ir.dtypes import FLOATS, f64


def _vector_norm(x: Any, order: Any, axes: tuple[int, ...]) -> Any:
    """This and `_matrix_norm` keep the axes."""
    if isinstance(order, str):
        raise blamed(ExecutionValueError, f"{order!r} is not the order of a vector's norm")
    if order == math.inf:
        return abs(x).max(axes, keepdims=True, initial=0)
    if order == -math.inf:
        return abs(x).min(axes, keepdims=True)
    if order in (0, 1):
        return (abs(x) if order else (x != 0).astype(x.dtype)).sum(axes, keepdims=True)
    if order in (None, 2):
        return np.sqrt((x * x).sum(axes, keepdims=True))
    return (abs(x) ** float(order)).sum(axes, keepdims=True) ** (1 / float(order))


def _matrix_norm(x: Any, order: Any, rows: int, columns: int) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, (rows, columns))
    if order in (2, -2, "nuc"):
        raise unsupported(
            f"the matrix norm of order {order!r} needs singular values, which can't be compiled. "
            "Use 'fro', 1 or inf, or a few steps of power iteration"
        )
    if order not in (1, -1, math.inf, -math.inf):
        raise blamed(ExecutionValueError, f"{order!r} is not the order of a matrix's norm")
    inner, outer = (rows, columns) if abs(order) == 1 else (columns, rows)
    return _vector_norm(_vector_norm(x, 1, (inner,)), math.copysign(math.inf, order), (outer,))


def _norm(x: Any, order: Any, axis: Any, keepdims: Any, *, of_vector: bool) -> Any:
    given, order = viewable(x), concrete(order, "for the order of a norm")
    if given.dtype not in FLOATS:
        given = array(ops().cast(given.value, f64), given.order)
    axes = as_axes(axis, given.ndim)
    if of_vector or len(axes) == 1 or (axis is None and order is None):
        result = _vector_norm(given, order, axes)
    elif len(axes) == 2:
        result = _matrix_norm(given, order, *axes)
    else:
        raise blamed(ExecutionValueError, f"a norm is taken over 1 or 2 axes, not {len(axes)}")
    value = viewable(result).value
    kept = concrete(keepdims, "for the option keepdims")
    return array_or_scalar(value if kept else ops().squeeze(value, axes), viewable(result).order)


@implements("numpy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return _norm(x, ord, axis, keepdims, of_vector=False)


@implements("numpy.linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _norm(x, ord, axis, keepdims, of_vector=True)


@implements("numpy.linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Tracer:
    x, power = viewable(a), concrete(n, "for the power of a matrix").__index__()
    if x.ndim < 2:
        raise blamed(ExecutionValueError, f"{x.describe()} is not a matrix")
    expect_zero(x.dims[-1] - x.dims[-2], ExecutionValueError, "the matrix is not square")
    if power < 0:
        raise unsupported("a negative power needs an inverse: compute that outside jit")
    result: Tracer | None = None
    while power:
        if power & 1:
            result = x if result is None else matmul(result, x)
        power >>= 1
        x = matmul(x, x) if power else x
    if result is None:
        return array(assigned(eye(python_size(x.dims[-1])), x.dtype, x.dims), x.order)
    return result


@implements("numpy.polyval")
def polyval(p: Any, x: Any) -> Any:
    coefficients: Any = viewable(p)
    points: Any = viewable(x)
    result: Any = zeros_like(points)
    for coefficient in coefficients:
        result = result * points + coefficient
    return result
