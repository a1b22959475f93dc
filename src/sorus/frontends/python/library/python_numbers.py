"""Python's own arithmetic, for operands that are all Python numbers.

Where Python raises, so does the program. An int has 64 bits here, so outgrowing them is an error
too. Arithmetic on sizes stays symbolic, and has no check that their bounds make needless.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus import primitives as P
from sorus.errors import (
    ExecutionOverflowError,
    ExecutionValueError,
    ExecutionZeroDivisionError,
    TypingError,
)
from sorus.frontends.compose.terms import (
    bounds,
    cast,
    check,
    differs,
    inverted,
    is_float,
    is_inf,
    magnitude,
    size_of,
    where,
)
from sorus.frontends.python.library import arithmetic
from sorus.frontends.python.library.comparisons import COMPARISONS
from sorus.frontends.python.library.operands import operand
from sorus.frontends.python.library.promotion import Operand, as_term, kind_of
from sorus.frontends.python.library.terms import constant, size_as
from sorus.frontends.python.library.ufuncs import call_ufunc
from sorus.frontends.python.trace import blamed, unsupported
from sorus.frontends.python.tracer import Tracer, python_number
from sorus.ir import dims
from sorus.ir.core import scalar_of
from sorus.ir.dtypes import DType, boolean, f64, i64
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply

_LARGEST_INT = (1 << 63) - 1
#: Up to here, every integer is a float64.
_EXACT_INTS = 1 << 53
TOO_LARGE = "a Python int outgrew 64 bits. Use a float, or np.int64 to wrap around"


def _checked(result: Term, estimate: Callable[[], Term]) -> Term:
    """An integer result, checked not to have wrapped around. If it has, it is at least 2**64
    from the truth, which the same computation in floats shows."""
    if is_float(result):
        return result
    size = size_of(result)
    # A constant has wrapped around already, if it was going to.
    if isinstance(size, dims.Sym):
        excess = dims.maximum(size, _LARGEST_INT) + dims.minimum(size, -_LARGEST_INT)
        check(size_as(excess, i64).equals(0), ExecutionOverflowError, TOO_LARGE)
    else:
        is_near = magnitude(estimate() - cast(result, f64)) < 2.0**62
        check(is_near, ExecutionOverflowError, TOO_LARGE)
    return result


def _widening(op: Primitive) -> Callable[..., Term]:
    def compute(*terms: Term) -> Term:
        return _checked(apply(op, *terms), lambda: apply(op, *(cast(x, f64) for x in terms)))

    return compute


def _check_divisor(y: Term) -> None:
    check(differs(y, 0), ExecutionZeroDivisionError, "division by zero")


def _divide(x: Term, y: Term) -> Term:
    _check_divisor(y)
    return cast(x, f64) / cast(y, f64)


def _floor_divide(x: Term, y: Term) -> Term:
    _check_divisor(y)
    if not is_float(x) and bounds(x)[0] < -_LARGEST_INT and bounds(y)[0] < 0:
        check((x >= -_LARGEST_INT) | differs(y, -1), ExecutionOverflowError, TOO_LARGE)
    quotient: Term = arithmetic.floor_divide(x, y)
    return quotient


def _remainder(x: Term, y: Term) -> Term:
    _check_divisor(y)
    return apply(P.remainder, x, y)


def _power(x: Term, y: Term) -> Term:
    low, high = bounds(y)
    if is_float(x) or (low < 0 and high <= 0):
        return _float_power(cast(x, f64), cast(y, f64))
    if low < 0:
        text = "an int to a negative power is a float, and an int was compiled. Make either a float"
        check(y >= 0, ExecutionValueError, text)
    if low == high == 2:
        return _widening(P.mul)(x, x)
    return _checked(apply(P.pow_, x, y), lambda: apply(P.pow_, cast(x, f64), cast(y, f64)))


def _float_power(x: Term, y: Term) -> Term:
    exponent, base = scalar_of(y.value), scalar_of(x.value)
    is_extreme = is_inf(x) | is_inf(y)
    if (exponent is None or exponent < 0) and (base is None or base == 0):
        text = "0.0 cannot be raised to a negative power"
        check(inverted(x.equals(0) & (y < 0)) | is_extreme, ExecutionZeroDivisionError, text)
    if (exponent is None or exponent % 1) and (base is None or base < 0):
        is_complex = (x < 0) & (apply(P.floor, y) < y)
        text = "a negative number to a fractional power is complex, which is not supported"
        check(inverted(is_complex) | is_extreme, ExecutionValueError, text)
    result = arithmetic.power(x, y)
    if exponent is None or not 0 <= exponent <= 1:
        text = "the result of ** is too large for a float"
        check(inverted(is_inf(result)) | is_extreme, ExecutionOverflowError, text)
    return result


def _check_shift(count: Term) -> None:
    check(count >= 0, ExecutionValueError, "negative shift count")


def _left_shift(x: Term, count: Term) -> Term:
    _check_shift(count)
    low, high = bounds(count)
    if 0 <= low == high < 63:
        return _widening(P.mul)(x, apply(P.shift_left, 1, count))
    result = apply(P.shift_left, x, count)
    check(apply(P.shift_right, result, count).equals(x), ExecutionOverflowError, TOO_LARGE)
    return result


def _right_shift(x: Term, count: Term) -> Term:
    _check_shift(count)
    low, high = bounds(count)
    if 0 <= low == high < 63:
        return apply(P.floor_div, x, apply(P.shift_left, 1, count))
    return apply(P.shift_right, x, count)


#: By the name of the ufunc that the operator calls for arrays.
_OPERATIONS: dict[str, Callable[..., Term]] = {
    "add": _widening(P.add),
    "subtract": _widening(P.sub),
    "multiply": _widening(P.mul),
    "negative": _widening(P.neg),
    "absolute": _widening(P.abs_),
    "positive": lambda x: x,
    "divide": _divide,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "power": _power,
}
_INTEGER_OPERATIONS: dict[str, Callable[..., Term]] = {
    "left_shift": _left_shift,
    "right_shift": _right_shift,
    "invert": lambda x: -1 - x,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": lambda x, y: apply(P.xor, x, y),
}


def _compare_mixed(name: str, x: Operand, y: Operand) -> Term:
    """Python compares an int with a float exactly, without rounding the int."""
    compare, floats = COMPARISONS[name], [as_term(x, f64), as_term(y, f64)]
    number = x if kind_of(x) is int else y
    if kind_of(number) is not int or not _fits(number):
        return compare(*floats)
    whole = as_term(number, i64)
    if any(max(map(abs, bounds(z))) < _EXACT_INTS for z in (whole, *floats)):
        return compare(*floats)
    # Where they round to one float, the sign of what rounding lost decides.
    high = apply(P.shift_left, apply(P.shift_right, whole, 32), 32)
    lost, zero = cast(high, f64) - cast(whole, f64) + cast(whole - high, f64), constant(0, f64)
    at_tie = compare(lost, zero) if number is x else compare(zero, lost)
    return where(floats[0].equals(floats[1]), at_tie, compare(*floats))


def calculate(ufunc: np.ufunc, *operands: Operand) -> Any:
    """What Python gives for the operator that calls `ufunc` on arrays."""
    name, has_float = ufunc.__name__, any(kind_of(x) is float for x in operands)
    if ufunc is np.divmod:
        return calculate(np.floor_divide, *operands), calculate(np.remainder, *operands)
    if name in COMPARISONS and has_float:
        return python_number(_compare_mixed(name, *operands).value)
    if name in COMPARISONS:
        return python_number(operand(call_ufunc(ufunc, *operands)).value)
    operation = _OPERATIONS.get(name) or (None if has_float else _INTEGER_OPERATIONS.get(name))
    if operation is None:
        names = " and ".join(operand(x).describe() for x in operands)
        raise blamed(TypingError, f"unsupported operand types for {name}: {names}")
    keeps_bool = name.startswith("bitwise") and all(map(_is_bool, operands))
    is_inexact = has_float or (name == "divide" and not all(map(_fits, operands)))
    dtype = boolean if keeps_bool else f64 if is_inexact else i64
    return python_number(operation(*(as_term(x, dtype) for x in operands)).value)


def _is_bool(x: Operand) -> bool:
    return x.dtype == boolean if isinstance(x, Tracer) else type(x) is bool


def _fits(x: Operand) -> bool:
    return isinstance(x, Tracer) or abs(x) <= _LARGEST_INT


def reduced(ufunc: np.ufunc, x: Term) -> Any:
    """The sum or the product of a vector of Python numbers."""
    op = P.reduce_sum if ufunc is np.add else P.reduce_prod

    def total(dtype: DType) -> Term:
        return Term(x.ops, x.ops.reshape(cast(x, dtype).emit(op, axes=(0,)).value, ()))

    return python_number(_checked(total(f64 if is_float(x) else i64), lambda: total(f64)).value)


def to_python_dtype(x: Term) -> Term:
    """Elements as the Python numbers that `item` makes of them."""
    dtype = x.value.dtype
    if dtype.kind == "u" and bounds(x)[1] > _LARGEST_INT:
        check(x <= _LARGEST_INT, ExecutionOverflowError, TOO_LARGE)
    return x if dtype == boolean else cast(x, f64 if is_float(x) else i64)


def to_int(x: Term) -> Any:
    """`int(x)`, for a scalar of any dtype."""
    x = to_python_dtype(x)
    if is_float(x):
        check(x.equals(x), ExecutionValueError, "cannot convert float NaN to integer")
        fits = (x >= -(2.0**63)) & (x < 2.0**63)
        check(fits, ExecutionOverflowError, "cannot convert this float to an integer of 64 bits")
    return python_number(cast(x, i64).value)


def rounded(x: Term, digits: int) -> Any:
    """`round(x, digits)`. Unlike NumPy, Python decides a tie on the exact value of a float."""
    if not is_float(x):
        number, unit = python_number(cast(x, i64).value), 10 ** max(-digits, 0)
        quotient, rest = divmod(number, unit)
        return number if digits >= 0 else (quotient + (rest + quotient % 2 > unit // 2)) * unit
    if abs(digits) > 22:
        raise unsupported("round() compiles for up to 22 digits: use np.round")
    scale = constant(10.0 ** abs(digits), f64)
    scaled = x * scale if digits >= 0 else x / scale
    if digits >= 0:
        lost = _lost_in_product(x, scale)
    else:
        lost = x - scaled * scale - _lost_in_product(scaled, scale)
    nearest = apply(P.rint, scaled)
    is_false_tie = magnitude(scaled - nearest).equals(0.5) & differs(lost, 0)
    whole = where(is_false_tie, apply(P.rint, scaled + apply(P.copysign, 0.5, lost)), nearest)
    result = apply(P.copysign, whole / scale if digits >= 0 else whole * scale, x)
    return python_number(where(magnitude(scaled) < _EXACT_INTS, result, x).value)


def _lost_in_product(x: Term, y: Term) -> Term:
    """The rounding error of x * y, by Dekker's method."""

    def halves(z: Term) -> tuple[Term, Term]:
        spread = z * (2.0**27 + 1)
        high = spread - (spread - z)
        return high, z - high

    (x_high, x_low), (y_high, y_low) = halves(x), halves(y)
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low
