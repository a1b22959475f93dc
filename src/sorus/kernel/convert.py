"""Conversions between dtypes, with NumPy's results.

float16 and bfloat16 exist only in memory. In a register they are float32 values that the narrow
type can hold exactly.
"""

import numpy as np
from numpy.typing import DTypeLike

from sorus.kernel.arithmetic import absolute
from sorus.kernel.emitter import body, target
from sorus.kernel.values import (
    DType,
    Val,
    boolean,
    f32,
    f64,
    i32,
    i64,
    llvm_type,
    select,
    u16,
    u32,
    u64,
)


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def register_dtype(dtype: DTypeLike) -> DType:
    """The dtype in which values of `dtype` are computed."""
    dtype = np.dtype(dtype)
    return f32 if is_half(dtype) else dtype


def _convert(instruction: str, value: Val, dtype: DType) -> Val:
    ref = body().assign(f"{instruction} {value} to {llvm_type(dtype, value.lanes)}")
    return Val(ref, dtype, value.lanes)


def bitcast(value: Val, dtype: DTypeLike) -> Val:
    """The same bits, read as another dtype of the same width."""
    dtype = np.dtype(dtype)
    if llvm_type(dtype) == llvm_type(value.dtype):
        return Val(value.ref, dtype, value.lanes)
    return _convert("bitcast", value, dtype)


def cast(value: Val, dtype: DTypeLike) -> Val:
    """`astype`. A float outside an integer's range gives some integer, as it does in NumPy."""
    dtype = np.dtype(dtype)
    source = value.dtype
    if is_half(dtype):
        return from_half_bits(to_half_bits(_to_float32_for_half(value), dtype), dtype)
    if source == dtype:
        return value
    if dtype == boolean:
        return value != 0
    if value.is_float:
        if dtype.kind == "f":
            return _convert("fpext" if dtype == f64 else "fptrunc", value, dtype)
        return _float_to_integer(value, dtype)
    if dtype.kind == "f":
        return _convert("sitofp" if source.kind == "i" else "uitofp", value, dtype)
    if source == boolean or source.itemsize < dtype.itemsize:
        return _convert("sext" if source.kind == "i" else "zext", value, dtype)
    narrower = source.itemsize > dtype.itemsize
    return _convert("trunc", value, dtype) if narrower else bitcast(value, dtype)


def _float_to_integer(value: Val, dtype: DType) -> Val:
    def frozen(instruction: str, wide: DType) -> Val:
        # Out of range is poison in LLVM, which would let it remove a later bounds check.
        raw = _convert(instruction, value, wide)
        return cast(raw._like(f"freeze {raw}"), dtype)

    if dtype == u64:
        return select(value < 0, frozen("fptosi", i64), frozen("fptoui", u64))
    return frozen("fptosi", i64 if dtype in (i64, u32) else i32)


def _to_float32_for_half(value: Val) -> Val:
    if value.dtype in (i64, u64):
        # Bits that float64 would round away are folded into the lowest one that it keeps.
        folded = (value | ((value & 0x7FF) + 0x7FF)) & ~0x7FF
        value = cast(select(absolute(value) < 1 << 53, value, folded), f64)
    elif value.dtype in (i32, u32):
        value = cast(value, f64)
    narrow = cast(value, f32)
    if value.dtype != f64:
        return narrow
    # NumPy rounds once. Rounding to odd on the way keeps the second rounding from erring.
    back = cast(narrow, f64)
    toward_zero = bitcast(narrow, u32) - cast(absolute(back) > absolute(value), u32)
    return bitcast(toward_zero | cast(back != value, u32), f32)


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def from_half_bits(bits: Val, dtype: DType) -> Val:
    if dtype != np.float16:
        return bitcast(cast(bits, u32) << 16, f32)
    if target().converts_float16:
        half_type = _half_type(bits.lanes)
        half = body().assign(f"bitcast {bits} to {half_type}")
        ref = body().assign(f"fpext {half_type} {half} to {llvm_type(f32, bits.lanes)}")
        return Val(ref, f32, bits.lanes)
    wide = cast(bits, u32)
    magnitude = (wide & 0x7FFF) << 13
    finite = bitcast(bitcast(magnitude, f32) * 2.0**112, u32)
    unsigned = select(magnitude >= 0x7C00 << 13, magnitude | 0x7F800000, finite)
    return bitcast(unsigned | ((wide & 0x8000) << 16), f32)


def to_half_bits(value: Val, dtype: DType) -> Val:
    """Round a float32 to the nearest float16 or bfloat16, ties to even."""
    bits = bitcast(value, u32)
    if dtype != np.float16:
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return cast(select(value != value, (bits >> 16) | 0x40, rounded), u16)
    if target().converts_float16:
        half_type = _half_type(value.lanes)
        half = body().assign(f"fptrunc {value} to {half_type}")
        ref = body().assign(f"bitcast {half_type} {half} to {llvm_type(u16, value.lanes)}")
        return Val(ref, u16, value.lanes)
    magnitude = bits & 0x7FFFFFFF
    # Adding 0.5 leaves the subnormal's digits, rounded, at the low end of the significand.
    subnormal = bitcast(absolute(value) + 0.5, u32) - 0x3F000000
    normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    finite = select(magnitude < 113 << 23, subnormal, normal)
    unsigned = select(value != value, 0x7E00, select(magnitude >= 143 << 23, 0x7C00, finite))
    return cast(unsigned | ((bits >> 16) & 0x8000), u16)
