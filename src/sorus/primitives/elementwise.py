"""Operations on each element. Inputs share a dtype and broadcast."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sorus import kernel as kl
from sorus.ir import dims
from sorus.ir.core import scalar_of
from sorus.ir.dims import Dim
from sorus.ir.dtypes import (
    ALL,
    BITS,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Array,
    DType,
    DTypes,
    boolean,
    f16,
    f64,
    i32,
)
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample, Sharding
from sorus.ir.types import TensorType
from sorus.kernel import math as vector_math
from sorus.primitives.rules import Term, apply, formula, zero_gradient
from sorus.primitives.shapes import implicit_broadcast
from sorus.primitives.sharding import each_axis

_SAMPLES = {
    1: [Sample([(3, 37)]), Sample([()]), Sample([(0, 2)])],
    2: [Sample([(3, 37), (3, 37)]), Sample([(2, 1, 9), (5, 1)]), Sample([(), (0,)])],
}


def _elementwise(
    name: str,
    inputs: str,
    dtypes: DTypes,
    reference: Callable[..., Any],
    scalar: Callable[..., kl.Val],
    on_sizes: Callable[..., Dim] | None = None,
    *,
    returns: DType | None = None,
    commutative: bool = False,
    costly: bool = False,
    half_safe: bool = False,
    gradient: Callable[..., Any] | None = None,
    sharding: Sharding | None = None,
) -> Primitive:
    """`gradient` is a formula on terms: `(g, result, *inputs)`."""

    def type_rule(checks: Checks, *types: TensorType) -> TensorType:
        shape = implicit_broadcast(checks, *(type_.shape for type_ in types))
        return TensorType(types[0].dtype if returns is None else returns, shape)

    return Primitive(
        name,
        tuple(inputs),
        type_rule,
        reference,
        dtypes=dtypes,
        fusion=Fusion.ELEMENTWISE,
        commutative=commutative,
        symbolic=np.frompyfunc(on_sizes, len(inputs), 1) if on_sizes else None,
        scalar=scalar,
        costly=costly,
        half_safe=half_safe,
        sharding=sharding,
        gradient=formula(gradient) if gradient else None,
        samples=_SAMPLES[len(inputs)],
    )


def _function(
    name: str,
    in_float64: Callable[[Array], Array],
    gradient: Callable[..., Any],
    half_safe: bool = False,
) -> Primitive:
    """A function of one float, which the vector math library has under the same name."""
    return _elementwise(
        name,
        "x",
        FLOATS,
        lambda x: in_float64(x.astype(f64)).astype(x.dtype),
        getattr(vector_math, name),
        costly=True,
        half_safe=half_safe,
        gradient=gradient,
    )


def _truncated_quotient(x: Array, y: Array) -> Array:
    return np.asarray(np.floor_divide(x - np.fmod(x, y), y))


def _truncated_size(x: Dim, y: Dim) -> Dim:
    def sign(dim: Dim) -> Dim:
        return dims.ifzero(dims.minimum(dim, 0), 1, -1)

    return _quotient_size(dims.maximum(x, -x), dims.maximum(y, -y)) * sign(x) * sign(y)


def _quotient_size(x: Dim, y: Dim) -> Dim:
    return dims.ifzero(y, 0, dims.floordiv(x, y))


def _power(x: Array, y: Array) -> Array:
    if x.dtype not in INTEGERS:
        # NumPy's power takes a square root for a scalar 0.5, which is wrong at -0 and -inf.
        return np.asarray(np.float_power(x.astype(f64), y.astype(f64)), x.dtype)
    # NumPy refuses a negative power of an integer. ONNX truncates the real result.
    return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y & 1), 0), x ** np.maximum(y, 0))


def _remainder(x: kl.Val, y: kl.Val) -> kl.Val:
    if not x.is_float:
        return kl.floored_divmod(x, y)[1]
    rest = vector_math.fmod(x, y)
    adjusted = kl.select((rest < 0) != (y < 0), rest + y, rest)
    return kl.select(rest == 0, kl.copysign(0.0, y), adjusted)


def _fmod(x: kl.Val, y: kl.Val) -> kl.Val:
    return vector_math.fmod(x, y) if x.is_float else kl.truncated_divmod(x, y)[1]


def _sign(x: kl.Val) -> kl.Val:
    one = kl.const(1, x.dtype)
    return kl.select(x > 0, one, kl.select(x < 0, -one, kl.select(x == 0, 0, x)))


def _shift_left(x: kl.Val, count: kl.Val) -> kl.Val:
    last = 8 * x.dtype.itemsize - 1
    return kl.select((count & last) == count, x << (count & last), 0)


def _shift_right(x: kl.Val, count: kl.Val) -> kl.Val:
    last = 8 * x.dtype.itemsize - 1
    return kl.select((count & last) == count, x >> (count & last), (x >> last) >> 1)


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), f64)


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))


def _at_most(x: Dim, y: Dim) -> Dim:
    return dims.ifzero(dims.maximum(x - y, 0), 1, 0)


def _pow_gradient(g: Term, result: Term, x: Term, y: Term) -> tuple[Term | None, Term]:
    # At x = 0, these would multiply a zero by an infinity.
    by_y = g * result * apply(log, apply(where, x.equals(0) & (y >= 0), 1, x))
    exponent = scalar_of(y.value)
    if exponent is None:
        return g * y * apply(pow_, x, apply(where, x.equals(0) & y.equals(0), 0, y - 1)), by_y
    if exponent in (0, 1):
        return g if exponent else None, by_y
    return g * y * (x if exponent == 2 else apply(pow_, x, y - 1)), by_y


def _larger_gradient(g: Term, x: Term, y: Term) -> tuple[Term, Term]:
    """The larger of the two takes all of `g`, and a tie splits it."""
    share = apply(where, x.equals(y), g * 0.5, g)
    return apply(where, x < y, 0, share), apply(where, y < x, 0, share)


def _remainder_gradient(g: Term, result: Term, x: Term, y: Term) -> tuple[Term, Term]:
    return g, g * apply(rint, (result - x) / y)


def _atan2_gradient(g: Term, result: Term, y: Term, x: Term) -> tuple[Term, Term]:
    scale = g / (x * x + y * y)
    return scale * x, -scale * y


def _negative_in_tail(x: Array, slope: Array) -> Array:
    """Far to the left the formula cancels to 0, and the slope's true limit is -0."""
    return np.where(x < -1, -np.abs(slope), slope)


