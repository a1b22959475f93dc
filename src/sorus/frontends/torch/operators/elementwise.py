"""Arithmetic, comparisons and logic, on tensors and on symbolic numbers."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from sorus import primitives as P
from sorus.errors import ExecutionZeroDivisionError
from sorus.frontends.compose import elementary
from sorus.frontends.compose.terms import (
    cast,
    check,
    differs,
    inverted,
    is_float,
    is_inf,
    is_nan,
    magnitude,
    where,
)
from sorus.frontends.torch.node_ops import NodeOps, Operand, example_of
from sorus.frontends.torch.registry import converts
from sorus.frontends.torch.tensors import checked_dtype, dtype_of
from sorus.ir import core
from sorus.ir.dtypes import FLOATS, DType, boolean, f64, i64
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive
from sorus.primitives.rules import Term, apply

Formula = Callable[..., Term]
_BYTE = np.dtype(np.uint8)


def operand(ops: NodeOps, x: Operand) -> Term:
    """Promoted, and ready to broadcast. Arithmetic on bools is that of the numbers 0 and 1."""
    term = ops.term(ops.fitted(x) if isinstance(x, Value) else x)
    return cast(term, _BYTE) if ops.dtype == boolean else term


def pointwise(names: str) -> Callable[[Formula], Formula]:
    """Register a formula on terms, which its positional tensors and numbers become."""

    def register(formula: Formula) -> Formula:
        @converts(names)
        def convert(ops: NodeOps, *operands: Operand | None, **options: Any) -> Value:
            return formula(
                *(x if x is None else operand(ops, x) for x in operands), **options
            ).value

        return formula

    return register


for _names, _op in {
    "abs python::abs": P.abs_,
    "atan2": P.atan2,
    "bitwise_and __and__ python::and_": P.and_,
    "bitwise_or __or__ python::or_": P.or_,
    "bitwise_xor __xor__ python::xor": P.xor,
    "bitwise_left_shift __lshift__ python::lshift": P.shift_left,
    "bitwise_right_shift __rshift__ python::rshift": P.shift_right,
    "copysign": P.copysign,
    "cos": P.cos,
    "erf": P.erf,
    "erfc": P.erfc,
    "exp": P.exp,
    "exp2": P.exp2,
    "expm1": P.expm1,
    "log": P.log,
    "log10": P.log10,
    "log1p": P.log1p,
    "log2 python::_sym_log2": P.log2,
    "maximum clamp_min python::sym_max": P.maximum,
    "minimum clamp_max python::sym_min": P.minimum,
    "mul python::mul": P.mul,
    "neg python::neg": P.neg,
    "sin": P.sin,
    "sqrt python::sqrt python::_sym_sqrt": P.sqrt,
    "tanh": P.tanh,
}.items():
    pointwise(_names)(functools.partial(apply, _op))

for _name in "acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh", "tan":
    pointwise(_name)(getattr(elementary, _name))
for _name in "hypot", "logaddexp", "logaddexp2":
    pointwise(_name)(getattr(elementary, _name))

pointwise("reciprocal")(lambda x: 1 / x)
pointwise("prims::fma")(lambda x, y, z: x * y + z)
pointwise("rsqrt")(lambda x: 1 / apply(P.sqrt, x))
pointwise("fmax")(lambda x, y: where(is_nan(x) | (y > x), y, x))
pointwise("fmin")(lambda x, y: where(is_nan(x) | (y < x), y, x))
pointwise("sign sgn")(lambda x: cast(x > 0, x.value.dtype) - cast(x < 0, x.value.dtype))


def _define_sum(names: str, combine: Callable[[Term, Term], Term]) -> None:
    @converts(names)
    def convert(ops: NodeOps, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
        other = operand(ops, y) if alpha == 1 else operand(ops, y) * operand(ops, alpha)
        return combine(operand(ops, x), other).value


_define_sum("add python::add", operator.add)
_define_sum("sub python::sub", operator.sub)


def truncated(x: Term) -> Term:
    return apply(P.copysign, apply(P.floor, magnitude(x)), x)


def _define_rounding(name: str, rounded: Formula) -> None:
    @converts(f"{name} python::{name}")
    def convert(ops: NodeOps, x: Value) -> Value:
        return rounded(ops.wide(x)).value if x.dtype in FLOATS else x


_define_rounding("floor", functools.partial(apply, P.floor))
_define_rounding("ceil", functools.partial(apply, P.ceil))
_define_rounding("round", functools.partial(apply, P.rint))
_define_rounding("trunc", truncated)


@pointwise("round.decimals")
def round_to_decimals(x: Term, *, decimals: int) -> Term:
    scale = 10.0 ** abs(decimals)
    return apply(P.rint, x * scale) / scale if decimals >= 0 else apply(P.rint, x / scale) * scale


def _divisor(y: Term) -> Term:
    if not is_float(y):
        check(differs(y, 0), ExecutionZeroDivisionError, "an integer is divided by zero")
    return y


pointwise("remainder python::mod")(lambda x, y: apply(P.remainder, x, _divisor(y)))
pointwise("fmod")(lambda x, y: apply(P.fmod, x, _divisor(y)))


@pointwise("floor_divide python::floordiv")
def floor_divide(x: Term, y: Term) -> Term:
    if not is_float(x):
        return apply(P.floor_div, x, _divisor(y))
    rest = apply(P.fmod, x, y)
    whole = apply(P.rint, (x - rest) / y)
    whole = where(differs(rest, 0) & apply(P.xor, rest < 0, y < 0), whole - 1, whole)
    return where(y.equals(0), x / y, apply(P.copysign, whole, x / y))


@pointwise("div div.Tensor_mode div.Scalar_mode true_divide python::truediv")
def divide(x: Term, y: Term, *, rounding_mode: str | None = None) -> Term:
    if rounding_mode == "floor":
        return floor_divide(x, y)
    if rounding_mode == "trunc":
        return truncated(x / y) if is_float(x) else apply(P.trunc_div, x, _divisor(y))
    return x / y


@pointwise("pow python::pow")
def power(x: Term, y: Term) -> Term:
    exponent = None if y.value.rank else core.scalar_of(y.value)
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    if is_float(x) and exponent in (0.5, -0.5, -1, -2):
        positive = x * x if exponent == -2 else x if exponent == -1 else apply(P.sqrt, x)
        return positive if exponent == 0.5 else 1 / positive
    return apply(P.pow_, x, y)


@pointwise("clamp hardtanh")
def clamp(x: Term, low: Term | None, high: Term | None) -> Term:
    x = x if low is None else apply(P.maximum, x, low)
    return x if high is None else apply(P.minimum, x, high)


def compared_in(ops: NodeOps) -> DType:
    examples = [example_of(x) for x in ops.node.args]
    if not isinstance(ops.example, torch.Tensor):
        return f64 if f64 in map(checked_dtype, examples) else i64
    kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
    return dtype_of(elementwise_dtypes(*examples, type_promotion_kind=kind)[1])


def _define_test(names: str, op: Primitive, swapped: bool = False, logical: bool = False) -> None:
    @converts(names)
    def convert(ops: NodeOps, *operands: Operand) -> Value:
        dtype = boolean if logical else compared_in(ops)
        values = [ops.fitted(ops.value(x, dtype)) for x in operands]
        return ops.apply(op, *(values[::-1] if swapped else values))


_define_test("eq python::eq", P.equal)
_define_test("ne python::ne", P.not_equal)
_define_test("lt python::lt", P.less)
_define_test("le python::le", P.less_equal)
_define_test("gt python::gt", P.less, swapped=True)
_define_test("ge python::ge", P.less_equal, swapped=True)
_define_test("logical_and", P.and_, logical=True)
_define_test("logical_or", P.or_, logical=True)
_define_test("logical_xor", P.xor, logical=True)
_define_test("logical_not python::not_ python::sym_not", P.not_, logical=True)

converts("bitwise_not")(lambda ops, x: inverted(Term(ops, x)).value)
converts("isnan")(lambda ops, x: is_nan(Term(ops, x)).value)
converts("isinf")(lambda ops, x: is_inf(Term(ops, x)).value)


@converts("signbit")
def sign_bit(ops: NodeOps, x: Value) -> Value:
    return ops.apply(P.less, ops.apply(P.copysign, 1, x) if x.dtype in FLOATS else x, 0)


@converts("where.self python::sym_ite")
def choose(ops: NodeOps, condition: Operand, x: Operand, y: Operand) -> Value:
    operands = ops.value(condition, boolean), ops.value(x), ops.value(y)
    return ops.apply(P.where, *map(ops.fitted, operands))


converts("masked_fill")(lambda ops, x, mask, filler: choose(ops, mask, filler, x))
