"""Typed scalars and vectors, with Python's operators.

Operands share a dtype. A Python number takes the dtype of the other operand, and a scalar is
spread over the lanes of a vector. Integers wrap; floats follow IEEE 754 with no fast-math flags.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sorus.kernel.emitter import body

DType: TypeAlias = np.dtype[Any]

boolean: DType = np.dtype(np.bool_)
u8: DType = np.dtype(np.uint8)
u16: DType = np.dtype(np.uint16)
i32: DType = np.dtype(np.int32)
u32: DType = np.dtype(np.uint32)
i64: DType = np.dtype(np.int64)
u64: DType = np.dtype(np.uint64)
f32: DType = np.dtype(np.float32)
f64: DType = np.dtype(np.float64)

_ELEMENT_TYPES: dict[DType, str] = {boolean: "i1", f32: "float", f64: "double"} | {
    np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)
}


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    element = _ELEMENT_TYPES[dtype]
    return element if lanes == 1 else f"<{lanes} x {element}>"


def overload(dtype: DType, lanes: int) -> str:
    """The suffix that names a type in an intrinsic, such as v8f32."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else _ELEMENT_TYPES[dtype]
    return element if lanes == 1 else f"v{lanes}{element}"


class Val:
    """A number, or a vector of `lanes` numbers, that exists when the kernel runs."""

    __slots__ = ("dtype", "lanes", "ref")

    def __init__(self, ref: str, dtype: DType, lanes: int = 1) -> None:
        self.ref = ref
        self.dtype = dtype
        self.lanes = lanes

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def operand(self) -> tuple[str, str]:
        return self.type, self.ref

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("this value is only known when the kernel runs: use `when` or `select`")

    def __add__(self, other: Number) -> Val:
        return self if self._is_identity(other, 0) else _binary("fadd", "add", "add", self, other)

    __radd__ = __add__

    def __sub__(self, other: Number) -> Val:
        return self if self._is_identity(other, 0) else _binary("fsub", "sub", "sub", self, other)

    def __rsub__(self, other: Number) -> Val:
        return _binary("fsub", "sub", "sub", other, self)

    def __mul__(self, other: Number) -> Val:
        return self if self._is_identity(other, 1) else _binary("fmul", "mul", "mul", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Number) -> Val:
        return _quotient(self, other)

    def __rtruediv__(self, other: Number) -> Val:
        return _quotient(other, self)

    def __floordiv__(self, other: Number) -> Val:
        """Division of indices: neither side is negative, and the divisor is not zero."""
        return self if self._is_identity(other, 1) else _binary("", "udiv", "udiv", self, other)

    def __rfloordiv__(self, other: Number) -> Val:
        return _binary("", "udiv", "udiv", other, self)

    def __mod__(self, other: Number) -> Val:
        """The remainder of `//`, under the same conditions."""
        return _binary("", "urem", "urem", self, other)

    def __rmod__(self, other: Number) -> Val:
        return _binary("", "urem", "urem", other, self)

    def __neg__(self) -> Val:
        return self._like(f"fneg {self}") if self.is_float else 0 - self

    def __and__(self, other: Number) -> Val:
        return _binary("", "and", "and", self, other)

    def __or__(self, other: Number) -> Val:
        return _binary("", "or", "or", self, other)

    def __xor__(self, other: Number) -> Val:
        return _binary("", "xor", "xor", self, other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, other: Number) -> Val:
        """The count must be less than the width of the type, here and in `>>`."""
        return _binary("", "shl", "shl", self, other)

    def __rshift__(self, other: Number) -> Val:
        return _binary("", "ashr", "lshr", self, other)

    def __lt__(self, other: Number) -> Val:
        return _compare("olt", "slt", "ult", self, other)

    def __le__(self, other: Number) -> Val:
        return _compare("ole", "sle", "ule", self, other)

    def __gt__(self, other: Number) -> Val:
        return _compare("ogt", "sgt", "ugt", self, other)

    def __ge__(self, other: Number) -> Val:
        return _compare("oge", "sge", "uge", self, other)

    def __eq__(self, other: Number) -> Val:  # type: ignore[override]
        return _compare("oeq", "eq", "eq", self, other)

    def __ne__(self, other: Number) -> Val:  # type: ignore[override]
        return _compare("une", "ne", "ne", self, other)

    def _is_identity(self, other: Number, identity: int) -> bool:
        return isinstance(other, int) and other == identity and not self.is_float

    def _like(self, instruction: str) -> Val:
        return Val(body().assign(instruction), self.dtype, self.lanes)


Number: TypeAlias = Val | int | float
Index: TypeAlias = Val | int


def _literal(number: int | float, dtype: DType) -> str:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = float(dtype.type(number))
        return "0x" + struct.pack(">d", rounded).hex()
    if dtype == boolean:
        return "true" if number else "false"
    if number != int(number):
        raise TypeError(f"{number} is not a value of {dtype}")
    half_range = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half_range) % (2 * half_range) - half_range)


def const(number: int | float, dtype: DTypeLike = i64, lanes: int = 1) -> Val:
    dtype = np.dtype(dtype)
    text = _literal(number, dtype)
    return Val(text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})", dtype, lanes)


def const_vector(numbers: Sequence[int | float], dtype: DTypeLike) -> Val:
    dtype = np.dtype(dtype)
    if len(numbers) == 1:
        return const(numbers[0], dtype)
    items = ", ".join(f"{llvm_type(dtype)} {_literal(n, dtype)}" for n in numbers)
    return Val(f"<{items}>", dtype, len(numbers))


def as_value(number: Number, dtype: DType = i64, lanes: int = 1) -> Val:
    """`number` as a value of exactly this dtype and width."""
    if not isinstance(number, Val):
        return const(number, dtype, lanes)
    if number.dtype != dtype:
        raise TypeError(f"expected {dtype}, got {number.dtype}: convert it with `cast`")
    return splat(number, lanes)


def splat(value: Val, lanes: int) -> Val:
    """A scalar repeated in every lane."""
    if value.lanes == lanes:
        return value
    if value.lanes != 1:
        raise TypeError(f"vectors of {value.lanes} and {lanes} lanes don't mix")
    vector = llvm_type(value.dtype, lanes)
    first = body().assign(f"insertelement {vector} poison, {value}, i32 0")
    spread = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
    return Val(body().assign(spread), value.dtype, lanes)


def unify(*numbers: Number) -> list[Val]:
    """Bring operands to one dtype and width. With no `Val` among them, they are indices."""
    values = [n for n in numbers if isinstance(n, Val)]
    dtype = values[0].dtype if values else i64
    lanes = max((v.lanes for v in values), default=1)
    return [as_value(n, dtype, lanes) for n in numbers]


def by_kind(value: Val, floating: str, signed: str, unsigned: str) -> str:
    choice = {"f": floating, "i": signed}.get(value.dtype.kind, unsigned)
    if not choice:
        raise TypeError(f"{floating or signed} is not defined for {value.dtype}")
    return choice


def _binary(floating: str, signed: str, unsigned: str, left: Number, right: Number) -> Val:
    a, b = unify(left, right)
    return a._like(f"{by_kind(a, floating, signed, unsigned)} {a}, {b.ref}")


def _quotient(left: Number, right: Number) -> Val:
    result = _binary("fdiv", "", "", left, right)
    if result.lanes == 1:
        return result
    # To zero some lanes of a quotient, LLVM's x86 backend zeroes those of the operands, which
    # gives NaN. The fence stops that, and makes no instruction.
    fence = f"llvm.arithmetic.fence.{overload(result.dtype, result.lanes)}"
    return Val(body().call(fence, result.type, result.operand), result.dtype, result.lanes)


def _compare(floating: str, signed: str, unsigned: str, left: Number, right: Number) -> Val:
    a, b = unify(left, right)
    test = by_kind(a, f"fcmp {floating}", f"icmp {signed}", f"icmp {unsigned}")
    return Val(body().assign(f"{test} {a}, {b.ref}"), boolean, a.lanes)


def select(condition: Val, if_true: Number, if_false: Number) -> Val:
    a, b = unify(if_true, if_false)
    lanes = max(a.lanes, condition.lanes)
    a, b = splat(a, lanes), splat(b, lanes)
    return a._like(f"select {as_value(condition, boolean, condition.lanes)}, {a}, {b}")
