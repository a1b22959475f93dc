"""DLPack's capsules. NumPy makes ours, so that no deleter has to be written in Python."""

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from sorus.errors import InputError
from sorus.executable.interface import TensorInfo

HOST, CUDA = 1, 2
_VERSION = 1, 0
_READ_ONLY = 1
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_DTYPE_NAMES = {
    (_CODES["bool"], 8): "bool",
    (_CODES["bfloat"], 16): "bfloat16",
    **{(_CODES["float"], bits): f"float{bits}" for bits in (16, 32, 64)},
    **{(_CODES[x], bits): f"{x}{bits}" for x in ("int", "uint") for bits in (8, 16, 32, 64)},
}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """`DLTensor`, which an unversioned capsule starts with."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Described(NamedTuple):
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: What keeps the memory alive.
    owner: object
    is_read_only: bool = False


def _opened(capsule: object) -> tuple[_Tensor, int]:
    """The tensor and its flags."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Tensor.from_address(_pointer_of(capsule, name)), 0
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_pointer_of(capsule, name))
        if managed.version[0] == _VERSION[0]:
            return managed.tensor, managed.flags
    raise ValueError("it gave no capsule of DLPack 1")


class _Holder:
    def __init__(self, x: Described) -> None:
        self.owner = x.owner
        layout = {"shape": x.shape, "typestr": f"<u{x.dtype.itemsize}"}
        self.__array_interface__ = {"version": 3, "data": (x.address, False), **layout}


def capsule_of(x: Described, device: tuple[int, int], max_version: tuple[int, int] | None) -> Any:
    """NumPy never reads the elements, so it needn't know where they are."""
    capsule = np.asarray(_Holder(x)).__dlpack__(max_version=max_version)
    tensor, _ = _opened(capsule)
    tensor.device[:], tensor.code = device, _CODES[x.dtype.name.rstrip("0123456789")]
    return capsule


def borrowed(x: Any, stream: int | None) -> Described:
    """Its library makes `stream` wait for it. The capsule stays unconsumed, so that it frees the
    tensor when it dies."""
    try:
        try:
            capsule = x.__dlpack__(stream=stream, max_version=_VERSION)
        except TypeError:
            capsule = x.__dlpack__(stream=stream)
        tensor, flags = _opened(capsule)
    except (BufferError, ValueError, RuntimeError) as error:
        raise InputError(f"this {type(x).__name__} can't be shared by DLPack: {error}") from None
    name = _DTYPE_NAMES.get((tensor.code, tensor.bits))
    if name is None or tensor.lanes != 1:
        raise InputError(f"Sorus lacks the dtype of this {type(x).__name__}: convert it")
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    for axis, size in enumerate(shape) if tensor.strides and all(shape) else ():
        if size > 1 and tensor.strides[axis] != math.prod(shape[axis + 1 :]):
            raise InputError(f"this {type(x).__name__} is not row-major: make it contiguous")
    dtype = TensorInfo("", name, []).dtype
    address = tensor.data + tensor.byte_offset
    return Described(address, shape, dtype, capsule, bool(flags & _READ_ONLY))
