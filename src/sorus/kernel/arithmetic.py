"""Arithmetic that has no Python operator, each about one instruction long."""

from typing import overload as typed_overload

from sorus.kernel.emitter import body, target
from sorus.kernel.values import (
    Index,
    Number,
    Val,
    boolean,
    by_kind,
    overload,
    select,
    unify,
)


def _intrinsic(name: str, *numbers: Number) -> Val:
    values = unify(*numbers)
    first = values[0]
    full_name = f"llvm.{name}.{overload(first.dtype, first.lanes)}"
    ref = body().call(full_name, first.type, *(v.operand for v in values))
    return Val(ref, first.dtype, first.lanes)


def fma(a: Number, b: Number, c: Number) -> Val:
    """a * b + c, rounded once where the target has FMA and twice elsewhere."""
    x, y, z = unify(a, b, c)
    if x.dtype == boolean:
        return (x & y) | z
    return _intrinsic("fmuladd", x, y, z) if x.is_float else x * y + z


def sqrt(x: Val) -> Val:
    return _intrinsic("sqrt", x)


def absolute(x: Val) -> Val:
    if x.is_float:
        return _intrinsic("fabs", x)
    return select(x < 0, -x, x) if x.dtype.kind == "i" else x


def copysign(magnitude: Number, sign: Number) -> Val:
    return _intrinsic("copysign", magnitude, sign)


def rint(x: Val) -> Val:
    """The nearest whole number; ties go to the even one."""
    if target().rounds_floats:
        return _intrinsic("roundeven", x)
    no_fraction = 2.0 ** (23 if x.dtype.itemsize == 4 else 52)
    size = absolute(x)
    return copysign(select(size < no_fraction, (size + no_fraction) - no_fraction, size), x)


def floor(x: Val) -> Val:
    if target().rounds_floats:
        return _intrinsic("floor", x)
    nearest = rint(x)
    return select(nearest > x, nearest - 1.0, nearest)


def ceil(x: Val) -> Val:
    return _intrinsic("ceil", x) if target().rounds_floats else -floor(-x)


def trunc(x: Val) -> Val:
    return _intrinsic("trunc", x) if target().rounds_floats else copysign(floor(absolute(x)), x)


@typed_overload
def lesser(a: Val, b: Number) -> Val: ...
@typed_overload
def lesser(a: Number, b: Val) -> Val: ...
@typed_overload
def lesser(a: Index, b: Index) -> Index: ...
def lesser(a: Number, b: Number) -> Number:
    """`a if a < b else b`: one instruction, which gives `b` when either side is NaN."""
    smaller = a < b
    return select(smaller, a, b) if isinstance(smaller, Val) else min(a, b)


@typed_overload
def greater(a: Val, b: Number) -> Val: ...
@typed_overload
def greater(a: Number, b: Val) -> Val: ...
@typed_overload
def greater(a: Index, b: Index) -> Index: ...
def greater(a: Number, b: Number) -> Number:
    """`a if a > b else b`: one instruction, which gives `b` when either side is NaN."""
    larger = a > b
    return select(larger, a, b) if isinstance(larger, Val) else max(a, b)


def minimum(a: Val, b: Val) -> Val:
    """NumPy's minimum, which passes NaN on from either side."""
    return select(a != a, a, lesser(a, b)) if a.is_float else lesser(a, b)


def maximum(a: Val, b: Val) -> Val:
    """NumPy's maximum, which passes NaN on from either side."""
    return select(a != a, a, greater(a, b)) if a.is_float else greater(a, b)


def ceil_div(size: Index, step: Index) -> Index:
    return (size + (step - 1)) // step


def truncated_divmod(a: Val, b: Val) -> tuple[Val, Val]:
    """C's quotient and remainder, made total: x / 0 is (0, 0), and MIN / -1 wraps."""
    a, b = unify(a, b)
    by_zero = b == 0
    by_minus_one = b == -1 if a.dtype.kind == "i" else by_zero
    divisor = select(by_zero | by_minus_one, 1, b)
    quotient = a._like(f"{by_kind(a, '', 'sdiv', 'udiv')} {a}, {divisor.ref}")
    remainder = a - quotient * divisor
    return select(by_zero, 0, select(by_minus_one, -a, quotient)), remainder


def floored_divmod(a: Val, b: Val) -> tuple[Val, Val]:
    """NumPy's integer quotient and remainder, for every pair of operands."""
    if b.ref.isdecimal() and int(b.ref).bit_count() == 1:
        return a >> (int(b.ref).bit_length() - 1), a & (int(b.ref) - 1)
    quotient, remainder = truncated_divmod(a, b)
    if a.dtype.kind != "i":
        return quotient, remainder
    overshot = (remainder != 0) & ((remainder ^ b) < 0)
    return select(overshot, quotient - 1, quotient), select(overshot, remainder + b, remainder)


def _with_overflow(name: str, left: Index, right: Index) -> tuple[Val, Val]:
    a, b = unify(left, right)
    pair_type = f"{{{a.type}, i1}}"
    intrinsic = f"llvm.{name}.with.overflow.{overload(a.dtype, 1)}"
    pair = body().call(intrinsic, pair_type, a.operand, b.operand)
    overflowed = Val(body().assign(f"extractvalue {pair_type} {pair}, 1"), boolean)
    return a._like(f"extractvalue {pair_type} {pair}, 0"), overflowed


def checked_add(a: Index, b: Index) -> tuple[Val, Val]:
    """The signed sum, and whether it overflowed."""
    return _with_overflow("sadd", a, b)


def checked_multiply(a: Index, b: Index) -> tuple[Val, Val]:
    """The signed product, and whether it overflowed."""
    return _with_overflow("smul", a, b)
