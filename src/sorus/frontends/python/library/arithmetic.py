"""The ufuncs for arithmetic, signs, rounding and bits."""

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.terms import (
    bounds,
    cast,
    check,
    differs,
    is_float,
    is_inf,
    is_nan,
    magnitude,
    where,
    widened,
)
from sorus.frontends.python.library.terms import constant
from sorus.frontends.python.library.ufuncs import Loop, by_kind, define, loop_of
from sorus.ir.core import scalar_of
from sorus.ir.dtypes import BY_SHORT_NAME, f64
from sorus.primitives.rules import Term, apply


def _same(x: Term) -> Term:
    return x


@widened
def _float_floor_divide(x: Term, y: Term) -> Term:
    """The quotient that goes with `remainder`. The floor of x / y is not it: 1 // 0.1 is 9."""
    x, y = x.emit(P.stop_gradient), y.emit(P.stop_gradient)
    rest = apply(P.fmod, x, y)
    quotient = (x - rest) / y
    crosses = differs(rest, 0) & differs(rest < 0, y < 0)
    whole = apply(P.rint, where(crosses, quotient - 1, quotient))
    return where(y.equals(0), x / y, where(whole.equals(0), apply(P.copysign, 0, x / y), whole))


floor_divide = by_kind(_float_floor_divide, integers=loop_of(P.floor_div))


def power(x: Term, y: Term) -> Term:
    exponent = None if y.value.rank else scalar_of(y.value)
    if not is_float(x) and bounds(y)[0] < 0:
        text = "Integers to negative integer powers are not allowed"
        check(y >= 0, ExecutionValueError, text)
    if exponent == 2:
        return x * x
    if exponent == -1 and is_float(x):
        return 1 / x
    # They differ at -0 and -inf, and NumPy takes the root only of arrays.
    return apply(P.sqrt, x) if exponent == 0.5 and x.value.rank else apply(P.pow_, x, y)


def _integer_reciprocal(x: Term) -> Term:
    return apply(P.trunc_div, 1, x)


def _ignoring_nan(extreme: Loop) -> Loop:
    def loop(x: Term, y: Term) -> Term:
        return where(is_nan(x), y, where(is_nan(y), x, extreme(x, y)))

    return by_kind(loop, integers=extreme)


def _heaviside(x: Term, at_zero: Term) -> Term:
    return where(x.equals(0), at_zero, where(is_nan(x), x, cast(x > 0, x.value.dtype)))


def _signbit(x: Term) -> Term:
    return apply(P.copysign, 1, x) < 0


def trunc(x: Term) -> Term:
    return where(x < 0, apply(P.ceil, x), apply(P.floor, x))


def modf(x: Term) -> tuple[Term, Term]:
    whole = trunc(x)
    # The where keeps the gradient at 1 for whole numbers, where copysign's would not be.
    fraction = where(is_inf(x), 0, x - whole)
    return where(fraction.equals(0) & _signbit(x), -(0 - fraction), fraction), whole


def ldexp(x: Term, n: Term) -> Term:
    """In three steps, since 2**n may be out of range where the result is not. The first step is
    the smallest, so that only the last can round."""
    left = apply(P.maximum, apply(P.minimum, cast(n, f64), 2200), -2200)
    last = apply(P.maximum, apply(P.minimum, left, 1000), -1000)
    middle = apply(P.maximum, apply(P.minimum, left - last, 1000), -1000)
    result = cast(x, f64)
    for step in (left - last - middle, middle, last):
        result = result * apply(P.exp2, step)
    return cast(result, x.value.dtype)


def _bitwise_count(x: Term) -> Term:
    """Adds neighbouring fields of 1, 2, 4 ... bits."""
    width = 8 * x.value.dtype.itemsize
    bits = cast(magnitude(x), BY_SHORT_NAME[f"u{width}"])
    field = 1
    while field < width:
        mask = constant(((1 << width) - 1) // ((1 << field) + 1), bits.value.dtype)
        bits = (bits & mask) + (apply(P.shift_right, bits, field) & mask)
        field *= 2
    return cast(bits, BY_SHORT_NAME["u8"])


_LOOPS: dict[str, Loop] = {
    "add": by_kind(loop_of(P.add), bools=loop_of(P.or_)),
    "subtract": loop_of(P.sub),
    "multiply": by_kind(loop_of(P.mul), bools=loop_of(P.and_)),
    "divide": loop_of(P.div),
    "floor_divide": floor_divide,
    "remainder": loop_of(P.remainder),
    "fmod": loop_of(P.fmod),
    "divmod": lambda x, y: (floor_divide(x, y), apply(P.remainder, x, y)),
    "power": power,
    "float_power": loop_of(P.pow_),
    "square": lambda x: x * x,
    "reciprocal": by_kind(lambda x: 1 / x, integers=_integer_reciprocal),
    "ldexp": ldexp,
    "negative": loop_of(P.neg),
    "positive": _same,
    "conjugate": _same,
    "absolute": magnitude,
    "fabs": magnitude,
    "sign": loop_of(P.sign),
    "signbit": _signbit,
    "copysign": loop_of(P.copysign),
    "heaviside": _heaviside,
    "maximum": loop_of(P.maximum),
    "minimum": loop_of(P.minimum),
    "fmax": _ignoring_nan(loop_of(P.maximum)),
    "fmin": _ignoring_nan(loop_of(P.minimum)),
    "floor": by_kind(loop_of(P.floor), integers=_same),
    "ceil": by_kind(loop_of(P.ceil), integers=_same),
    "trunc": by_kind(trunc, integers=_same),
    "rint": loop_of(P.rint),
    "modf": modf,
    "bitwise_and": loop_of(P.and_),
    "bitwise_or": loop_of(P.or_),
    "bitwise_xor": loop_of(P.xor),
    "invert": loop_of(P.not_),
    "left_shift": loop_of(P.shift_left),
    "right_shift": loop_of(P.shift_right),
    "bitwise_count": _bitwise_count,
}
for _name, _loop in _LOOPS.items():
    define(_name, _loop)
