"""Arithmetic, comparison, logic and casts."""

import functools
import math
from collections.abc import Callable

from sorus import primitives as P
from sorus.errors import ModelError, TypingError
from sorus.frontends.compose import elementary
from sorus.frontends.onnx.node_ops import NodeOps, one_of
from sorus.frontends.onnx.registry import converts
from sorus.frontends.onnx.tensors import dtype_of
from sorus.ir import core
from sorus.ir.dtypes import FLOATS, INTEGERS, accumulator, boolean, f64, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term

_DIRECT = {
    "Abs": P.abs_,
    "Add": P.add,
    "And": P.and_,
    "BitwiseAnd": P.and_,
    "BitwiseNot": P.not_,
    "BitwiseOr": P.or_,
    "BitwiseXor": P.xor,
    "Ceil": P.ceil,
    "Cos": P.cos,
    "Equal": P.equal,
    "Exp": P.exp,
    "Expm1": P.expm1,
    "Floor": P.floor,
    "Less": P.less,
    "LessOrEqual": P.less_equal,
    "Log1p": P.log1p,
    "Mul": P.mul,
    "Neg": P.neg,
    "Not": P.not_,
    "Or": P.or_,
    "Round": P.rint,
    "Sigmoid": P.sigmoid,
    "Sign": P.sign,
    "Sin": P.sin,
    "Sqrt": P.sqrt,
    "Sub": P.sub,
    "Tanh": P.tanh,
    "Where": P.where,
    "Xor": P.xor,
}
_VARIADIC = {"Max": P.maximum, "Min": P.minimum, "Sum": P.add}
_COMPOSED = {
    "Acos": elementary.acos,
    "Acosh": elementary.acosh,
    "Asin": elementary.asin,
    "Asinh": elementary.asinh,
    "Atan": elementary.atan,
    "Atanh": elementary.atanh,
    "Cosh": elementary.cosh,
    "Sinh": elementary.sinh,
    "Tan": elementary.tan,
}


def _direct(op: Primitive, ops: NodeOps, *inputs: Value) -> Value:
    return ops.apply(op, *inputs)


def _combined(op: Primitive, ops: NodeOps, *inputs: Value) -> Value:
    return functools.reduce(functools.partial(ops.apply, op), inputs)


def _composed(formula: Callable[[Term], Term], ops: NodeOps, x: Value) -> Value:
    return formula(Term(ops, x)).value


for _name, _formula in _COMPOSED.items():
    converts(_name)(functools.partial(_composed, _formula))
for _name, _op in _DIRECT.items():
    converts(_name)(functools.partial(_direct, _op))
for _name, _op in _VARIADIC.items():
    converts(_name)(functools.partial(_combined, _op))


@converts("Mean")
def mean(ops: NodeOps, *inputs: Value) -> Value:
    dtype = inputs[0].dtype
    total = _combined(P.add, ops, *(ops.cast(x, accumulator(dtype)) for x in inputs))
    return ops.cast(ops.apply(P.div, total, len(inputs)), dtype)


@converts("Greater")
def greater(ops: NodeOps, a: Value, b: Value) -> Value:
    return ops.apply(P.less, b, a)


@converts("GreaterOrEqual")
def greater_or_equal(ops: NodeOps, a: Value, b: Value) -> Value:
    return ops.apply(P.less_equal, b, a)


@converts("Div")
def divide(ops: NodeOps, a: Value, b: Value) -> Value:
    return ops.apply(P.div if a.dtype in FLOATS else P.trunc_div, a, b)


@converts("Mod")
def mod(ops: NodeOps, a: Value, b: Value, *, fmod: int) -> Value:
    if fmod not in (0, 1):
        raise ModelError(f"fmod must be 0 or 1, not {fmod}")
    return ops.apply(P.fmod if fmod else P.remainder, a, b)


@converts("BitShift")
def bit_shift(ops: NodeOps, x: Value, count: Value, *, direction: str) -> Value:
    is_left = one_of("direction", direction, ("LEFT", "RIGHT")) == "LEFT"
    return ops.apply(P.shift_left if is_left else P.shift_right, x, count)


@converts("Pow")
def power(ops: NodeOps, base: Value, exponent: Value) -> Value:
    if exponent.dtype == base.dtype or _is_small_whole_number(exponent):
        dtype = base.dtype
    else:
        dtype = i64 if {base.dtype, exponent.dtype} <= INTEGERS else f64
    return ops.cast(ops.apply(P.pow_, ops.cast(base, dtype), ops.cast(exponent, dtype)), base.dtype)


def _is_small_whole_number(x: Value) -> bool:
    """Whether `x` is a constant that every dtype of a base holds exactly."""
    return core.scalar_of(x) in range(-256, 257)


@converts("Reciprocal")
def reciprocal(ops: NodeOps, x: Value) -> Value:
    return ops.apply(P.div, 1, x)


@converts("Erf")
def erf(ops: NodeOps, x: Value) -> Value:
    return ops.cast(ops.apply(P.erf, x if x.dtype in FLOATS else ops.cast(x, f64)), x.dtype)


@converts("IsNaN")
def is_nan(ops: NodeOps, x: Value) -> Value:
    return ops.apply(P.not_equal, x, x)


@converts("IsInf")
def is_inf(ops: NodeOps, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    if detect_negative and detect_positive:
        return ops.apply(P.equal, ops.apply(P.abs_, x), math.inf)
    # Nothing equals NaN.
    wanted = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return ops.apply(P.equal, x, wanted)


# `saturate` and `round_mode` apply only to the 8-bit floats, which are refused.
@converts("Cast")
def cast(ops: NodeOps, x: Value, *, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    return ops.cast(x, dtype_of(to))


@converts("BitCast")
def bit_cast(ops: NodeOps, x: Value, *, to: int) -> Value:
    dtype = dtype_of(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise TypingError(f"{x.dtype} and {dtype} differ in width")
    if boolean in (dtype, x.dtype) or dtype == x.dtype:
        return ops.cast(x, dtype)
    return ops.emit(P.bitcast, x, dtype=dtype)


@converts("CastLike")
def cast_like(
    ops: NodeOps, x: Value, like: Value, *, saturate: int = 1, round_mode: str = ""
) -> Value:
    return ops.cast(x, like.dtype)


@converts("Identity")
def identity(ops: NodeOps, x: Value) -> Value:
    return x
