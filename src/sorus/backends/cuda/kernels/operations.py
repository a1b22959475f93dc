"""Each elementwise primitive as Triton text, with the results of its reference.

Triton's own `/`, `tl.sqrt` and `tl.exp` of float32 are approximate, and its `%` of floats loses
digits, so those come from libdevice or from the forms that round correctly.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from sorus import primitives as P
from sorus.backends.cuda.kernels import draws
from sorus.backends.cuda.kernels.values import quotient, square_root
from sorus.backends.cuda.source import Code
from sorus.ir.dtypes import DType
from sorus.ir.primitive import Primitive

#: `(code, dtype, *variables, **attrs)` to an expression. The dtype is that of the first variable,
#: and is no 16-bit float.
Form: TypeAlias = Callable[..., str]

_TANH_SCALE = 2 * math.sqrt(2 / math.pi)
#: Beyond this size of its argument, the slope of GELU is 0 or 1 in any float.
_FLAT = 40.0


def _text(template: str, **by_kind: str) -> Form:
    """A keyword is a dtype's `kind`, and gives the template for those dtypes."""
    return lambda code, dtype, *variables: by_kind.get(dtype.kind, template).format(*variables)


def _library(name: str) -> Form:
    return lambda code, dtype, *variables: f"libdevice.{name}({', '.join(variables)})"


def _extreme(name: str, logical: str) -> Form:
    on_floats = f"tl.{name}({{0}}, {{1}}, tl.PropagateNan.ALL)"
    return _text(f"tl.{name}({{0}}, {{1}})", f=on_floats, b=f"{{0}} {logical} {{1}}")


def _quantize(code: Code, dtype: DType, x: str, scale: str, zero: str, low: int, high: int) -> str:
    codes = code.let("codes", f"libdevice.rint({quotient(x, scale, dtype)}) + {zero}")
    # A NaN gives `low`.
    raised = f"tl.where({codes} > {low}.0, {codes}, {low}.0)"
    return f"tl.minimum({raised}, {high}.0).to(tl.int32).to({zero}.dtype)"


def _truncated_divmod(code: Code, dtype: DType, x: str, y: str) -> tuple[str, str]:
    """C's quotient and remainder, made total: x / 0 is (0, 0), and MIN / -1 wraps."""
    is_signed = dtype.kind == "i"
    is_special = f"({y} == 0) | ({y} == -1)" if is_signed else f"{y} == 0"
    divisor = code.let("divisor", f"tl.where({is_special}, 1, {y})")
    whole = code.let("quotient", f"{x} // {divisor}")
    rest = code.let("rest", f"{x} - {whole} * {divisor}")
    ordinary = f"tl.where({y} == -1, -{x}, {whole})" if is_signed else whole
    return f"tl.where({y} == 0, 0, {ordinary})", rest


def _signs_differ(rest: str, y: str) -> str:
    return f"({rest} != 0) & (({rest} < 0) != ({y} < 0))"


def _floor_div(code: Code, dtype: DType, x: str, y: str) -> str:
    whole, rest = _truncated_divmod(code, dtype, x, y)
    return f"{whole} - ({_signs_differ(rest, y)}).to({x}.dtype)"


def _fmod(code: Code, dtype: DType, x: str, y: str) -> str:
    if dtype.kind == "f":
        return code.let("rest", f"libdevice.fmod({x}, {y})")
    return _truncated_divmod(code, dtype, x, y)[1]


def _remainder(code: Code, dtype: DType, x: str, y: str) -> str:
    rest = _fmod(code, dtype, x, y)
    adjusted = f"tl.where({_signs_differ(rest, y)}, {rest} + {y}, {rest})"
    if dtype.kind != "f":
        return adjusted
    return f"tl.where({rest} == 0, libdevice.copysign({rest}, {y}), {adjusted})"


def _power(code: Code, dtype: DType, x: str, y: str) -> str:
    if dtype.kind == "f":
        return f"libdevice.pow({x}, {y})"
    # What a loop changes must have its final shape from the start.
    zero = code.let("zero", f"({x} ^ {y}) & 0")
    result, square = code.let("power", f"{zero} + 1"), code.let("square", f"{zero} + {x}")
    # A negative exponent leaves something only of 1 and -1, where its parity decides.
    bits = code.let("bits", f"{zero} + tl.where({y} < 0, {y} & 1, {y})")
    with code.block(f"for _ in range({8 * dtype.itemsize})"):
        code.line(f"{result} = tl.where(({bits} & 1) != 0, {result} * {square}, {result})")
        code.line(f"{square} = {square} * {square}")
        code.line(f"{bits} = {bits} >> 1")
    return f"tl.where(({y} < 0) & (tl.abs({x}) != 1), 0, {result})"


def _shift(operator: str) -> Form:
    def form(code: Code, dtype: DType, x: str, count: str) -> str:
        last = 8 * dtype.itemsize - 1
        within = code.let("count", f"{count} & {last}")
        emptied = f"{x} {operator} {last} {operator} 1"
        return f"tl.where({within} == {count}, {x} {operator} {within}, {emptied})"

    return form


