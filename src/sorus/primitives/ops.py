"""The builder that frontends and rules use: it broadcasts, and skips what would do nothing."""

from collections.abc import Callable, Sequence

import numpy as np

from sorus.errors import TypingError
from sorus.ir import dims
from sorus.ir.builder import Builder
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import DType
from sorus.ir.graph import Value
from sorus.ir.primitive import Primitive, describe
from sorus.primitives import contraction, elementwise, movement
from sorus.primitives.shapes import aligned, with_size


class Ops(Builder):
    def apply(self, op: Primitive, *operands: Value | float) -> Value:
        """An elementwise operation. Python numbers take the dtype of the last tensor."""
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Value))
        values = [x if isinstance(x, Value) else self.scalar(x, dtype) for x in operands]
        shape = self.common_shape(*(value.shape for value in values))
        return self.emit(op, *(self._stretch(value, shape) for value in values))

    def scalar(self, number: float, dtype: DType) -> Value:
        with np.errstate(over="ignore"):
            return self.constant(np.array(number).astype(dtype))

    def common_shape(self, *shapes: Shape) -> Shape:
        """The shape that these broadcast to. Symbolic sizes are checked at run time."""
        rank = max(map(len, shapes))
        listed = [part for shape in shapes for part in (" and ", *describe(shape))][1:]
        result: list[Dim] = []
        for column in zip(*(aligned(shape, rank) for shape in shapes), strict=True):
            size: Dim = 1
            for other in column:
                if size == 1:
                    size = other
                elif other not in (1, size):
                    clash = dims.ifzero(size - 1, 0, dims.ifzero(other - 1, 0, size - other))
                    self.require_zero(clash, ("the shapes ", *listed, " don't broadcast"))
                    size = _broadcast_size(size, other)
            result.append(size)
        return tuple(result)

    def _stretch(self, x: Value, shape: Shape, kept: int = 0) -> Value:
        """Spell out the broadcasting that depends on run-time sizes, on all but `kept` axes."""
        own = x.shape[: x.rank - kept]
        wanted = zip(own, shape[len(shape) - len(own) :], strict=True)
        leading = tuple(1 if have == 1 else want for have, want in wanted)
        return self.broadcast(x, leading + x.shape[len(own) :])

    def matmul(
        self, a: Value, b: Value, multiply: Callable[[Value, Value], Value] | None = None
    ) -> Value:
        """NumPy's matmul, vectors included. `multiply` may stand in for the primitive."""
        if a.rank == 1 and b.rank > 0:
            product = self.matmul(self.unsqueeze(a, [0]), b, multiply)
            return self.squeeze(product, [product.rank - min(b.rank, 2)])
        if b.rank == 1 and a.rank > 0:
            return self.squeeze(self.matmul(a, self.unsqueeze(b, [1]), multiply), [a.rank - 1])
        if min(a.rank, b.rank) > 2:
            batch = self.common_shape(a.shape[:-2], b.shape[:-2])
            a, b = self._stretch(a, batch, 2), self._stretch(b, batch, 2)
        return multiply(a, b) if multiply else self.emit(contraction.matmul, a, b)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.emit(elementwise.cast, x, dtype=dtype)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if x.shape == tuple(shape) else self.emit(movement.reshape, x, shape=tuple(shape))

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        shape = tuple(shape)
        return x if x.shape == shape else self.emit(movement.broadcast, x, shape=shape)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        unchanged = list(perm) == list(range(x.rank))
        return x if unchanged else self.emit(movement.transpose, x, perm=tuple(perm))

    def swap_last_axes(self, x: Value) -> Value:
        return self.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        for axis in axes:
            message = f"can't squeeze axis {axis} of ", *describe(x.shape)
            self.require_zero(x.shape[axis] - 1, message)
        return self.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        """Insert axes of size 1, at these places of the result."""
        sizes = iter(x.shape)
        return self.reshape(x, [1 if i in axes else next(sizes) for i in range(x.rank + len(axes))])

    def slice_axis(self, x: Value, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        if (start, count, step) == (0, x.shape[axis], 1):
            return x
        return self.emit(
            movement.slice_,
            x,
            starts=with_size((0,) * x.rank, axis, start),
            shape=with_size(x.shape, axis, count),
            steps=with_size((1,) * x.rank, axis, step),
        )

    def axis(self, axis: int, rank: int) -> int:
        """An axis that may count from the end, as one that counts from the start."""
        if not -rank <= axis < rank:
            raise self.blamed(TypingError(f"axis {axis} is out of range for {rank} axes"))
        return axis % rank


def _broadcast_size(a: Dim, b: Dim) -> Dim:
    """The size that two compatible sizes broadcast to, in its simplest form."""
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return min(
        dims.ifzero(a - 1, b, a), dims.ifzero(b - 1, a, b), key=lambda d: (len(str(d)), str(d))
    )
