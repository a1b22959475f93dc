"""sin, cos and atan2. The first two write |x| as n pi / 2 + r, and pick a polynomial in r."""

import math

from sorus.kernel.arithmetic import absolute, copysign, fma
from sorus.kernel.control import when
from sorus.kernel.convert import bitcast, cast
from sorus.kernel.math.bits import bits_of, rounding_offset, to_bits
from sorus.kernel.math.coefficients import ATAN, COS, HALF_PI, SIN
from sorus.kernel.math.libm import each_lane
from sorus.kernel.math.polynomial import polynomial
from sorus.kernel.memory import Var
from sorus.kernel.values import Val, f64, select
from sorus.kernel.vectors import any_lane

#: The largest argument for which the parts of `HALF_PI` give an accurate r.
_LARGEST_REDUCIBLE = 2.0**20


def sin(x: Val) -> Val:
    sign = to_bits(x) & bits_of(-0.0, x.dtype)
    return _or_libm("sin", x, _flip(_turned_sine(absolute(x), 0), sign))


def cos(x: Val) -> Val:
    return _or_libm("cos", x, _turned_sine(absolute(x), 1))


def atan2(y: Val, x: Val) -> Val:
    """The angle within an octant, reflected into place."""
    is_steep = absolute(y) > absolute(x)
    low, high = absolute(select(is_steep, x, y)), absolute(select(is_steep, y, x))
    # Two zeros lie on an axis, and two infinities on a diagonal.
    slope = select(low == high, select(low == 0.0, low, 1.0), low / high)
    square = slope * slope
    angle = fma(slope * square, polynomial(square, ATAN[x.dtype]), slope)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return copysign(select(copysign(1.0, x) < 0.0, math.pi - angle, angle), y)


def _flip(x: Val, sign_bit: Val) -> Val:
    return bitcast(to_bits(x) ^ sign_bit, x.dtype)


def _turned_sine(x: Val, quarter_turns: int) -> Val:
    """sin(x + quarter_turns pi / 2)."""
    dtype = x.dtype
    # float32 is reduced in float64: near a multiple of pi / 2, nearly all of its bits cancel.
    r = cast(x, f64)
    offset = rounding_offset(f64) + quarter_turns
    shifted = fma(r, 2 / math.pi, offset)
    n = shifted - offset
    for part in HALF_PI[dtype]:
        r = fma(n, -part, r)
    r = cast(r, dtype)
    quadrant = cast(to_bits(shifted), to_bits(r).dtype)
    square = r * r
    sine = fma(r * square, polynomial(square, SIN[dtype]), r)
    cosine = polynomial(square, [1.0, *COS[dtype]])
    sign = (quadrant >> 1) << (8 * dtype.itemsize - 1)
    return _flip(select((quadrant & 1) == 0, sine, cosine), sign)


def _or_libm(name: str, x: Val, ours: Val) -> Val:
    """`ours`, but the C library's result in the lanes that are too large to reduce."""
    huge = absolute(x) > _LARGEST_REDUCIBLE
    result = Var(ours)
    with when(any_lane(huge)):
        result.value = select(huge, each_lane(name, x), ours)
    return result.value
