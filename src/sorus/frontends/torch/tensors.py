"""PyTorch's dtypes, and the memory of its tensors as NumPy arrays."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from sorus.errors import InputError, UnsupportedError
from sorus.ir.dtypes import BY_SHORT_NAME, Array, DType, boolean, f64, i64
from sorus.ir.literal import Literal

_SHORT_NAMES = {
    torch.bool: "bool",
    torch.bfloat16: "bf16",
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
}
#: All addresses from 1 on. `Tensor.numpy()` would be slower, refuse bfloat16, and forbid resizing
#: the user's tensor ever after.
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(1))


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _SHORT_NAMES:
        raise UnsupportedError(f"the dtype {dtype} is not supported")
    return BY_SHORT_NAME[_SHORT_NAMES[dtype]]


@functools.cache
def torch_dtype_of(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.name)
    return found


def checked_dtype(example: Any) -> DType:
    """The dtype that holds a tensor or a number, which must be of a kind that Sorus takes."""
    if isinstance(example, bool | torch.SymBool):
        return boolean
    if isinstance(example, int | torch.SymInt):
        return i64
    if isinstance(example, float | torch.SymFloat):
        return f64
    if not isinstance(example, torch.Tensor):
        raise UnsupportedError(f"a value of type {type(example).__name__} is not supported")
    if not (example.is_cpu or example.is_cuda):
        raise UnsupportedError(
            f"a tensor is on the device {example.device}: move it to the CPU or to a CUDA device"
        )
    if example.layout is not torch.strided or example.is_nested:
        raise UnsupportedError("sparse and nested tensors are not supported: use dense ones")
    if example.is_neg():
        raise UnsupportedError("a tensor is a negated view: call resolve_neg() on it")
    return dtype_of(example.dtype)


def memory_of(
    tensor: torch.Tensor, shape: Sequence[int], dtype: DType, strides: Sequence[int] | None = None
) -> Array:
    """An array that starts at the tensor's first element, and doesn't keep the tensor alive."""
    address = tensor.data_ptr()
    if address:
        return np.ndarray(shape, dtype, _MEMORY, address - 1, strides)
    if tensor.numel():
        raise InputError(f"a tensor of shape {list(tensor.shape)} has no memory")
    return np.empty(shape, dtype)


def array_of(tensor: torch.Tensor) -> Array:
    """A copy, in row-major order."""
    dtype, tensor = checked_dtype(tensor), tensor.cpu()
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return memory_of(tensor, tensor.shape, dtype, strides).copy()


def literal_of(tensor: torch.Tensor) -> Literal:
    return Literal(checked_dtype(tensor), tensor.shape, lambda: array_of(tensor))
