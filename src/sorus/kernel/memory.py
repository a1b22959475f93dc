"""Pointers, variables and atomics."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from sorus.kernel.arithmetic import lesser
from sorus.kernel.convert import cast, from_half_bits, is_half, register_dtype, to_half_bits
from sorus.kernel.emitter import body
from sorus.kernel.values import (
    DType,
    Index,
    Number,
    Val,
    as_value,
    boolean,
    const,
    i64,
    llvm_type,
    overload,
    select,
    splat,
    u8,
    u16,
)
from sorus.kernel.vectors import first_lanes, from_lanes, lane, shuffle

CACHE_LINE = 64


class Ptr:
    """The address of elements of one dtype. Offsets and strides count elements."""

    __slots__ = ("dtype", "ref")

    def __init__(self, ref: str, dtype: DTypeLike) -> None:
        self.ref = ref
        self.dtype: DType = np.dtype(dtype)

    @property
    def operand(self) -> tuple[str, str]:
        return "ptr", self.ref

    @property
    def _stored(self) -> DType:
        return u8 if self.dtype == boolean else u16 if is_half(self.dtype) else self.dtype

    def __add__(self, offset: Index) -> Ptr:
        if isinstance(offset, int) and offset == 0:
            return self
        step = f"getelementptr {llvm_type(self._stored)}, ptr {self.ref}, {as_value(offset)}"
        return Ptr(body().assign(step), self.dtype)

    def __getitem__(self, offset: Index) -> Val:
        return (self + offset).load()

    def __setitem__(self, offset: Index, number: Number) -> None:
        lanes = number.lanes if isinstance(number, Val) else 1
        (self + offset).store(as_value(number, register_dtype(self.dtype), lanes))

    def of(self, dtype: DTypeLike) -> Ptr:
        """The same address, holding another dtype."""
        return Ptr(self.ref, dtype)

    def address(self) -> Val:
        return Val(body().assign(f"ptrtoint ptr {self.ref} to i64"), i64)

    def load(self, lanes: int = 1, count: Index | None = None, stride: Index = 1) -> Val:
        """Read a vector. With `count` (1 to `lanes`), only that many elements are touched and
        the other lanes hold no particular value."""
        bits = self._load_bits(lanes, lanes if count is None else count, stride)
        if self.dtype == boolean:
            return bits != 0
        return from_half_bits(bits, self.dtype) if is_half(self.dtype) else bits

    def store(self, value: Val, count: Index | None = None, stride: Index = 1) -> None:
        """Write a vector, or its first `count` lanes (at least one)."""
        bits = as_value(value, register_dtype(self.dtype), value.lanes)
        if self.dtype == boolean:
            bits = cast(bits, u8)
        elif is_half(self.dtype):
            bits = to_half_bits(bits, self.dtype)
        self._store_bits(bits, value.lanes if count is None else count, stride)

    def _load_bits(self, lanes: int, count: Index, stride: Index) -> Val:
        dtype = self._stored
        if lanes == 1:
            text = f"load {llvm_type(dtype)}, ptr {self.ref}, align {dtype.itemsize}"
            return Val(body().assign(text), dtype)
        if isinstance(stride, int) and stride == 0:
            return splat(self._load_bits(1, 1, 1), lanes)
        if isinstance(stride, int) and stride == 2 and isinstance(count, int) and 2 * count > lanes:
            # The two vectors overlap, so that nothing past the last element is touched.
            second = 2 * count - 1 - lanes
            low, high = ((self + start)._load_bits(lanes, lanes, 1) for start in (0, second))
            evens = (2 * min(i, count - 1) for i in range(lanes))
            return shuffle(low, high, [i if i < lanes else i - second + lanes for i in evens])
        if not (isinstance(stride, int) and stride == 1):
            last = count - 1
            places = [self + lesser(i, last) * stride for i in range(lanes)]
            return from_lanes([place._load_bits(1, 1, 1) for place in places])
        if isinstance(count, int):
            text = f"load {llvm_type(dtype, count)}, ptr {self.ref}, align {dtype.itemsize}"
            part = Val(body().assign(text), dtype, count)
            picks = [min(i, count) for i in range(lanes)]
            return part if count == lanes else shuffle(part, const(0, dtype, count), picks)
        zero = const(0, dtype, lanes)
        arguments = self.operand, first_lanes(count, lanes).operand, zero.operand
        name = f"llvm.masked.load.{overload(dtype, lanes)}.p0"
        return Val(body().call(name, zero.type, *arguments), dtype, lanes)

    def _store_bits(self, bits: Val, count: Index, stride: Index) -> None:
        if bits.lanes > 1 and not (isinstance(stride, int) and stride == 1):
            # Last lane first: surplus lanes land on the last element, which is then put right.
            last = count - 1
            for i in reversed(range(count if isinstance(count, int) else bits.lanes)):
                (self + lesser(i, last) * stride)._store_bits(lane(bits, i), 1, 1)
        elif isinstance(count, int) or bits.lanes == 1:
            if isinstance(count, int) and count < bits.lanes:
                bits = shuffle(bits, bits, range(count))
            body().do(f"store {bits}, ptr {self.ref}, align {bits.dtype.itemsize}")
        else:
            name = f"llvm.masked.store.{overload(bits.dtype, bits.lanes)}.p0"
            mask = first_lanes(count, bits.lanes)
            body().call(name, "void", bits.operand, self.operand, mask.operand)

    def prefetch(self) -> None:
        """Ask for this line in the second-level cache. Any address is harmless."""
        read, second_level, data = ("i32", "0"), ("i32", "2"), ("i32", "1")
        body().call("llvm.prefetch.p0", "void", self.operand, read, second_level, data)

    def atomic_load(self) -> Val:
        """Like every atomic here: on a 64-bit word, and sequentially consistent."""
        return Val(body().assign(f"load atomic i64, ptr {self.ref} seq_cst, align 8"), i64)

    def atomic_store(self, value: Index) -> None:
        body().do(f"store atomic {as_value(value)}, ptr {self.ref} seq_cst, align 8")

    def atomic_add(self, value: Index) -> Val:
        """Add, and return the value from before."""
        return Val(body().assign(f"atomicrmw add ptr {self.ref}, {as_value(value)} seq_cst"), i64)

    def compare_and_swap(self, expected: Index, value: Index) -> Val:
        """Store `value` if the word holds `expected`, and return whether it did."""
        swap = f"cmpxchg ptr {self.ref}, {as_value(expected)}, {as_value(value)} seq_cst seq_cst"
        return Val(body().assign(f"extractvalue {{i64, i1}} {body().assign(swap)}, 1"), boolean)


def pointer_at(address: Index, dtype: DTypeLike = u8) -> Ptr:
    return Ptr(body().assign(f"inttoptr {as_value(address)} to ptr"), dtype)


def imported(name: str) -> Ptr:
    """The address of a variable that the C library or the linker defines."""
    body().module.declarations.setdefault(name, f"@{name} = external global i8")
    return Ptr(f"@{name}", u8)


def stack(dtype: DTypeLike, count: int) -> Ptr:
    """A small array that lives until the function returns, aligned to a cache line."""
    name = body().fresh("%stack")
    size = count * np.dtype(dtype).itemsize
    body().stack_slots.append(f"  {name} = alloca [{size} x i8], align {CACHE_LINE}")
    return Ptr(name, dtype)


def table(words: Sequence[int]) -> Ptr:
    """A constant array of 64-bit words."""
    module = body().module

    def define() -> Ptr:
        name = module.claim("table")
        items = ", ".join(f"i64 {word}" for word in words)
        module.definitions.append(f"@{name} = private constant [{len(words)} x i64] [{items}]")
        return Ptr(f"@{name}", i64)

    return module.once(("table", *words), define)


class Var:
    """A value that loops and branches can change. It ends up in a register."""

    __slots__ = ("_dtype", "_lanes", "_slot")

    def __init__(self, initial: Index) -> None:
        first = initial if isinstance(initial, Val) else const(initial)
        self._dtype, self._lanes = first.dtype, first.lanes
        self._slot = body().fresh("%var")
        body().stack_slots.append(f"  {self._slot} = alloca {first.type}")
        self.value = first

    @property
    def value(self) -> Val:
        text = f"load {llvm_type(self._dtype, self._lanes)}, ptr {self._slot}"
        return Val(body().assign(text), self._dtype, self._lanes)

    @value.setter
    def value(self, number: Number) -> None:
        body().do(f"store {as_value(number, self._dtype, self._lanes)}, ptr {self._slot}")


class Record:
    """A `ctypes.Structure` of 64-bit words as native code sees it, so both share one layout."""

    def __init__(self, layout: type[ctypes.Structure], base: Ptr) -> None:
        self._layout = layout
        self.base = base

    def at(self, field: str) -> Ptr:
        offset: int = getattr(self._layout, field).offset
        return (self.base.of(u8) + offset).of(i64)

    def __getitem__(self, field: str) -> Val:
        return self.at(field)[0]

    def __setitem__(self, field: str, value: Index | Ptr) -> None:
        self.at(field)[0] = value.address() if isinstance(value, Ptr) else value

    def pointer(self, field: str, dtype: DTypeLike = u8) -> Ptr:
        return pointer_at(self[field], dtype)


def keep_first(value: Val, count: Index | None, filler: Number) -> Val:
    """`value` with `filler` in the lanes past `count`."""
    return value if count is None else select(first_lanes(count, value.lanes), value, filler)
