"""Checking a call's arrays against a program's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sorus.errors import InputError
from sorus.executable.interface import TensorInfo
from sorus.executable.resident import Resident

Array = NDArray[Any]


def in_order(inputs: Sequence[TensorInfo], feed: Mapping[str, Any]) -> list[Any]:
    """The values of `feed`, which must have exactly the inputs' names."""
    if type(feed) is dict and len(feed) == len(inputs):
        try:
            return [feed[info.name] for info in inputs]
        except KeyError:
            pass
    if not isinstance(feed, Mapping):
        raise InputError(f"the inputs must be a dict of arrays by name, not {type(feed).__name__}")
    names = [info.name for info in inputs]
    if len(feed) == len(names) and all(name in feed for name in names):
        return [feed[name] for name in names]
    problems = [f"the model has no input {name!r}" for name in feed if name not in names]
    problems += [f"the input {name!r} is missing" for name in names if name not in feed]
    expected = ", ".join(f"{info.name!r} {info}" for info in inputs) or "none"
    raise InputError(f"{'; '.join(problems)}. The inputs are: {expected}")


def checked_inputs(
    inputs: Sequence[TensorInfo],
    arguments: Sequence[Any],
    memory_limit: int,
    residents: tuple[type[Resident], ...] = (),
) -> tuple[list[Any], dict[str, int]]:
    """The arguments as row-major arrays, and the value of each symbolic size. Those of the classes
    `residents` stay as they are."""
    arrays = []
    sizes: dict[str, int] = {}
    for info, argument in zip(inputs, arguments, strict=True):
        is_resident = isinstance(argument, residents)
        array = argument if is_resident else _as_array(info, argument)
        if is_resident and array.dtype != info.dtype:
            raise InputError(_mismatch(info, array))
        if array.ndim != len(info.shape):
            raise InputError(f"{_mismatch(info, array)}: it needs {len(info.shape)} axes")
        for axis, (dim, size) in enumerate(zip(info.shape, array.shape, strict=True)):
            if isinstance(dim, int):
                if dim != size:
                    raise InputError(f"{_mismatch(info, array)}: axis {axis} must have size {dim}")
            elif sizes.setdefault(dim, size) != size:
                first = next(other.name for other in inputs if dim in other.shape)
                raise InputError(
                    f"the sizes of the inputs disagree: {dim!r} is {sizes[dim]} in {first!r}, "
                    f"but {size} on axis {axis} of {info.name!r}"
                )
        if not is_resident and not (
            array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        ):
            array = _copied(info, array, memory_limit)
        arrays.append(array)
    return arrays, sizes


def _mismatch(info: TensorInfo, array: Array) -> str:
    return f"the input {info.name!r} must be {info}, but is {array.dtype}{list(array.shape)}"


def _as_array(info: TensorInfo, argument: Any) -> Array:
    dtype = info.dtype
    try:
        array = np.asarray(argument)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the input {info.name!r} is not an array: {error}") from None
    if array.dtype == dtype or array.dtype.newbyteorder("=") == dtype:
        return array
    # Python's numbers have no dtype of their own, so they take the input's if they fit it.
    if isinstance(argument, list | tuple | int | float) and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise InputError(f"{_mismatch(info, array)}: convert it with .astype({info.dtype_name!r})")


def _copied(info: TensorInfo, array: Array, memory_limit: int) -> Array:
    try:
        if array.nbytes <= memory_limit:
            return np.array(array, info.dtype, order="C")
    except MemoryError:
        pass
    raise InputError(
        f"out of memory: a contiguous copy of the input {info.name!r} needs {array.nbytes:,} bytes"
    )
