"""Python's `math` module. Where NumPy gives NaN or an infinity, it raises."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import ExecutionError, ExecutionOverflowError, ExecutionValueError, TypingError
from sorus.frontends.compose import terms
from sorus.frontends.compose.elementary import hypot
from sorus.frontends.compose.terms import cast, check, inverted, is_inf, is_nan, magnitude
from sorus.frontends.python.library import arithmetic, elementary
from sorus.frontends.python.library.builtin_functions import folded
from sorus.frontends.python.library.conversions import scalar
from sorus.frontends.python.library.python_numbers import to_int
from sorus.frontends.python.library.registry import implements
from sorus.frontends.python.library.ufuncs import Loop, loop_of
from sorus.frontends.python.trace import blamed
from sorus.frontends.python.tracer import python_number
from sorus.ir.dtypes import f64
from sorus.primitives.rules import Term, apply

_DOMAIN, _RANGE = ExecutionValueError, ExecutionOverflowError
_TEXT: dict[type[ExecutionError], str] = {_DOMAIN: "math domain error", _RANGE: "math range error"}


def _real(x: Any) -> Term:
    return cast(scalar(x, "this function of the math module"), f64)


def _checked(result: Term, inputs: list[Term], *errors: type[ExecutionError]) -> Any:
    """A NaN that comes from numbers is a domain error. An infinity that comes from finite numbers
    is a range error for the functions that have one, and a domain error for the others."""
    if errors:
        has_nan, has_inf = (
            functools.reduce(operator.or_, map(test, inputs)) for test in (is_nan, is_inf)
        )
        is_defined = has_nan | inverted(is_nan(result))
        is_bounded = has_nan | has_inf | inverted(is_inf(result))
        if _DOMAIN in errors:
            check(
                is_defined if _RANGE in errors else is_defined & is_bounded, _DOMAIN, _TEXT[_DOMAIN]
            )
        if _RANGE in errors:
            check(is_bounded, _RANGE, _TEXT[_RANGE])
    return python_number(result.value)


def _define(name: str, loop: Loop, count: int, *errors: type[ExecutionError]) -> None:
    @implements(f"math.{name}")
    def _function(*args: Any) -> Any:
        if len(args) != count:
            raise blamed(TypingError, f"math.{name} takes {count} arguments, not {len(args)}")
        inputs = list(map(_real, args))
        return _checked(loop(*inputs), inputs, *errors)


_ELEMENTARY: list[tuple[str, list[type[ExecutionError]]]] = [
    ("sqrt log2 log10 log1p sin cos tan asin acos acosh atanh", [_DOMAIN]),
    ("exp exp2 expm1 sinh cosh", [_RANGE]),
    ("cbrt atan tanh asinh degrees radians", []),
]
for _names, _errors in _ELEMENTARY:
    for _name in _names.split():
        _ufunc = f"arc{_name[1:]}" if _name.startswith("a") else _name
        _define(_name, elementary.LOOPS[_ufunc], 1, *_errors)
_define("erf", loop_of(P.erf), 1)
_define("erfc", loop_of(P.erfc), 1)
_define("fabs", magnitude, 1)
_define("isnan", is_nan, 1)
_define("isinf", is_inf, 1)
_define("isfinite", terms.is_finite, 1)
_define("atan2", loop_of(P.atan2), 2)
_define("copysign", loop_of(P.copysign), 2)
_define("fmod", loop_of(P.fmod), 2, _DOMAIN)


@implements("math.log")
def _log(x: Any, base: Any = None, /) -> Any:
    def natural(number: Any) -> Any:
        real = _real(number)
        return _checked(apply(P.log, real), [real], _DOMAIN)

    return natural(x) if base is None else natural(x) / natural(base)


@implements("math.pow")
def _pow(x: Any, y: Any, /) -> Any:
    base, exponent = _real(x), _real(y)
    is_pole = base.equals(0) & (exponent < 0) & terms.is_finite(exponent)
    check(inverted(is_pole), _DOMAIN, _TEXT[_DOMAIN])
    return _checked(arithmetic.power(base, exponent), [base, exponent], _DOMAIN, _RANGE)


@implements("math.hypot")
def _hypot(*coordinates: Any) -> Any:
    return python_number(hypot(*map(_real, coordinates)).value)


@implements("math.modf")
def _modf(x: Any, /) -> Any:
    return tuple(python_number(part.value) for part in arithmetic.modf(_real(x)))


@implements("math.ldexp")
def _ldexp(x: Any, i: Any, /) -> Any:
    return _checked(arithmetic.ldexp(_real(x), _real(i)), [_real(x)], _RANGE)


@implements("math.isclose")
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-09, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = map(_real, (a, b, rel_tol, abs_tol))
    check(inverted((relative < 0) | (absolute < 0)), _DOMAIN, "tolerances must be non-negative")
    gap = magnitude(x - y)
    is_near = (gap <= relative * apply(P.maximum, magnitude(x), magnitude(y))) | (gap <= absolute)
    return python_number((x.equals(y) | (is_near & inverted(is_inf(x) | is_inf(y)))).value)


@implements("math.prod")
def _prod(iterable: Any, /, *, start: Any = 1) -> Any:
    return folded(np.multiply, operator.mul, iterable, start)


def _define_rounding(name: str, rounding: Callable[[Term], Term]) -> None:
    @implements(f"math.{name}")
    def _function(x: Any, /) -> Any:
        number = scalar(x, f"math.{name}")
        return to_int(rounding(number) if terms.is_float(number) else number)


_define_rounding("floor", loop_of(P.floor))
_define_rounding("ceil", loop_of(P.ceil))
_define_rounding("trunc", arithmetic.trunc)
