"""Powers, and the cube root."""

import math

from sorus.kernel.arithmetic import absolute, copysign, fma, greater, lesser, rint
from sorus.kernel.control import forever
from sorus.kernel.convert import cast
from sorus.kernel.math.exponential import exp, exp_of_sum
from sorus.kernel.math.logarithm import finite_log, wide_log
from sorus.kernel.math.wide import wide_product
from sorus.kernel.memory import Var
from sorus.kernel.values import Number, Val, const, f32, f64, select, unify
from sorus.kernel.vectors import any_lane

#: An even exponent so large that every base but 1 and -1 overflows or underflows.
_HUGE_EXPONENT = 2.0**70


def power(x: Number, y: Number) -> Val:
    """C's `pow` for floats. Integers wrap, and a negative exponent gives the truncated result."""
    base, exponent = unify(x, y)
    return _float_power(base, exponent) if base.is_float else _integer_power(base, exponent)


def cbrt(x: Val) -> Val:
    """Exact for cubes."""
    size = absolute(x)
    if x.dtype == f32:
        root = cast(exp(finite_log(cast(size, f64)) * (1 / 3)), f32)
    else:
        # One step of Newton's method, whose residual must neither overflow nor underflow.
        scale = select(size < 1.0, const(2.0**100, f64), 2.0**-100)
        scaled = size * (scale * scale * scale)
        guess = exp(finite_log(scaled) * (1 / 3))
        square, square_low = wide_product(guess, guess)
        cube, cube_low = wide_product(square, guess)
        residual = (cube - scaled) + fma(square_low, guess, cube_low)
        root = (guess - residual / (3.0 * square)) / scale
    return select((size > 0.0) & (size < math.inf), copysign(root, x), x)


def _integer_power(x: Val, y: Val) -> Val:
    result, square = Var(const(1, x.dtype, x.lanes)), Var(x)
    # A negative exponent leaves something only of 1 and -1, where its parity decides.
    remaining = Var(select(y < 0, y & 1, y))
    with forever() as leave_if:
        leave_if(~any_lane(remaining.value != 0))
        result.value *= select((remaining.value & 1) != 0, square.value, 1)
        square.value *= square.value
        remaining.value >>= 1
    return select((y < 0) & (absolute(x) != 1), 0, result.value)


def _float_power(x: Val, y: Val) -> Val:
    size = absolute(x)
    y = greater(-_HUGE_EXPONENT, lesser(_HUGE_EXPONENT, y))
    ordinary = (size > 0.0) & (size < math.inf)
    extreme = select((size > 1.0) == (y > 0.0), const(math.inf, x.dtype), 0.0)
    magnitude = select(ordinary, _positive_power(size, y), extreme)

    whole = rint(y) == y
    half = y * 0.5
    result = copysign(magnitude, select(whole & (rint(half) != half), x, 1.0))
    undefined = (x != x) | (y != y) | (ordinary & (x < 0.0) & ~whole)
    return select((x == 1.0) | (y == 0.0), 1.0, select(undefined, math.nan, result))


def _positive_power(x: Val, y: Val) -> Val:
    """exp(y log(x)). exp magnifies the error of its argument, so that needs extra bits."""
    if x.dtype == f32:
        return cast(exp(cast(y, f64) * finite_log(cast(x, f64))), f32)
    logarithm, logarithm_low = wide_log(x)
    product, product_low = wide_product(y, logarithm)
    # The correction is only large when the product is out of range, and must not undo that.
    return exp_of_sum(product, greater(-1e-9, lesser(1e-9, fma(y, logarithm_low, product_low))))
