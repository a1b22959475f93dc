"""Arrays whose elements lie outside NumPy's memory: on a GPU, or spread over ranks."""

import abc
import math
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Resident(abc.ABC):
    """A function that is compiled for its place sees it as an array, and writes it in place."""

    #: Completes "x is a SomeArray, and ...", for a function that was compiled for another place.
    _advice: ClassVar[str]

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abc.abstractmethod
    def numpy(self) -> NDArray[Any]:
        """A copy of all the elements."""

    @abc.abstractmethod
    def __setitem__(self, index: Any, values: Any) -> None:
        """Replace all the elements. The index must be `...`."""

    @abc.abstractmethod
    def _zeros(self, dtype: DTypeLike) -> Self:
        """Zeros of the same shape, in the same place."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize
