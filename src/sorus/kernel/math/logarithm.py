"""Logarithms.

Each writes x as 2^n (1 + f), with 1 + f from sqrt(1/2) to sqrt(2). Then log(1 + f) is 2 atanh(s)
for s = f / (2 + f), and a polynomial gives that.
"""

import math
from fractions import Fraction

from sorus.kernel.arithmetic import fma
from sorus.kernel.convert import bitcast, cast
from sorus.kernel.math.bits import bits_of, exponent_bias, fraction_bits, rounding_offset, to_bits
from sorus.kernel.math.coefficients import LN2, LOG, WIDE_LOG
from sorus.kernel.math.polynomial import polynomial
from sorus.kernel.math.wide import wide_product, wide_sum
from sorus.kernel.values import Val, const, f32, f64, select

_LOG10_E = Fraction("0.43429448190325182765112891891660508229")


def _reduce_normal(x: Val) -> tuple[Val, Val]:
    """n and f, for a positive normal x."""
    dtype, width = x.dtype, fraction_bits(x.dtype)
    lowest = bits_of(math.sqrt(0.5), dtype)
    moved = to_bits(x) + (bits_of(1.0, dtype) - lowest)
    # Few targets convert 64-bit integers a vector at a time.
    offset = rounding_offset(dtype)
    n = bitcast((moved >> width) | bits_of(offset, dtype), dtype) - (offset + exponent_bias(dtype))
    return n, bitcast((moved & ((1 << width) - 1)) + lowest, dtype) - 1.0


def _reduce(x: Val) -> tuple[Val, Val]:
    """n and f, for a positive finite x."""
    subnormal = x < 2.0 ** (1 - exponent_bias(x.dtype))
    n, f = _reduce_normal(select(subnormal, x * 2.0**64, x))
    return n - select(subnormal, const(64.0, x.dtype), 0.0), f


def _assemble(n: Val, f: Val, correction: Val | None = None) -> Val:
    """n ln(2) + log(1 + f) + correction, with the small terms added first."""
    ln2_high, ln2_low = LN2[f.dtype]
    s = f / (f + 2.0)
    square = s * s
    small = n * ln2_low if correction is None else fma(n, ln2_low, correction)
    # 2 s = f - s f, which keeps the rounding of s out of the leading term.
    small = fma(s, fma(square, polynomial(square, LOG[f.dtype]), -f), small)
    return fma(n, ln2_high, f + small)


def _with_special_values(x: Val, logarithm: Val) -> Val:
    nonpositive = select(x == 0.0, const(-math.inf, x.dtype), math.nan)
    return select(x > 0.0, select(x < math.inf, logarithm, x), nonpositive)


def log(x: Val) -> Val:
    return _with_special_values(x, _assemble(*_reduce(x)))


def log1p(x: Val) -> Val:
    total = x + 1.0
    lost = x - (total - 1.0)
    logarithm = _assemble(*_reduce_normal(total), lost / total)
    return select(total == 1.0, x, _with_special_values(total, logarithm))


def log2(x: Val) -> Val:
    """Exact at powers of two."""
    n, f = _reduce(x)
    return _with_special_values(x, fma(_assemble(const(0.0, x.dtype), f), 1 / math.log(2), n))


def log10(x: Val) -> Val:
    """With extra bits, so that a power of ten gives a whole number."""
    high = float(_LOG10_E)
    if x.dtype == f32:
        return _with_special_values(x, cast(finite_log(cast(x, f64)) * high, f32))
    logarithm, logarithm_low = wide_log(x)
    product, low = wide_product(logarithm, const(high, f64))
    low = fma(logarithm, float(_LOG10_E - Fraction(high)), fma(logarithm_low, high, low))
    return _with_special_values(x, product + low)


def finite_log(x: Val) -> Val:
    """log for a positive normal x only."""
    return _assemble(*_reduce_normal(x))


def wide_log(x: Val) -> tuple[Val, Val]:
    """The logarithm of a positive finite float64 as a sum of two, right to about 63 bits."""
    n, f = _reduce(x)
    divisor, divisor_low = wide_sum(const(2.0, f64), f)
    reciprocal = 1.0 / divisor
    s = f * reciprocal
    back, back_low = wide_product(s, divisor)
    s_low = fma(-s, divisor_low, (f - back) - back_low) * reciprocal

    square, square_low = wide_product(s, s)
    cube, cube_low = wide_product(square, s)
    cube_low = fma(square_low, s, cube_low)
    two_thirds_low = float(Fraction(2, 3) - Fraction(2 / 3))
    factor, factor_low = wide_sum(const(2 / 3, f64), square * polynomial(square, WIDE_LOG[f64]))
    series, low = wide_product(cube, factor)
    low = fma(cube, factor_low + two_thirds_low, fma(cube_low, factor, low))
    # The slope of 2 atanh(s) is 2 (1 + s^2 + s^4 + ...).
    low = fma(s_low, polynomial(square, [2.0, 2.0, 2.0]), low)

    ln2_high, ln2_low = LN2[f64]
    reduced, reduced_low = wide_sum(s + s, series)
    total, total_low = wide_sum(n * ln2_high, reduced)
    return wide_sum(total, fma(n, ln2_low, total_low + (reduced_low + low)))