def _gelu_slope(x: Array) -> Array:
    x = np.clip(x, -40, 40)
    density = np.exp(x * x * -0.5) / math.sqrt(2 * math.pi)
    return _negative_in_tail(x, 0.5 * (1 + _erf(x / math.sqrt(2))) + x * density)


def _gelu_tanh_slope(x: Array) -> Array:
    x, scale = np.clip(x, -40, 40), math.sqrt(2 / math.pi)
    t = np.tanh(scale * (x + 0.044715 * x**3))
    return _negative_in_tail(
        x, 0.5 * (1 + t + x * (1 - t * t) * scale * (1 + 3 * 0.044715 * x * x))
    )


def _gelu_slope_gradient(g: Term, result: Term, x: Term) -> Term:
    return g * apply(exp, x * x * -0.5) * (2 - x * x) * (1 / math.sqrt(2 * math.pi))


def _gelu_tanh_slope_gradient(g: Term, result: Term, x: Term) -> Term:
    scale, cubic = math.sqrt(2 / math.pi), 0.044715 * x * x
    t, speed = apply(tanh, scale * x * (1 + cubic)), scale * (1 + 3 * cubic)
    return g * (1 - t * t) * (speed + 3 * scale * cubic - x * t * speed * speed)


add = _elementwise(
    "add",
    "xy",
    NUMBERS,
    np.add,
    operator.add,
    operator.add,
    commutative=True,
    gradient=lambda g, r, x, y: (g, g),
    sharding=Sharding(each_axis, passes=("sum",)),
    half_safe=True,
)
sub = _elementwise(
    "sub",
    "xy",
    NUMBERS,
    np.subtract,
    operator.sub,
    operator.sub,
    gradient=lambda g, r, x, y: (g, -g),
    half_safe=True,
)
mul = _elementwise(
    "mul",
    "xy",
    NUMBERS,
    np.multiply,
    operator.mul,
    operator.mul,
    commutative=True,
    gradient=lambda g, r, x, y: (g * y, g * x),
    half_safe=True,
)
div = _elementwise(
    "div",
    "xy",
    FLOATS,
    np.divide,
    operator.truediv,
    gradient=lambda g, r, x, y: (g / y, -(g / y) * r),
)
pow_ = _elementwise(
    "pow", "xy", NUMBERS, _power, vector_math.power, costly=True, gradient=_pow_gradient
)
neg = _elementwise(
    "neg",
    "x",
    NUMBERS,
    np.negative,
    operator.neg,
    operator.neg,
    gradient=lambda g, r, x: -g,
    half_safe=True,
)
abs_ = _elementwise(
    "abs",
    "x",
    NUMBERS,
    np.abs,
    kl.absolute,
    lambda x: dims.maximum(x, -x),
    gradient=lambda g, r, x: g * apply(sign, x),
    half_safe=True,
)
sign: Primitive = _elementwise("sign", "x", NUMBERS, np.sign, _sign, gradient=zero_gradient)
copysign: Primitive = _elementwise(
    "copysign",
    "xy",
    FLOATS,
    np.copysign,
    kl.copysign,
    gradient=lambda g, r, x, y: (g * apply(sign, x) * apply(sign, r), None),
)
maximum = _elementwise(
    "maximum",
    "xy",
    ALL,
    np.maximum,
    kl.maximum,
    dims.maximum,
    commutative=True,
    gradient=lambda g, r, x, y: _larger_gradient(g, x, y),
    half_safe=True,
)
minimum = _elementwise(
    "minimum",
    "xy",
    ALL,
    np.minimum,
    kl.minimum,
    dims.minimum,
    commutative=True,
    gradient=lambda g, r, x, y: _larger_gradient(g, y, x),
    half_safe=True,
)

