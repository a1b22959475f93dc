"""exp, and the functions that are a few operations away from it.

Each writes x as n ln(2) + r, and takes exp(r) from a polynomial. NaN passes through every clamp,
and through r to the result.
"""

import math

from sorus.kernel.arithmetic import absolute, copysign, fma, greater, lesser
from sorus.kernel.emitter import target
from sorus.kernel.math.bits import exponent_bias, power_of_two, rounding_offset, to_bits
from sorus.kernel.math.coefficients import EXP, EXPM1, LN2
from sorus.kernel.math.polynomial import polynomial
from sorus.kernel.values import Val, f32, f64, select

#: Arguments past which exp is 0 and infinite.
_UNDERFLOW = {f32: -105.0, f64: -746.0}
_OVERFLOW = {f32: 89.0, f64: 710.0}
#: An argument past which 1 + exp(-x) rounds to 1.
_SATURATION = {f32: 20.0, f64: 40.0}


def _clamp(x: Val, low: float, high: float) -> Val:
    return greater(low, lesser(high, x))


def _reduce(x: Val, bias: int, *, roughly: bool = False) -> tuple[Val, Val]:
    """r, and an integer whose low bits hold n + bias.

    `roughly` saves one operation on float32 with FMA, and costs r an error of 2.8e-9 |x|.
    """
    offset = rounding_offset(x.dtype) + bias
    shifted = fma(x, 1 / math.log(2), offset)
    n = shifted - offset
    one_step = roughly and x.dtype == f32 and target().has_fma
    for part in [math.log(2)] if one_step else LN2[x.dtype]:
        x = fma(n, -part, x)
    return x, to_bits(shifted)


def _reduced_exp(r: Val) -> Val:
    return polynomial(r, [1.0, *EXP[r.dtype]])


def _reduced_expm1(r: Val) -> Val:
    return fma(r * r, polynomial(r, EXPM1[r.dtype]), r)


def exp(x: Val) -> Val:
    return exp_of_sum(x, None)


def exp_of_sum(x: Val, correction: Val | None) -> Val:
    """exp(x + correction), for a correction that is too small to add to x."""
    dtype = x.dtype
    r, exponent = _reduce(_clamp(x, _UNDERFLOW[dtype], _OVERFLOW[dtype]), 2 * exponent_bias(dtype))
    if correction is not None:
        r += correction
    return _scaled(_reduced_exp(r), exponent)


def _scaled(x: Val, exponent: Val) -> Val:
    """x 2^n, given n plus twice the bias. 2^n may be out of range, but its two halves are not."""
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)


def exp2(x: Val) -> Val:
    """Exact at whole numbers."""
    dtype, ln2 = x.dtype, math.log(2)
    x = _clamp(x, _UNDERFLOW[dtype] / ln2, _OVERFLOW[dtype] / ln2)
    offset = rounding_offset(dtype) + 2 * exponent_bias(dtype)
    shifted = x + offset
    return _scaled(_reduced_exp((x - (shifted - offset)) * ln2), to_bits(shifted))


def exp_nonpositive(x: Val) -> Val:
    """exp for x <= 0 or NaN, at the least cost. Subnormal results may be flushed to 0."""
    bias = exponent_bias(x.dtype)
    # At the clamp the exponent field is zero, and so is the power of two.
    r, exponent = _reduce(greater(-bias * math.log(2), x), bias, roughly=True)
    return _reduced_exp(r) * power_of_two(exponent, x.dtype)


def precise_exp_nonpositive(x: Val) -> Val:
    """The very result of `exp`, for x <= 0 or NaN, in fewer operations."""
    # 2^n is scaled up to stay normal, and the polynomial down, so only the product is subnormal.
    lift = 64
    r, exponent = _reduce(greater(_UNDERFLOW[x.dtype], x), exponent_bias(x.dtype) + lift)
    lowered = [coefficient * 2.0**-lift for coefficient in (1.0, *EXP[x.dtype])]
    return polynomial(r, lowered) * power_of_two(exponent, x.dtype)


def _half_expm1(x: Val) -> Val:
    """expm1(x) / 2, for x in range. The half keeps 2^n finite."""
    r, exponent = _reduce(x, exponent_bias(x.dtype) - 1)
    scale = power_of_two(exponent, x.dtype)
    return fma(_reduced_expm1(r), scale, scale - 0.5)


def expm1(x: Val) -> Val:
    half = _half_expm1(_clamp(x, -_SATURATION[x.dtype], _OVERFLOW[x.dtype]))
    # Halving loses the last bit of a subnormal, and the sum loses the sign of zero.
    return select(absolute(x) < 2.0**-60, x, half + half)


def tanh(x: Val) -> Val:
    # Half of expm1(2 |x|) is |x| for tiny x, so subnormals come through whole.
    half = _half_expm1(lesser(_SATURATION[x.dtype], absolute(x + x)))
    return copysign(half / (half + 1.0), x)


def sigmoid(x: Val) -> Val:
    """1 / (1 + exp(-x)), with a small relative error in both tails."""
    dtype = x.dtype
    # exp(x) is scaled up to stay normal, so that only the division rounds to a subnormal.
    lift = 64
    clamped = _clamp(x, _UNDERFLOW[dtype], _SATURATION[dtype])
    r, exponent = _reduce(clamped, exponent_bias(dtype) + lift)
    scaled = _reduced_exp(r) * power_of_two(exponent, dtype)
    return scaled / (scaled + 2.0**lift)
