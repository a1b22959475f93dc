"""Sums and products of float64 values as pairs: the rounded result, and what rounding lost."""

from sorus.kernel.arithmetic import fma
from sorus.kernel.convert import bitcast
from sorus.kernel.emitter import target
from sorus.kernel.math.bits import to_bits
from sorus.kernel.values import Val, f64


def wide_sum(larger: Val, smaller: Val) -> tuple[Val, Val]:
    """The first operand must be 0, or have an exponent no less than the second's."""
    total = larger + smaller
    return total, (larger - total) + smaller


def wide_product(a: Val, b: Val) -> tuple[Val, Val]:
    product = a * b
    if target().has_fma:
        return product, fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, (a_high * b_high - product) + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Val) -> tuple[Val, Val]:
    """Two parts of 26 bits each, whose products are exact."""
    high = bitcast((to_bits(x) + (1 << 26)) & -(1 << 27), f64)
    return high, x - high
