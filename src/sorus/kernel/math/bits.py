"""The fields of IEEE 754 floats."""

import numpy as np

from sorus.kernel.convert import bitcast
from sorus.kernel.values import DType, Val, f32, u32, u64


def fraction_bits(dtype: DType) -> int:
    return int(np.finfo(dtype).nmant)


def exponent_bias(dtype: DType) -> int:
    return int(np.finfo(dtype).maxexp) - 1


def to_bits(x: Val) -> Val:
    return bitcast(x, u32 if x.dtype == f32 else u64)


def bits_of(number: float, dtype: DType) -> int:
    return int(np.array(number, dtype).view(u32 if dtype == f32 else u64))


def rounding_offset(dtype: DType) -> float:
    """Adding this rounds a small float to a whole number, and leaves that in the low bits."""
    return 1.5 * 2.0 ** fraction_bits(dtype)


def power_of_two(biased_exponent: Val, dtype: DType) -> Val:
    """The float whose exponent field is the low bits of an unsigned integer."""
    return bitcast(biased_exponent << fraction_bits(dtype), dtype)
