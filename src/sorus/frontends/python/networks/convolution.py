"""Convolutions, and their transposes."""

from sorus import primitives as P
from sorus.errors import ExecutionValueError
from sorus.frontends.compose.convolution import conv_transposed
from sorus.frontends.python.known import concrete_dim
from sorus.frontends.python.library.bounds import expect_at_least
from sorus.frontends.python.networks.arguments import (
    Ints,
    Tensor,
    checked,
    choice,
    expect,
    integer,
    integers,
)
from sorus.frontends.python.networks.images import SIDES, Images
from sorus.frontends.python.trace import ops
from sorus.frontends.windows import Axis
from sorus.ir.graph import Value
from sorus.ir.primitive import describe


def _filters(weight: Tensor, name: str, rank: int, groups: int) -> tuple[Tensor, list[int]]:
    weight = checked(weight, f"{name}'s weight", ("M", "C", *SIDES[rank]))
    shape = [concrete_dim(size, "for the shape of a filter") for size in weight.dims]
    expect(
        shape[0] % groups == 0 and 0 not in shape,
        f"{name}'s weight has the shape {shape}, which doesn't split into {groups} group(s)",
    )
    return weight, shape


def _biased(x: Value, bias: Tensor | None, name: str, weight: Tensor) -> Value:
    if bias is None:
        return x
    bias = checked(bias, f"{name}'s bias", x.shape[1:2], dtype=x.dtype, weight=weight)
    return ops().apply(P.add, x, ops().reshape(bias.value, (x.shape[1], *[1] * (x.rank - 2))))


def _convolved(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    name, groups = f"conv{rank}d", integer(groups, "groups")
    weight, (_, channels, *window) = _filters(weight, name, rank, groups)
    images = Images(input, name, rank, channels * groups, weight.dtype, weight=weight)
    strides, dilations = integers(stride, "stride", rank), integers(dilation, "dilation", rank)
    is_same = isinstance(padding, str) and choice(padding, "padding", ("same", "valid")) == "same"
    expect(not is_same or max(strides) == 1, f"padding='same' needs a stride of 1, not {stride}")
    pads = integers(0 if isinstance(padding, str) else padding, "padding", rank, 0)
    axes = images.axes(window, strides, dilations, pads)
    if is_same:
        axes = [axis.padded_same(extra_goes_high=True) for axis in axes]
    result = ops().emit(P.conv, images.value, weight.value, groups=groups, **images.sliding(axes))
    return images.result(_biased(result, bias, name, weight))


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate [N, C, L] or [C, L] with the filters [M, C / groups, K]."""
    return _convolved(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Correlate [N, C, H, W] or [C, H, W] with the filters [M, C / groups, KH, KW]."""
    return _convolved(2, input, weight, bias, stride, padding, dilation, groups)


def _transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    """The gradient of a convolution by its input, so it runs on the same kernels."""
    name, groups = f"conv_transpose{rank}d", integer(groups, "groups")
    weight, (channels, _, *window) = _filters(weight, name, rank, groups)
    images = Images(input, name, rank, channels, weight.dtype, weight=weight)
    strides, dilations = integers(stride, "stride", rank), integers(dilation, "dilation", rank)
    extras = integers(output_padding, "output_padding", rank, 0)
    axes: list[Axis] = []
    given = images.axes(window, strides, dilations, integers(padding, "padding", rank, 0))
    for axis, extra in zip(given, extras, strict=True):
        expect(
            extra < max(axis.stride, axis.dilation),
            f"output_padding is {extra}, but must be less than the stride or the dilation",
        )
        size = (axis.size - 1) * axis.stride + axis.span + extra - 2 * axis.low
        message = f"{name} leaves nothing of the input ", *describe(images.value.shape)
        for length in (axis.size, size):
            expect_at_least(length, 1, ExecutionValueError, *message)
        axes.append(axis._replace(high=axis.high - extra))
    result = conv_transposed(ops(), images.value, weight.value, axes, groups)
    return images.result(_biased(result, bias, name, weight))


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv1d`, with the filters [C, M / groups, K]."""
    return _transposed(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of `conv2d`, with the filters [C, M / groups, KH, KW]."""
    return _transposed(2, input, weight, bias, stride, padding, output_padding, groups, dilation)
