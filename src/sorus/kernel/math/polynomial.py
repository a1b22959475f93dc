"""Evaluating polynomials. Coefficients start with the constant term."""

from collections.abc import Sequence

from sorus.kernel.arithmetic import fma, greater
from sorus.kernel.values import Val, const

#: Past this degree, the latency of one chain of FMAs costs more than the square that splits it.
_LONGEST_CHAIN = 7


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    if len(coefficients) - 1 <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    square = x * x
    rest = fma(_horner(square, coefficients[2::2]), x, _horner(square, coefficients[1::2]))
    return fma(rest, x, coefficients[0])


def _horner(x: Val, coefficients: Sequence[float]) -> Val:
    result = const(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def positive_ratio(x: Val, numerator: Sequence[float], denominator: Sequence[float]) -> Val:
    """max(N(x), 0) / D(x). Where N ends up negative, this is exactly 0, even if both overflow."""
    return greater(0.0, polynomial(x, numerator)) / polynomial(x, denominator)