# An integer divided by zero gives 0, as in NumPy.
floor_div = _elementwise(
    "floor_div",
    "xy",
    INTEGERS,
    np.floor_divide,
    lambda x, y: kl.floored_divmod(x, y)[0],
    _quotient_size,
)
trunc_div = _elementwise(
    "trunc_div",
    "xy",
    INTEGERS,
    _truncated_quotient,
    lambda x, y: kl.truncated_divmod(x, y)[0],
    _truncated_size,
)
remainder = _elementwise(
    "remainder",
    "xy",
    NUMBERS,
    np.remainder,
    _remainder,
    lambda x, y: dims.ifzero(y, 0, x - dims.floordiv(x, y) * y),
    gradient=_remainder_gradient,
)
fmod = _elementwise("fmod", "xy", NUMBERS, np.fmod, _fmod, gradient=_remainder_gradient)

sqrt = _elementwise("sqrt", "x", FLOATS, np.sqrt, kl.sqrt, gradient=lambda g, r, x: g * 0.5 / r)
floor = _elementwise("floor", "x", FLOATS, np.floor, kl.floor, gradient=zero_gradient)
ceil = _elementwise("ceil", "x", FLOATS, np.ceil, kl.ceil, gradient=zero_gradient)
rint = _elementwise("rint", "x", FLOATS, np.rint, kl.rint, gradient=zero_gradient)

exp = _function("exp", np.exp, lambda g, r, x: g * r)
exp2 = _function("exp2", np.exp2, lambda g, r, x: g * r * math.log(2))
expm1 = _function("expm1", np.expm1, lambda g, r, x: g * (r + 1))
log = _function("log", np.log, lambda g, r, x: g / x)
log1p = _function("log1p", np.log1p, lambda g, r, x: g / (x + 1))
log2 = _function("log2", np.log2, lambda g, r, x: g / x * (1 / math.log(2)))
log10 = _function("log10", np.log10, lambda g, r, x: g / x * (1 / math.log(10)))
cbrt = _function("cbrt", np.cbrt, lambda g, r, x: g / (3 * r * r))
sin = _function("sin", np.sin, lambda g, r, x: g * apply(cos, x))
cos: Primitive = _function("cos", np.cos, lambda g, r, x: -g * apply(sin, x))
tanh = _function("tanh", np.tanh, lambda g, r, x: g * (1 - r * r), half_safe=True)
erf = _function(
    "erf", _erf, lambda g, r, x: g * (2 / math.sqrt(math.pi)) * apply(exp, -(x * x)), half_safe=True
)
erfc = _function(
    "erfc",
    lambda x: np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), f64),
    lambda g, r, x: g * (-2 / math.sqrt(math.pi)) * apply(exp, -(x * x)),
)
atan2 = _elementwise(
    "atan2", "yx", FLOATS, np.arctan2, vector_math.atan2, costly=True, gradient=_atan2_gradient
)
#: Its gradient is 0 at 0, and reads the result, which the next layer keeps in any case.
relu = _elementwise(
    "relu",
    "x",
    NUMBERS,
    lambda x: np.where(x <= 0, x.dtype.type(0), x),
    lambda x: kl.select(x <= 0, 0, x),
    gradient=lambda g, r, x: apply(where, r <= 0, 0, g),
    half_safe=True,
)
sigmoid = _function(
    "sigmoid",
    lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    lambda g, r, x: g * (r * (1 - r)),
    half_safe=True,
)
gelu = _function(
    "gelu",
    lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    lambda g, r, x: g * apply(gelu_slope, x),
    half_safe=True,
)
gelu_tanh = _function(
    "gelu_tanh", _gelu_tanh, lambda g, r, x: g * apply(gelu_tanh_slope, x), half_safe=True
)
#: The derivatives of those two, in a third of the operations that their formulas take.
gelu_slope: Primitive = _function("gelu_slope", _gelu_slope, _gelu_slope_gradient)
gelu_tanh_slope: Primitive = _function(
    "gelu_tanh_slope", _gelu_tanh_slope, _gelu_tanh_slope_gradient
)