def _sigmoid(code: Code, dtype: DType, x: str) -> str:
    small = code.let("small", f"libdevice.exp(-tl.abs({x}))")
    return f"tl.where({x} < 0, {small}, 1.0) / ({small} + 1.0)"


def _normal_share(x: str) -> str:
    return f"(libdevice.erf({x} * {math.sqrt(0.5)}) * 0.5 + 0.5)"


def _tanh_share(x: str) -> str:
    """Half of 1 + tanh(u) is the sigmoid of 2u, which doesn't cancel."""
    argument = f"{x} * ({x} * {x} * {-0.044715 * _TANH_SCALE} - {_TANH_SCALE})"
    return f"(1.0 / (libdevice.exp({argument}) + 1.0))"


def _slope(tail_at: Callable[[Code, str], str]) -> Form:
    """The slopes at x and -x add up to 1, and `tail_at` gives the one on the left."""

    def form(code: Code, dtype: DType, x: str) -> str:
        left = code.let("left", f"-tl.minimum(tl.abs({x}), {_FLAT}, tl.PropagateNan.ALL)")
        tail = code.let("tail", tail_at(code, left))
        # Far to the left the formula cancels to 0, and the true limit is -0.
        negative = f"tl.abs({tail}) * -1.0"
        return f"tl.where({x} > 0, 1.0 - {tail}, tl.where({x} < -1, {negative}, {tail}))"

    return form


def _gelu_tail(code: Code, x: str) -> str:
    density = f"libdevice.exp({x} * {x} * -0.5) * {1 / math.sqrt(2 * math.pi)}"
    return f"{_normal_share(x)} + {x} * {density}"


def _gelu_tanh_tail(code: Code, x: str) -> str:
    share = code.let("share", _tanh_share(x))
    speed = f"({x} * {x} * {3 * 0.044715 * _TANH_SCALE} + {_TANH_SCALE})"
    return f"{share} * ({x} * (1.0 - {share}) * {speed} + 1.0)"


_IN_LIBDEVICE = (
    *(P.exp, P.exp2, P.expm1, P.log, P.log1p, P.log2, P.log10, P.cbrt, P.sin, P.cos, P.tanh),
    *(P.erf, P.erfc, P.atan2, P.copysign, P.rint),
)

#: Those that keep the bits of their operands, `copy` and `where`, and `cast` need no arithmetic.
FORMS: dict[Primitive, Form] = {
    **{op: _library(op.name) for op in _IN_LIBDEVICE},
    P.add: _text("{0} + {1}"),
    P.sub: _text("{0} - {1}"),
    P.mul: _text("{0} * {1}"),
    P.div: lambda code, dtype, x, y: quotient(x, y, dtype),
    P.pow_: _power,
    # Triton 3.7 subtracts from 0, which loses the sign of a zero.
    P.neg: _text("-{0}", f="{0} * -1.0"),
    P.abs_: _text("tl.abs({0})"),
    P.sign: _text(
        "tl.where({0} > 0, 1, tl.where({0} < 0, -1, tl.where({0} == 0, 0, {0})))",
        u="tl.minimum({0}, 1)",
    ),
    P.maximum: _extreme("maximum", "|"),
    P.minimum: _extreme("minimum", "&"),
    P.floor_div: _floor_div,
    P.trunc_div: lambda code, dtype, x, y: _truncated_divmod(code, dtype, x, y)[0],
    P.remainder: _remainder,
    P.fmod: _fmod,
    P.sqrt: lambda code, dtype, x: square_root(x, dtype),
    P.floor: _text("tl.floor({0})"),
    P.ceil: _text("tl.ceil({0})"),
    P.relu: _text("tl.where({0} <= 0, 0, {0})"),
    P.sigmoid: _sigmoid,
    P.gelu: lambda code, dtype, x: f"{x} * {_normal_share(x)}",
    P.gelu_tanh: lambda code, dtype, x: f"{x} * {_tanh_share(x)}",
    P.gelu_slope: _slope(_gelu_tail),
    P.gelu_tanh_slope: _slope(_gelu_tanh_tail),
    P.equal: _text("{0} == {1}"),
    P.not_equal: _text("{0} != {1}"),
    P.less: _text("{0} < {1}", b="~{0} & {1}"),
    P.less_equal: _text("{0} <= {1}", b="~{0} | {1}"),
    P.and_: _text("{0} & {1}"),
    P.or_: _text("{0} | {1}"),
    P.xor: _text("{0} ^ {1}"),
    P.not_: _text("~{0}", u="0 - {0} - 1"),
    P.shift_left: _shift("<<"),
    P.shift_right: _shift(">>"),
    P.quantize: _quantize,
    P.threefry: draws.threefry,
    P.box_muller: draws.box_muller,
    P.reduce_sum: _text("{0} + {1}"),
    P.reduce_prod: _text("{0} * {1}"),
    P.reduce_max: _extreme("maximum", "|"),
    P.reduce_min: _extreme("minimum", "&"),
}


def combiner(code: Code, op: Primitive, dtype: DType) -> str:
    """The name of a function of two values, for `tl.reduce` and `tl.associative_scan`."""
    name = f"{op.name}_{dtype.kind}"
    code.helper(f"def {name}(a, b):\n    return {FORMS[op](code, dtype, 'a', 'b')}")
    return name
