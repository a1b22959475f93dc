"""Functions of each element that are not ufuncs: choosing, clipping, rounding and closeness."""

import math
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.executable.interface import Form
from sorus.frontends.compose import terms
from sorus.frontends.compose.reductions import along
from sorus.frontends.compose.terms import cast, is_nan, where
from sorus.frontends.python.known import concrete
from sorus.frontends.python.library import views
from sorus.frontends.python.library.operands import delivered, destination, operand, viewable
from sorus.frontends.python.library.promotion import (
    Operand,
    as_term,
    common_dtype,
    kind_of,
    order_of,
    weak_operand,
)
from sorus.frontends.python.library.reductions import ABSENT
from sorus.frontends.python.library.registry import attribute, dispatch, implements, method
from sorus.frontends.python.library.terms import size_as, term
from sorus.frontends.python.library.ufuncs import call_ufunc, fitted, result_of
from sorus.frontends.python.trace import blamed, ops
from sorus.frontends.python.tracer import Tracer, array, array_or_scalar, form_of, python_number
from sorus.ir import dims
from sorus.ir.dtypes import FLOATS, INTEGERS, DType, boolean, extremes, f16, f64, i64
from sorus.primitives.rules import Term, apply


def _flags(condition: Any) -> Term:
    return cast(term(operand(condition).value), boolean)


@implements("numpy.where")
def _where(condition: Any, x: Any = ABSENT, y: Any = ABSENT, /) -> Any:
    if x is ABSENT and y is ABSENT:
        return dispatch(np.nonzero, "numpy.nonzero", (condition,), {})
    if x is ABSENT or y is ABSENT:
        raise blamed(ExecutionValueError, "either both or neither of x and y should be given")
    condition, choices = operand(condition), [weak_operand(x), weak_operand(y)]
    dtype = common_dtype(*choices)
    result = where(_flags(condition), *(_wrapped(choice, dtype) for choice in choices))
    return views.fresh(result.value, order_of(condition, *choices))


def _wrapped(x: Operand, dtype: DType) -> Term:
    """Unlike a ufunc, `where` wraps a Python int that doesn't fit."""
    is_small = isinstance(x, Tracer) or abs(x) < 1 << 63
    return (
        cast(term(operand(x).value), dtype) if dtype in INTEGERS and is_small else as_term(x, dtype)
    )


