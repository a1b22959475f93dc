"""Arrays on an NVIDIA GPU, for the functions and sessions that have `device="cuda"`."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from sorus import loading
from sorus.compiled import trees
from sorus.errors import InputError
from sorus.executable.cuda import arrays, dlpack
from sorus.executable.cuda.arrays import DeviceArray
from sorus.executable.cuda.device import Device
from sorus.executable.cuda.devices import device_at
from sorus.frontends.python.trace import active_trace
from sorus.frontends.python.tracer import supported_dtype

__all__ = ["DeviceArray", "from_dlpack", "release_memory", "synchronize", "to_device", "to_host"]

_T = TypeVar("_T")


def to_device(tree: _T, device: str = "cuda") -> _T:
    """Copy an array to a GPU, or replace each array of a tree with its copy there.

    Dicts, lists and objects such as models and optimizers are changed in place, and arrays that
    were one stay one. It returns the tree."""
    target = _device_named(device)
    leaves = {name: leaf.value for name, leaf in trees.named_leaves(tree).items()}
    for name, x in leaves.items():
        if hasattr(x, "__dlpack__") and not trees.is_array(x):
            raise InputError(f"{name or 'this'} is a {type(x).__name__}: use from_dlpack for it")
    if problems := trees.overlapping(leaves):
        raise InputError(f"copies on the device would come apart: {'; '.join(problems)}")

    def moved(x: Any) -> DeviceArray:
        if isinstance(x, DeviceArray) and x._device is target:
            return x
        elements = x if isinstance(x, np.ndarray) else x.numpy()
        elements = np.asarray(elements, supported_dtype(elements.dtype), order="C")
        with target:
            return DeviceArray._of(target, elements)

    return _replaced(tree, moved)


def to_host(tree: _T) -> _T:
    """The reverse of `to_device`."""
    return _replaced(tree, lambda x: x.numpy() if isinstance(x, DeviceArray) else x)


def from_dlpack(x: Any) -> DeviceArray:
    """An array that shares the memory of another library's row-major tensor on a GPU."""
    if not hasattr(x, "__dlpack_device__"):
        raise InputError(f"from_dlpack needs a tensor that has __dlpack__, not {type(x).__name__}")
    kind, ordinal = x.__dlpack_device__()
    return arrays.sharing(x, device_at(ordinal if kind == dlpack.CUDA else 0))


def synchronize(device: str = "cuda") -> None:
    """Wait until the GPU has done all that Sorus gave it. Only timing needs this."""
    with _device_named(device) as opened:
        opened.wait()


def release_memory(device: str = "cuda") -> None:
    """Give the driver back the memory that Sorus keeps for reuse."""
    with _device_named(device) as opened:
        opened.pool.release()


def _device_named(name: str) -> Device:
    gpu = loading.gpu_named(name)
    if gpu is None:
        raise InputError(f'the device must be "cuda" or such as "cuda:1", not {name!r}')
    return device_at(gpu.ordinal)


def _replaced(tree: _T, function: Callable[[Any], Any]) -> _T:
    if active_trace():
        raise InputError("arrays can't be moved between devices inside a compiled function")
    result: _T = trees.replace_arrays(tree, function)
    return result
