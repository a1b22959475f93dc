"""The input of a convolution or a pooling, which may lack the batch axis."""

from collections.abc import Sequence
from typing import Any

from sorus.errors import ExecutionValueError
from sorus.frontends.python.library.bounds import expect_at_least
from sorus.frontends.python.networks.arguments import Tensor, checked
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import array
from sorus.frontends.windows import Axis, sliding
from sorus.ir.dtypes import DType
from sorus.ir.graph import Value
from sorus.ir.primitive import describe

SIDES = {1: ("L",), 2: ("H", "W")}


class Images:
    def __init__(
        self,
        input: Tensor,
        name: str,
        rank: int,
        channels: int | str = "C",
        dtype: DType | str = "f",
        **to_suit: Tensor,
    ) -> None:
        one = (channels, *SIDES[rank])
        input = checked(input, f"{name}'s input", ("N", *one), one, dtype=dtype, **to_suit)
        self._label = f"{name}'s input ", *describe(input.dims)
        self._is_single = input.ndim == len(one)
        #: Always with the batch axis.
        self.value: Value = ops().unsqueeze(input.value, [0] if self._is_single else [])

    def axes(
        self,
        window: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
        padding: Sequence[int],
    ) -> list[Axis]:
        return list(map(Axis, self.value.shape[2:], window, strides, dilations, padding, padding))

    def expect_room(self, axes: Sequence[Axis]) -> None:
        window = describe([axis.span for axis in axes])
        message = *self._label, " is too small for a window that spans ", *window
        for axis in axes:
            expect_at_least(axis.size, 1, ExecutionValueError, *message)
            room = axis.low + axis.size + axis.high + axis.overhang
            expect_at_least(room, axis.span, ExecutionValueError, *message)

    def sliding(self, axes: Sequence[Axis]) -> dict[str, Any]:
        """The attributes of `conv` and `pool`."""
        self.expect_room(axes)
        return sliding(axes)

    def result(self, value: Value) -> Tensor:
        return array(ops().squeeze(value, [0] if self._is_single else []))