@implements("numpy.select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = list(map(operand, condlist)), list(map(weak_operand, choicelist))
    if not conditions or len(conditions) != len(choices):
        raise blamed(ExecutionValueError, "select needs conditions, and a choice for each")
    if any(condition.dtype != boolean for condition in conditions):
        raise blamed(ExecutionValueError, "the conditions of select must be bool")
    dtype = common_dtype(*choices, weak_operand(default))
    result = _wrapped(weak_operand(default), dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        result = where(_flags(condition), as_term(choice, dtype), result)
    return array(result.value)


@implements("numpy.clip")
def _clip(
    a: Any,
    a_min: Any = ABSENT,
    a_max: Any = ABSENT,
    out: Any = None,
    *,
    min: Any = ABSENT,
    max: Any = ABSENT,
    **options: Any,
) -> Any:
    if a_min is ABSENT and a_max is ABSENT:
        a_min, a_max = (None if bound is ABSENT else bound for bound in (min, max))
    elif a_min is ABSENT or a_max is ABSENT or min is not ABSENT or max is not ABSENT:
        raise blamed(ExecutionValueError, "clip takes both a_min and a_max, or else min and max")
    return _clip_method(viewable(a), a_min, a_max, out, **options)


@method("clip")
def _clip_method(
    x: Tracer, min: Any = None, max: Any = None, out: Any = None, **options: Any
) -> Any:
    given = [(np.maximum, min), (np.minimum, max)]
    steps = [(ufunc, _bound(ufunc, b, x.dtype)) for ufunc, b in given if b is not None]
    if not steps:
        return call_ufunc(np.positive, x, out=out, **options)
    if len(steps) == 2:
        common = common_dtype(x, *(bound for _, bound in steps))
        # NumPy's clip has no loop for bfloat16.
        dtype = options.get("dtype") or (np.float32 if common.name == "bfloat16" else common)
        x = call_ufunc(np.maximum, x, steps[0][1], dtype=dtype, casting="unsafe")
    return call_ufunc(steps[-1][0], x, steps[-1][1], out=out, **options)


def _bound(ufunc: np.ufunc, bound: Any, dtype: DType) -> Operand:
    """A Python int beyond the range of an integer dtype is no bound at all."""
    result = weak_operand(bound)
    if kind_of(result) is not int or dtype not in INTEGERS:
        return result
    end = int(extremes(dtype)[ufunc is np.minimum])
    if not isinstance(result, Tracer):
        return min(result, end) if ufunc is np.minimum else max(result, end)
    clamp = P.minimum if ufunc is np.minimum else P.maximum
    clamped: Operand = python_number(ops().apply(clamp, result.value, min(end, extremes(i64)[1])))
    return clamped


@implements("numpy.round", "numpy.around")
@method("round")
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    x, digits = operand(a), concrete(decimals, "for the number of decimals").__index__()
    values = term(x.value)
    if x.dtype not in INTEGERS or digits < 0:
        dtype = f16 if x.dtype == boolean else x.dtype
        values = cast(values, dtype if dtype in FLOATS else f64)
        scale = float(f"1e{abs(digits)}")
        if digits > 0:
            values = apply(P.rint, values * scale) / scale
        else:
            values = apply(P.rint, values / scale) * scale if digits else apply(P.rint, values)
        values = cast(values, dtype)
    return delivered(values.value, out, order_of(x))


@implements("numpy.fix")
def _fix(x: Any, out: Any = None) -> Any:
    return call_ufunc(np.trunc, x, out=out)


@implements("numpy.sinc")
def _sinc(x: Any) -> Any:
    angle = result_of(np.multiply, viewable(x), math.pi)
    # The series keeps the gradient right at zero, and accurate near it.
    is_small = terms.magnitude(angle) < 1e-4
    small, other = where(is_small, angle, 0), where(is_small, 1, angle)
    result = where(is_small, 1 - small * small / 6, apply(P.sin, other) / other)
    return array_or_scalar(result.value, order_of(operand(x)))


@implements("numpy.nan_to_num")
def _nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    source = operand(x)
    values = result = term(source.value)
    if source.dtype in FLOATS:
        largest = float(np.nextafter(*np.array([math.inf, 0], source.dtype)))
        for is_special, filler in [
            (is_nan(values), nan),
            (values.equals(math.inf), largest if posinf is None else posinf),
            (values.equals(-math.inf), -largest if neginf is None else neginf),
        ]:
            replacement = fitted(as_term(weak_operand(filler), source.dtype), source.dims)
            result = where(is_special, replacement, result)
    if source.form is Form.ARRAY and not concrete(copy, "for copy"):
        destination(x).write(result.value)
        if source.ndim:
            return source
    return array_or_scalar(result.value, order_of(source))


@implements("numpy.isposinf")
def _isposinf(x: Any, out: Any = None) -> Any:
    return call_ufunc(np.equal, x, math.inf, out=out)


@implements("numpy.isneginf")
def _isneginf(x: Any, out: Any = None) -> Any:
    return call_ufunc(np.equal, x, -math.inf, out=out)


@implements("numpy.isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    given: list[Any] = [weak_operand(z) for z in (a, b, rtol, atol)]
    x, y, rtol, atol = given
    # In NumPy's order, since that decides the dtype of each step.
    y = y * 1.0
    is_near = _flags(abs(x - y) <= atol + rtol * abs(y)) & _flags(np.isfinite(y))
    both_nan = _flags(np.isnan(x)) & _flags(np.isnan(y)) & _flags(equal_nan)
    return array_or_scalar((is_near | _flags(x == y) | both_nan).value, order_of(x, y))


def _all(flags: Term) -> Term:
    total = along(P.reduce_min, flags, tuple(range(flags.value.rank)))
    return term(ops().reshape(total.value, ()))


@implements("numpy.allclose")
def _allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return python_number(_all(_flags(_isclose(a, b, rtol, atol, equal_nan))).value)


@implements("numpy.array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = viewable(a1), viewable(a2)
    pairs = list(zip(x.dims, y.dims, strict=False))
    mismatch = dims.total(dims.ifzero(a - b, 0, 1) for a, b in pairs)
    if x.ndim != y.ndim or dims.bounds(mismatch)[0] > 0:
        return False
    # Only the run can tell whether the shapes agree, so compare the corner that both have.
    corner = {axis: views.Span(0, dims.minimum(*pair)) for axis, pair in enumerate(pairs)}
    x, y = views.sliced(x, corner), views.sliced(y, corner)
    both_nan = is_nan(term(x.value)) & is_nan(term(y.value)) & _flags(equal_nan)
    agree = _all(result_of(np.equal, x, y) | both_nan)
    return python_number((agree & size_as(mismatch, i64).equals(0)).value)


@implements("numpy.real")
@attribute("real")
def _real(val: Any) -> Any:
    x = operand(val)
    return +val if x.form is Form.PYTHON else x


@method("conj", "conjugate")
def _conjugate(x: Tracer) -> Any:
    return _real(x)


@implements("numpy.imag")
@attribute("imag")
def _imag(val: Any) -> Any:
    x = operand(val)
    if form_of(x) is Form.PYTHON:
        return 0.0 if x.dtype == f64 else 0
    zeros = terms.filled(term(x.value), 0, x.dtype).value
    return views.read_only(array(zeros), x.order) if x.form is Form.ARRAY else x.dtype.type(0)
