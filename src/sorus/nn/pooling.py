"""Pooling layers."""

from sorus.frontends.python.networks.arguments import Ints, Tensor
from sorus.frontends.python.networks.pooling import OutputSize
from sorus.nn import operations
from sorus.nn.module import Module


class _MaxPool(Module):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def _options(self) -> tuple[Ints, Ints, Ints, Ints, bool]:
        return self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode


class _AvgPool(Module):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode, self.count_include_pad = padding, ceil_mode, count_include_pad

    def _options(self) -> tuple[Ints, Ints, Ints, bool, bool]:
        return self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad


class _AdaptivePool(Module):
    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size


class MaxPool1d(_MaxPool):
    """`max_pool1d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.max_pool1d(input, *self._options())


class MaxPool2d(_MaxPool):
    """`max_pool2d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.max_pool2d(input, *self._options())


class AvgPool1d(_AvgPool):
    """`avg_pool1d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.avg_pool1d(input, *self._options())


class AvgPool2d(_AvgPool):
    """`avg_pool2d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.avg_pool2d(input, *self._options())


class AdaptiveMaxPool1d(_AdaptivePool):
    """`adaptive_max_pool1d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.adaptive_max_pool1d(input, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePool):
    """`adaptive_max_pool2d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.adaptive_max_pool2d(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptivePool):
    """`adaptive_avg_pool1d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """`adaptive_avg_pool2d` as a module."""

    def forward(self, input: Tensor) -> Tensor:
        return operations.adaptive_avg_pool2d(input, self.output_size)