equal = _elementwise(
    "equal",
    "xy",
    ALL,
    np.equal,
    operator.eq,
    lambda x, y: dims.ifzero(x - y, 1, 0),
    returns=boolean,
    commutative=True,
)
not_equal = _elementwise(
    "not_equal",
    "xy",
    ALL,
    np.not_equal,
    operator.ne,
    lambda x, y: dims.ifzero(x - y, 0, 1),
    returns=boolean,
    commutative=True,
)
less = _elementwise(
    "less", "xy", ALL, np.less, operator.lt, lambda x, y: _at_most(x + 1, y), returns=boolean
)
less_equal = _elementwise(
    "less_equal", "xy", ALL, np.less_equal, operator.le, _at_most, returns=boolean
)

# Logical on bool, and bitwise on integers.
and_ = _elementwise("and", "xy", BITS, np.bitwise_and, operator.and_, commutative=True)
or_ = _elementwise("or", "xy", BITS, np.bitwise_or, operator.or_, commutative=True)
xor = _elementwise("xor", "xy", BITS, np.bitwise_xor, operator.xor, commutative=True)
not_ = _elementwise("not", "x", BITS, np.invert, operator.invert)

# A count that is negative, or at least the width, shifts every bit out.
shift_left = _elementwise("shift_left", "xy", INTEGERS, np.left_shift, _shift_left)
shift_right = _elementwise("shift_right", "xy", INTEGERS, np.right_shift, _shift_right)

#: The same elements in new memory. With another layout on its result, this is a conversion.
copy = _elementwise(
    "copy", "x", ALL, np.copy, lambda x: x, lambda x: x, gradient=lambda g, r, x: g, half_safe=True
)


def _where_type(checks: Checks, condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    checks.that(condition.dtype == boolean, "the condition must be bool")
    return TensorType(x.dtype, implicit_broadcast(checks, condition.shape, x.shape, y.shape))


where: Primitive = Primitive(
    "where",
    ("condition", "x", "y"),
    _where_type,
    np.where,
    free_inputs=("condition",),
    fusion=Fusion.ELEMENTWISE,
    symbolic=np.frompyfunc(lambda condition, x, y: dims.ifzero(condition, y, x), 3, 1),
    scalar=kl.select,
    gradient=formula(lambda g, r, c, x, y: (None, apply(where, c, g, 0), apply(where, c, 0, g))),
    samples=[Sample([(3, 1), (3, 19), (19,)], given={0: np.array([[True], [False], [True]])})],
    half_safe=True,
)


def _cast_type(checks: Checks, x: TensorType, *, dtype: DType) -> TensorType:
    checks.that(dtype in ALL, f"{dtype} is not a supported dtype")
    return TensorType(dtype, x.shape)


def _cast_sizes(x: Array, *, dtype: DType) -> Any:
    return np.frompyfunc(lambda dim: dims.ifzero(dim, 0, 1), 1, 1)(x) if dtype == boolean else x


cast = Primitive(
    "cast",
    ("x",),
    _cast_type,
    lambda x, *, dtype: x.astype(dtype),
    attrs=("dtype",),
    fusion=Fusion.ELEMENTWISE,
    symbolic=_cast_sizes,
    scalar=kl.cast,
    gradient=lambda ops, g, result, x, *, dtype: [ops.cast(g, x.dtype)],
    samples=[Sample([(21,)], {"dtype": dtype}) for dtype in (boolean, i32, f16, f64)],
)
