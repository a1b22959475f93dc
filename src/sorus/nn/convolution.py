"""Convolution layers."""

import math
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from sorus.frontends.python.networks.arguments import Ints, Tensor, expect, integer, integers
from sorus.nn import operations
from sorus.nn.initialization import Initializer
from sorus.nn.module import Module
from sorus.random import Generator


class _Filters(Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        dilation: Ints,
        groups: int,
    ) -> None:
        self.in_channels = integer(in_channels, "in_channels")
        self.out_channels = integer(out_channels, "out_channels")
        self.kernel_size = integers(kernel_size, "kernel_size", self._rank)
        self.stride = integers(stride, "stride", self._rank)
        self.dilation = integers(dilation, "dilation", self._rank)
        self.groups = integer(groups, "groups")
        expect(
            in_channels % groups == out_channels % groups == 0,
            f"{in_channels} and {out_channels} channels don't both split into {groups} groups",
        )

    def _initialize(self, first: int, second: int, has_bias: bool, new: Initializer) -> None:
        shape = (first, second // self.groups, *self.kernel_size)
        bound = math.prod(shape[1:]) ** -0.5
        self.weight = new.uniform(bound, *shape)
        self.bias = new.uniform(bound, self.out_channels) if has_bias else None


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        rng: Generator | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        is_named = isinstance(padding, str)
        self.padding = padding if is_named else integers(padding, "padding", self._rank, 0)
        self._initialize(out_channels, in_channels, bias, Initializer(dtype, rng))

    def _arguments(self) -> tuple[Any, ...]:
        return self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups


class Conv1d(_Conv):
    """`conv1d`, with its own filters."""

    _rank = 1

    def forward(self, input: Tensor) -> Tensor:
        return operations.conv1d(input, *self._arguments())


class Conv2d(_Conv):
    """`conv2d`, with its own filters."""

    _rank = 2

    def forward(self, input: Tensor) -> Tensor:
        return operations.conv2d(input, *self._arguments())


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        *,
        dtype: DTypeLike | None = None,
        rng: Generator | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = integers(padding, "padding", self._rank, 0)
        self.output_padding = integers(output_padding, "output_padding", self._rank, 0)
        self._initialize(in_channels, out_channels, bias, Initializer(dtype, rng))

    def _arguments(self) -> tuple[Any, ...]:
        paddings = self.padding, self.output_padding
        return self.weight, self.bias, self.stride, *paddings, self.groups, self.dilation


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d`, with its own filters."""

    _rank = 1

    def forward(self, input: Tensor) -> Tensor:
        return operations.conv_transpose1d(input, *self._arguments())


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d`, with its own filters."""

    _rank = 2

    def forward(self, input: Tensor) -> Tensor:
        return operations.conv_transpose2d(input, *self._arguments())
