"""Circular and hyperbolic functions, and others that have no primitive.

Most are composed so that nothing cancels near zero or overflows early. A formula that doesn't
apply to an element gets a harmless argument there, which keeps NaN out of gradients.
"""

import math

from sorus import primitives as P
from sorus.frontends.compose.terms import constant, is_inf, magnitude, where, widened
from sorus.ir.dtypes import f32
from sorus.primitives.rules import Term, apply

#: Past this, 1 is nothing beside x * x.
_LARGE = 2.0**28


def _cosine_for(sine: Term) -> Term:
    return apply(P.sqrt, (1 - sine) * (1 + sine))


@widened
def tan(x: Term) -> Term:
    return apply(P.sin, x) / apply(P.cos, x)


@widened
def asin(x: Term) -> Term:
    return apply(P.atan2, x, _cosine_for(x))


@widened
def acos(x: Term) -> Term:
    return apply(P.atan2, _cosine_for(x), x)


@widened
def atan(x: Term) -> Term:
    return apply(P.atan2, x, 1)


@widened
def sinh(x: Term) -> Term:
    """From half the argument, since exp overflows a little before sinh does."""
    up, down = apply(P.expm1, x * 0.5), apply(P.expm1, x * -0.5)
    # Halving would lose a subnormal.
    return where(magnitude(x) < 2.0**-60, x, (up - down) * (0.5 * (up + down) + 1))


@widened
def cosh(x: Term) -> Term:
    gap = apply(P.expm1, x * 0.5) - apply(P.expm1, x * -0.5)
    return 0.5 * gap * gap + 1


@widened
def asinh(x: Term) -> Term:
    sign = apply(P.copysign, 1, x)
    is_large = magnitude(x) > _LARGE
    size = where(is_large, 0, x * sign)
    excess = size + size * size / (1 + apply(P.sqrt, 1 + size * size))
    logarithm = apply(P.log1p, where(is_large, x * sign - 1, excess))
    return where(is_large, logarithm + math.log(2), logarithm) * sign


@widened
def acosh(x: Term) -> Term:
    is_large = x > _LARGE
    above = where(is_large, 1, x - 1)
    excess = above + apply(P.sqrt, above * magnitude(above + 2))
    logarithm = apply(P.log1p, where(is_large, x - 1, where(above < 0, math.nan, excess)))
    return where(is_large, logarithm + math.log(2), logarithm)


@widened
def atanh(x: Term) -> Term:
    return 0.5 * (apply(P.log1p, x) - apply(P.log1p, -x))


@widened
def hypot(*sides: Term) -> Term:
    """Scaled by a power of two, which is exact, so that the squares stay in range."""
    longest, has_inf = magnitude(sides[0]), is_inf(sides[0])
    for side in sides[1:]:
        longest, has_inf = apply(P.maximum, longest, magnitude(side)), has_inf | is_inf(side)
    limit, step = (2.0**40, 2.0**90) if longest.value.dtype == f32 else (2.0**400, 2.0**600)
    one = constant(longest.ops, 1, longest.value.dtype)
    scale = where(longest > limit, 1 / step, where(longest < 1 / limit, step, one))
    squares = [(side * scale) * (side * scale) for side in sides]
    is_origin = longest.equals(0)
    length = apply(P.sqrt, where(is_origin, 1, sum(squares[1:], squares[0]))) / scale
    return where(has_inf, math.inf, where(is_origin, 0, length))


def _larger_and_gap(x: Term, y: Term) -> tuple[Term, Term]:
    """With no kink where the two are equal, as `maximum` and `abs` would have."""
    larger, smaller = where(x > y, x, y), where(x > y, y, x)
    return larger, where(is_inf(x) & x.equals(y), 0, smaller - larger)


@widened
def logaddexp(x: Term, y: Term) -> Term:
    larger, gap = _larger_and_gap(x, y)
    return larger + apply(P.log1p, apply(P.exp, gap))


@widened
def logaddexp2(x: Term, y: Term) -> Term:
    larger, gap = _larger_and_gap(x, y)
    return larger + apply(P.log1p, apply(P.exp2, gap)) * (1 / math.log(2))
