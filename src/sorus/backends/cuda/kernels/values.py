"""Dtypes, constants, casts, loads and stores, as Triton text.

A value has the Triton type of its dtype, and a bool is `tl.int1`. A 16-bit float may also be held
as a float32. It is widened for each operation, and the result is rounded, as in NumPy.
"""

import math

from sorus.backends.cuda.source import Code
from sorus.ir.dtypes import FLOATS, INTEGERS, DType, accumulator, boolean, f16, f32, f64


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype == boolean else f"tl.{dtype.name}"


def constant(number: float, dtype: DType, shape: str = "()") -> str:
    """A 16-bit float comes widened."""
    if dtype not in FLOATS:
        text = str(int(number))
    elif number == 0 and math.copysign(1, number) < 0:
        # Triton 3.7 takes every zero for +0.
        return f"({constant(0, dtype, shape)} * -1.0)"
    else:
        text = repr(float(number)) if math.isfinite(number) else f'float("{float(number)}")'
    return f"tl.full({shape}, {text}, {triton_type(accumulator(dtype))})"


def widened(value: str, dtype: DType) -> str:
    return value if accumulator(dtype) == dtype else f"({value}).to(tl.float32)"


def rounded(value: str, dtype: DType) -> str:
    return value if accumulator(dtype) == dtype else f"({value}).to({triton_type(dtype)})"


def quotient(x: str, y: str, dtype: DType) -> str:
    """Rounded correctly, which Triton's `/` of float32 is not."""
    return f"tl.div_rn({x}, {y})" if dtype == f32 else f"{x} / {y}"


def square_root(x: str, dtype: DType) -> str:
    return f"tl.sqrt_rn({x})" if dtype == f32 else f"libdevice.sqrt({x})"


def load(address: str, mask: str | None, dtype: DType, filler: str | None = None) -> str:
    """Without a filler, elements outside the mask are undefined."""
    value = f"tl.load({', '.join(filter(None, [address, mask, mask and filler]))})"
    return f"({value} != 0)" if dtype == boolean else value


def store(code: Code, address: str, value: str, mask: str | None) -> None:
    """The value is broadcast to the addresses, and converted to their dtype."""
    code.line(f"tl.store({address}, {value}, {mask})" if mask else f"tl.store({address}, {value})")


def cast(code: Code, x: str, source: DType, dtype: DType) -> str:
    """`astype`, of a variable."""
    if accumulator(source) != source:
        x, source = code.let("wide", widened(x, source)), f32
    if dtype == boolean:
        return f"({x} != 0)"
    if source in FLOATS and dtype in INTEGERS:
        x = _truncated(x, dtype)
    elif accumulator(dtype) != dtype and source != f32:
        is_rounded_twice = source == f64 or (source.itemsize > 2 and dtype != f16)
        x = _rounded_to_odd(code, x, source) if is_rounded_twice else f"{x}.to(tl.float32)"
    return f"{x}.to({triton_type(dtype)})"


def _truncated(x: str, dtype: DType) -> str:
    """A float out of range gives what NumPy gives on x86. To LLVM it would be poison, which lets
    it remove a later check of bounds."""
    bits = 64 if dtype.itemsize == 8 or dtype.name == "uint32" else 32
    limit = 2.0 ** (bits - 1)
    signed = f"tl.where(tl.abs({x}) < {limit}, {x}, {-limit}).to(tl.int{bits})"
    if dtype.name != "uint64":
        return signed
    unsigned = f"tl.where(({x} >= 0) & ({x} < {2 * limit}), {x}, 0).to(tl.uint64)"
    return f"tl.where({x} >= 0, {unsigned}, {signed}.to(tl.uint64))"


def _rounded_to_odd(code: Code, x: str, source: DType) -> str:
    """A float32 that rounds to 16 bits just as `x` would."""
    if source in INTEGERS and source.itemsize == 8:
        # Bits that float64 would round away are folded into the lowest one that it keeps.
        folded = f"({x} | (({x} & 2047) + 2047)) >> 11 << 11"
        x = f"tl.where(tl.abs({x}.to(tl.float64)) < {2.0**53}, {x}, {folded})"
    exact = code.let("exact", f"{x}.to(tl.float64)")
    near = code.let("near", f"{exact}.to(tl.float32)")
    is_beyond = f"(tl.abs({near}) > tl.abs({exact})).to(tl.int32)"
    toward_zero = f"{near}.to(tl.int32, bitcast=True) - {is_beyond}"
    return f"(({toward_zero}) | ({near} != {exact}).to(tl.int32)).to(tl.float32, bitcast=True)"
