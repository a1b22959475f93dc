"""An array in a GPU's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from sorus.errors import InputError
from sorus.executable.arguments import Array
from sorus.executable.cuda import dlpack
from sorus.executable.cuda.device import Device
from sorus.executable.cuda.memory import Memory
from sorus.executable.resident import Resident


def bytes_of(array: Array) -> Array:
    """The memory of a row-major array."""
    return array.reshape(-1).view(np.uint8)


def downloaded(device: Device, address: int, shape: Sequence[int], dtype: DTypeLike) -> Array:
    array = np.empty(shape, dtype)
    device.download(bytes_of(array), address)
    return array


class DeviceArray(Resident):
    """A row-major array on a GPU. Compute with it in a function that is compiled for that GPU."""

    _advice = 'needs `device="cuda"`. Or bring it back with `sorus.cuda.to_host`'

    def __init__(
        self, device: Device, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._device, self._memory = device, memory
        self.shape, self.dtype = shape, dtype

    @classmethod
    def _empty(cls, device: Device, shape: Sequence[int], dtype: np.dtype[Any], what: str) -> Self:
        memory = device.pool.take(math.prod(shape) * dtype.itemsize, what)
        return cls(device, memory, tuple(shape), dtype)

    @classmethod
    def _of(cls, device: Device, array: Array, what: str = "an array") -> Self:
        """`array` is row-major."""
        result = cls._empty(device, array.shape, array.dtype, what)
        device.upload(result._memory.address, bytes_of(array))
        return result

    @property
    def device(self) -> str:
        return self._device.name

    def numpy(self) -> Array:
        with self._device as device:
            return downloaded(device, self._memory.address, self.shape, self.dtype)

    def copy(self) -> Self:
        with self._device as device:
            result = self._empty(device, self.shape, self.dtype, "a copy")
            result[...] = self
            return result

    def __getitem__(self, index: Any) -> Any:
        if self.shape or not isinstance(index, tuple) or index:
            raise InputError("outside a compiled function, index a DeviceArray's .numpy()")
        return self.numpy()[()]

    def __setitem__(self, index: Any, values: Any) -> None:
        if index is not Ellipsis:
            raise InputError(
                "outside a compiled function, a DeviceArray is only written whole: x[...] = values"
            )
        with self._device as device:
            if self._is_like(values):
                device.copy(self._memory.address, values._memory.address, self.nbytes)
                is_shared = values._memory.is_shared
            else:
                device.upload(self._memory.address, bytes_of(self._filled_with(values)))
                is_shared = False
            if is_shared or self._memory.is_shared:
                device.wait()

    def _is_like(self, x: Any) -> bool:
        """Whether its bytes can be copied here as they are."""
        if not isinstance(x, DeviceArray) or x._device is not self._device:
            return False
        is_apart = abs(x._memory.address - self._memory.address) >= self.nbytes
        return is_apart and (x.shape, x.dtype) == (self.shape, self.dtype)

    def _filled_with(self, values: Any) -> Array:
        array = np.empty(self.shape, self.dtype)
        try:
            array[...] = values
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"can't write that to {self!r}: {error}") from None
        return array

    def _zeros(self, dtype: DTypeLike) -> Self:
        with self._device as device:
            result = self._empty(device, self.shape, np.dtype(dtype), "an array")
            device.clear(result._memory.address, result.nbytes)
            return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray can't be seen by NumPy without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The consumer's `stream` waits for what is queued. -1 asks for no such wait."""
        if dl_device is not None and tuple(dl_device) != self._device.dlpack_device:
            if dl_device[0] != dlpack.HOST or copy is False:
                raise BufferError(f"{self!r} can't be shared with the device {tuple(dl_device)}")
            x = (elements := self.numpy()).ctypes.data, self.shape, self.dtype, elements
            return dlpack.capsule_of(dlpack.Described(*x), (dlpack.HOST, 0), max_version)
        memory = (self.copy() if copy else self)._memory
        memory.is_shared = True
        with self._device as device:
            if stream != -1:
                device.order(device.stream, stream)
        described = dlpack.Described(memory.address, self.shape, self.dtype, memory)
        return dlpack.capsule_of(described, device.dlpack_device, max_version)

    #: Otherwise `numpy_array + device_array` would quietly compute on the CPU.
    __array_ufunc__ = None

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    __copy__ = copy

    def __reduce__(self) -> Any:
        raise InputError("a DeviceArray can't be pickled: bring it back with sorus.cuda.to_host")

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)} on {self.device})"


def sharing(x: Any, device: Device) -> DeviceArray:
    """Another library's tensor. One that it won't have written is copied."""
    if isinstance(x, DeviceArray):
        return x
    if tuple(x.__dlpack_device__()) != device.dlpack_device:
        raise InputError(f"this {type(x).__name__} is not in the memory of {device.name}")
    tensor = dlpack.borrowed(x, device.stream)
    memory = Memory(tensor.address, tensor.owner, is_shared=True)
    array = DeviceArray(device, memory, tensor.shape, tensor.dtype)
    return array.copy() if tensor.is_read_only else array
