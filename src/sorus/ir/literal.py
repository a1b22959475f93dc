"""Constant tensors. Large ones are read or computed only when they are needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sorus.ir.dtypes import Array, DType
from sorus.ir.types import TensorType

#: A literal with no more elements than this is kept in memory and compared by value.
SMALL = 1024
#: Deferred work is repeated at each read, so a literal that needs more steps is computed at once.
_MAX_DEFERRED_STEPS = 16


class Literal:
    """An array that never changes. Deferring the large ones keeps a model's weights, and every
    folded copy of them, out of memory until each is packed."""

    __slots__ = ("_array", "_key", "_read", "_steps", "dtype", "roots", "shape")

    def __init__(
        self,
        dtype: DType,
        shape: Sequence[int],
        read: Callable[[], ArrayLike],
        sources: Sequence[Literal] = (),
        *,
        hold_if_small: bool = True,
    ) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self._read: Callable[[], ArrayLike] | None = read
        self._array: Array | None = None
        self._steps: int = 1 + sum(source._steps for source in sources)
        self._key: tuple[DType, tuple[int, ...], bytes] | None = None
        small = hold_if_small and self.size <= SMALL
        #: The sizes of the given constants that it is computed from, each under a key of its own.
        self.roots: dict[object, int] = {} if small else roots_of(sources)
        self.roots = self.roots or {object(): self.size}
        if small or self._steps > _MAX_DEFERRED_STEPS:
            self._array, self._read, self._steps = self.read(), None, 0
        if small:
            data = self.read().tobytes()
            self._key = (dtype, self.shape, data)
            # A view could change with the array behind it, and would keep all of that alive.
            self._array = np.frombuffer(data, dtype).reshape(self.shape)

    @staticmethod
    def of(data: ArrayLike, dtype: DType | None = None) -> Literal:
        array = np.asarray(data, dtype)
        return Literal(array.dtype, array.shape, lambda: array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def read(self) -> Array:
        """The elements, as a read-only array."""
        if self._array is not None:
            return self._array
        assert self._read is not None
        array = np.asarray(self._read(), self.dtype).reshape(self.shape)
        array.flags.writeable = False
        return array

    def __eq__(self, other: object) -> bool:
        if self._key is None or not isinstance(other, Literal):
            return self is other
        return self._key == other._key

    def __hash__(self) -> int:
        return id(self) if self._key is None else hash(self._key)

    def __repr__(self) -> str:
        return f"Literal({self.type})"


def roots_of(literals: Sequence[Literal]) -> dict[object, int]:
    return {key: size for literal in literals for key, size in literal.roots.items()}
