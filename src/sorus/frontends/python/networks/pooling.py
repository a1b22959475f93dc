"""Maximum and average pooling, over fixed windows or to a fixed size."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from sorus import primitives as P
from sorus.frontends.compose.pooling import bin_means, bin_places, even_bins
from sorus.frontends.python.networks.arguments import (
    Ints,
    Tensor,
    expect,
    integer,
    integers,
    setting,
)
from sorus.frontends.python.networks.images import Images
from sorus.frontends.python.trace import ops
from sorus.frontends.python.tracer import array
from sorus.frontends.windows import Axis, averaged, sliding
from sorus.ir.graph import Value

#: None keeps the size of that axis.
OutputSize: TypeAlias = int | Sequence[int | None]


def _windows(
    images: Images,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> list[Axis]:
    rank = images.value.rank - 2
    window, pads = integers(kernel_size, "kernel_size", rank), integers(padding, "padding", rank, 0)
    expect(
        all(pad <= size // 2 for pad, size in zip(pads, window, strict=True)),
        f"the padding {pads} is more than half of the kernel_size {window}",
    )
    strides = window if stride is None else integers(stride, "stride", rank)
    axes = images.axes(window, strides, integers(dilation, "dilation", rank), pads)
    axes = [axis.rounded_up() for axis in axes] if setting(ceil_mode, "ceil_mode") else axes
    images.expect_room(axes)
    return axes


def _maxima(x: Value, axes: Sequence[Axis]) -> Value:
    window = tuple(axis.window for axis in axes)
    return ops().emit(P.pool, x, reduction="max", window=window, **sliding(axes))


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of [N, C, L] or [C, L]."""
    images = Images(input, "max_pool1d", 1)
    axes = _windows(images, kernel_size, stride, padding, dilation, ceil_mode)
    return images.result(_maxima(images.value, axes))


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of [N, C, H, W] or [C, H, W]."""
    images = Images(input, "max_pool2d", 2)
    axes = _windows(images, kernel_size, stride, padding, dilation, ceil_mode)
    return images.result(_maxima(images.value, axes))


def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of [N, C, L] or [C, L]."""
    images = Images(input, "avg_pool1d", 1)
    axes = _windows(images, kernel_size, stride, padding, 1, ceil_mode)
    counts_pad = setting(count_include_pad, "count_include_pad")
    return images.result(averaged(ops(), images.value, axes, counts_pad))


def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window of [N, C, H, W] or [C, H, W]."""
    images = Images(input, "avg_pool2d", 2)
    axes = _windows(images, kernel_size, stride, padding, 1, ceil_mode)
    counts_pad = setting(count_include_pad, "count_include_pad")
    return images.result(averaged(ops(), images.value, axes, counts_pad))


def _bin_maxima(x: Value, axis: int, count: int) -> Value:
    places = bin_places(ops(), x.shape[axis], count)[0].value
    # Picked by position, so that the first of equal elements takes the whole gradient.
    bins: Tensor = array(ops().emit(P.gather, x, places, axis=axis))
    picked: Tensor = np.take_along_axis(bins, bins.argmax(axis + 1, keepdims=True), axis + 1)
    return ops().squeeze(picked.value, [axis + 1])


def _adaptive(reduction: str, rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    images = Images(input, f"adaptive_{reduction}_pool{rank}d", rank)
    x, ones = images.value, (1,) * rank
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    expect(len(wanted) == rank, f"output_size needs {rank} entries, not {output_size!r}")
    counts = {axis: integer(n, "output_size") for axis, n in enumerate(wanted, 2) if n is not None}
    images.expect_room(images.axes(ones, ones, ones, (0,) * rank))
    if reduction == "avg":
        return images.result(bin_means(ops(), x, counts))
    if windows := even_bins(x, counts):
        return images.result(_maxima(x, windows))
    for axis, count in reversed(counts.items()):
        x = _bin_maxima(x, axis, count)
    return images.result(x)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` nearly equal parts of the last axis."""
    return _adaptive("avg", 1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of `output_size` nearly equal parts of the last two axes."""
    return _adaptive("avg", 2, input, output_size)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The maxima of `output_size` nearly equal parts of the last axis."""
    return _adaptive("max", 1, input, output_size)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The maxima of `output_size` nearly equal parts of the last two axes."""
    return _adaptive("max", 2, input, output_size)
