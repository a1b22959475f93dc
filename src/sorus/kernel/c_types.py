"""C's integers that are as wide as a pointer. A kernel sees them as int64 on every target."""

from dataclasses import dataclass

import numpy as np

from sorus.kernel.convert import cast
from sorus.kernel.emitter import target
from sorus.kernel.memory import Ptr
from sorus.kernel.values import DType, Number, Val, as_value, i64, select


@dataclass(frozen=True)
class PointerSized:
    """The type of a parameter, of a result, or of the elements of a C array."""

    signed: bool

    @property
    def dtype(self) -> DType:
        return np.dtype(f"{'i' if self.signed else 'u'}{target().pointer_bytes}")

    def narrowed(self, number: Number | Ptr) -> Val:
        """A size that doesn't fit becomes the largest, so that C refuses it."""
        value = number.address() if isinstance(number, Ptr) else as_value(number)
        if not self.signed and self.dtype.itemsize < 8:
            value = select(value >> 8 * self.dtype.itemsize == 0, value, -1)
        return cast(value, self.dtype)

    def load(self, array: Ptr, index: Val | int = 0) -> Val:
        return cast(array.of(self.dtype)[index], i64)

    def store(self, array: Ptr, index: Val | int, number: Number | Ptr) -> None:
        array.of(self.dtype)[index] = self.narrowed(number)


#: Also `unsigned long`, and a pointer that the kernel holds as a number.
size_t = PointerSized(signed=False)
#: Also `long`.
ssize_t = PointerSized(signed=True)
