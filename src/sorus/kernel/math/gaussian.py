"""erf, and the activations that are built on the normal distribution."""

import math
from collections.abc import Sequence

from sorus.kernel.arithmetic import absolute, copysign, fma, greater, lesser
from sorus.kernel.convert import cast
from sorus.kernel.math.coefficients import (
    ERF,
    ERFC,
    ERFC_TAIL,
    GELU_SLOPE,
    GELU_SLOPE_ZERO,
    GELU_TAIL,
    GELU_TANH_SLOPE,
    GELU_TANH_SLOPE_ZERO,
    GELU_TANH_TAIL,
    LOG_ERFC,
)
from sorus.kernel.math.exponential import exp_nonpositive, exp_of_sum, sigmoid
from sorus.kernel.math.polynomial import polynomial, positive_ratio
from sorus.kernel.math.wide import wide_product
from sorus.kernel.values import Val, f32, f64, select

#: Beyond this size of its argument, the slope of GELU is 0 or 1 in any float.
_FLAT = 40.0


def erf(x: Val) -> Val:
    size = absolute(x)
    near_zero = fma(size, polynomial(x * x, ERF[x.dtype]), size)
    if x.dtype == f32:
        root = positive_ratio(size, *ERFC)
        near_one = fma(-root, root, 1.0)
    else:
        near_one = 1.0 - exp_nonpositive(polynomial(lesser(5.0, size - 1.0), LOG_ERFC[x.dtype]))
    return copysign(select(size < 1.0, near_zero, near_one), x)


def erfc(x: Val) -> Val:
    """1 - erf(x), with a small relative error in the tail."""
    dtype, size = x.dtype, lesser(28.0, absolute(x))
    # exp magnifies the rounding of the square, so that is kept.
    square = size * size
    if dtype == f32:
        lost = cast(cast(size, f64) * cast(size, f64) - cast(square, f64), f32)
    else:
        lost = wide_product(size, size)[1]
    ratio = polynomial((size - 3.0) / (size + 3.0), ERFC_TAIL[dtype]) / fma(size, 2.0, 1.0)
    tail = exp_of_sum(-square, -lost) * ratio
    near_one = 1.0 - fma(x, polynomial(square, ERF[dtype]), x)
    return select(size < 0.5, near_one, select(x < 0.0, 2.0 - tail, tail))


def gelu(x: Val) -> Val:
    """0.5 x (1 + erf(x / sqrt(2))), with an error that is small beside |x|."""
    if x.dtype == f32:
        return _relu_minus_tail(x, *GELU_TAIL)
    return x * fma(erf(x * math.sqrt(0.5)), 0.5, 0.5)


def gelu_tanh(x: Val) -> Val:
    """0.5 x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))), with an error that is small beside |x|."""
    if x.dtype == f32:
        return _relu_minus_tail(x, *GELU_TANH_TAIL)
    slope = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * fma(x * x, 0.044715 * slope, slope))


def gelu_slope(x: Val) -> Val:
    """The derivative of `gelu`, with a small absolute error."""
    if x.dtype == f32:
        return _slope_from_tail(x, GELU_SLOPE_ZERO, *GELU_SLOPE)
    x = greater(-_FLAT, lesser(_FLAT, x))
    density = exp_nonpositive(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    slope = fma(x, density, fma(erf(x * math.sqrt(0.5)), 0.5, 0.5))
    return select(x < -1.0, -absolute(slope), slope)  # Its limit on the left is -0.


def gelu_tanh_slope(x: Val) -> Val:
    """The derivative of `gelu_tanh`, with a small absolute error."""
    if x.dtype == f32:
        return _slope_from_tail(x, GELU_TANH_SLOPE_ZERO, *GELU_TANH_SLOPE)
    slope, a = 2 * math.sqrt(2 / math.pi), lesser(_FLAT, absolute(x))
    share = sigmoid(-a * fma(a * a, 0.044715 * slope, slope))
    tail = share * fma(a * (share - 1.0), fma(a * a, 3 * 0.044715 * slope, slope), 1.0)
    return select(x > 0.0, 1.0 - tail, tail)


def _slope_from_tail(
    x: Val, zero: float, numerator: Sequence[float], denominator: Sequence[float]
) -> Val:
    """The slope of x F(x) at -|x| is (zero - |x|) times the square of the given ratio, and the
    slopes at x and -x add up to 1."""
    size = lesser(_FLAT, absolute(x))
    root = positive_ratio(size, numerator, denominator)
    tail = (zero - size) * root * root
    return select(x > 0.0, 1.0 - tail, tail)


def _relu_minus_tail(x: Val, numerator: Sequence[float], denominator: Sequence[float]) -> Val:
    """x F(x) for a symmetric distribution F, as max(x, 0) - |x| F(-|x|).

    F(-|x|) is the square of the given ratio.
    """
    # Only positive x is clamped: inf gives inf, and -inf gives the NaN that the formula does.
    size = absolute(lesser(16.0, x))
    root = positive_ratio(size, numerator, denominator)
    return fma(-size, root * root, greater(-0.0, x))
