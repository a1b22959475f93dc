"""Made-up inputs, for running a model without data."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sorus.errors import InputError
from sorus.executable import limits
from sorus.executable.arguments import Array
from sorus.executable.interface import TensorInfo

#: The name of an input with its shape, or the name of a symbol with its one size. None stands
#: for the first input.
ShapeRequest = tuple[str | None, Sequence[int]]

_DEFAULT_BATCH = 1
#: Enough for the five halvings of a typical image model.
_DEFAULT_SIZE = 32


def sample_inputs(
    inputs: Sequence[TensorInfo], requests: Iterable[ShapeRequest] = ()
) -> list[Array]:
    """The same arrays each time."""
    sizes = _default_sizes(inputs) | _requested_sizes(inputs, requests)
    random = np.random.default_rng(0)
    return [_sample(info, sizes, random) for info in inputs]


def _default_sizes(inputs: Sequence[TensorInfo]) -> dict[str, int]:
    """A symbol that only ever leads other axes is taken for a batch."""
    inner = {dim for info in inputs for dim in info.shape[1:]}
    batches = {info.shape[0] for info in inputs if len(info.shape) > 1} - inner
    return {name: _DEFAULT_BATCH if name in batches else _DEFAULT_SIZE for name in _symbols(inputs)}


def _symbols(inputs: Sequence[TensorInfo]) -> list[str]:
    return list(dict.fromkeys(dim for info in inputs for dim in info.shape if isinstance(dim, str)))


def _requested_sizes(
    inputs: Sequence[TensorInfo], requests: Iterable[ShapeRequest]
) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, shape in requests:
        for dim, size in zip(_dims_named(inputs, name, shape), shape, strict=True):
            if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
                raise InputError(
                    f"the shapes conflict: {dim!r} can't be both {sizes[dim]} and {size}"
                )
    return sizes


def _dims_named(
    inputs: Sequence[TensorInfo], name: str | None, shape: Sequence[int]
) -> list[int | str]:
    if not inputs:
        raise InputError("the model has no inputs, so there is no shape to set")
    info = next((info for info in inputs if name in (None, info.name)), None)
    symbols = _symbols(inputs)
    if name and name in symbols and len(shape) == 1:
        return [name]
    if info:
        pairs = zip(info.shape, shape, strict=False)
        if len(shape) != len(info.shape) or any(isinstance(d, int) and d != n for d, n in pairs):
            raise InputError(
                f"the input {info.name!r} is {info}, so its shape can't be {list(shape)}"
            )
        return info.shape
    if name in symbols:
        raise InputError(f"the symbol {name!r} takes one size, not {list(shape)}")
    known_inputs = ", ".join(f"{info.name!r} {info}" for info in inputs)
    raise InputError(f"the model has no input or symbol {name!r}. The inputs are: {known_inputs}")


def _sample(info: TensorInfo, sizes: Mapping[str, int], random: np.random.Generator) -> Array:
    if not info.holds_numbers:
        raise InputError(f"can't make up the input {info.name!r}, which doesn't hold numbers")
    shape = [dim if isinstance(dim, int) else sizes[dim] for dim in info.shape]
    # Elements are drawn four bytes wide, and then converted.
    nbytes = math.prod(shape) * (info.dtype.itemsize + 4)
    try:
        if nbytes <= limits.available_memory():
            return np.asarray(_elements(info, shape, random), info.dtype)
    except (MemoryError, ValueError):  # NumPy refuses huge sizes even in an empty array.
        pass
    raise InputError(f"out of memory: can't make up the input {info.name!r} with the shape {shape}")


def _elements(info: TensorInfo, shape: list[int], random: np.random.Generator) -> Array:
    """Types don't say what an input means, so this goes by the names that exporters use."""
    name = info.name.lower()
    if "mask" in name:
        return np.ones(shape, info.dtype)
    if info.dtype.kind not in "biu":
        return random.standard_normal(shape, np.float32)
    # A table of token types may have only one row. Any other has at least two.
    if "type" in name or "segment" in name:
        return np.zeros(shape, info.dtype)
    return random.integers(0, 2, shape, np.int32)
