"""Calibration data: checked, and cut into batches that fit the model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sorus.errors import InputError
from sorus.executable import limits
from sorus.executable.arguments import Array, checked_inputs, in_order
from sorus.executable.interface import TensorInfo

#: A model that takes any number of samples gets at most this many at a time.
_MOST_ROWS = 16


class Part(NamedTuple):
    """An array, or arrays by name. It is read again for each pass, so files need not fit in
    memory together."""

    label: str
    read: Callable[[], Any]


def parts_of(data: Any) -> list[Part]:
    if isinstance(data, Mapping) or hasattr(data, "__array__"):
        return [Part("the calibration data", lambda: data)]
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise InputError(
            "the calibration data must be an array, a dict of arrays by name, or a list of those, "
            f"not {type(data).__name__}"
        )

    def part(number: int, item: Any) -> Part:
        return Part(f"item {number} of the calibration data", lambda: item)

    # A generator may fill one array again for each item.
    items = data if isinstance(data, Sequence) else map(_copied, data)
    return [part(number, item) for number, item in enumerate(items)]


def _copied(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {name: _copied(x) for name, x in item.items()}
    return item.copy() if isinstance(item, np.ndarray) else item


class Batches:
    """Everything is checked at once, so that bad data is found before any work is done."""

    def __init__(self, parts: Sequence[Part], inputs: Sequence[TensorInfo]) -> None:
        if not parts:
            raise InputError("the calibration data is empty")
        self._parts, self._inputs = parts, inputs
        self.count = sum(1 for _ in self)

    def __iter__(self) -> Iterator[tuple[str, list[Array]]]:
        for label, read in self._parts:
            feed = read()
            try:
                for batch in self._cut(self._arrays(feed)):
                    arrays, _ = checked_inputs(self._inputs, batch, limits.available_memory())
                    self._check_values(arrays)
                    yield label, arrays
            except InputError as error:
                raise InputError(f"{label}: {error}") from None

    def _arrays(self, feed: Any) -> list[Any]:
        if isinstance(feed, Mapping):
            given = in_order(self._inputs, feed)
        elif len(self._inputs) == 1:
            given = [feed]
        else:
            names = ", ".join(repr(info.name) for info in self._inputs) or "none"
            raise InputError(f"it must name its arrays, since the model's inputs are {names}")
        return [np.asarray(x) if hasattr(x, "__array__") else x for x in given]

    def _cut(self, arrays: list[Any]) -> list[list[Any]]:
        """Along the first axis, if that counts samples in every input. What doesn't fit is left
        whole, for the usual error."""
        shapes = [info.shape for info in self._inputs]
        pairs = zip(arrays, shapes, strict=True)
        if not all(isinstance(x, np.ndarray) and x.ndim == len(shape) > 1 for x, shape in pairs):
            return [arrays]
        leading, lengths = {shape[0] for shape in shapes}, {len(x) for x in arrays}
        if len(leading) != 1 or len(lengths) != 1 or 0 in leading | lengths:
            return [arrays]
        (declared,), (length,) = leading, lengths
        rows = declared if isinstance(declared, int) else _MOST_ROWS
        if isinstance(declared, int) and length % declared:
            raise InputError(f"it has {length} samples, and the model takes {declared} at a time")
        if isinstance(declared, str) and any(declared in shape[1:] for shape in shapes):
            return [arrays]
        return [[x[start : start + rows] for x in arrays] for start in range(0, length, rows)]

    def _check_values(self, arrays: Sequence[Array]) -> None:
        if not any(x.size for x in arrays):
            raise InputError("it is empty")
        for info, x in zip(self._inputs, arrays, strict=True):
            if x.dtype.kind not in "biu" and not np.isfinite(x).all():
                found = "NaN" if np.isnan(x).any() else "infinity"
                raise InputError(f"the input {info.name!r} holds {found}")
