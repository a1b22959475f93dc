"""The attributes of sliding windows, and the convolutions."""

from typing import TypeAlias

from sorus import primitives as P
from sorus.errors import ModelError, TypingError, UnsupportedError
from sorus.frontends.compose import convolution
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.frontends.windows import Axis
from sorus.ir import dims
from sorus.ir.dims import Shape
from sorus.ir.graph import Value
from sorus.ir.primitive import describe

Ints: TypeAlias = tuple[int, ...]
#: Products of two window attributes must not overflow an index.
_MAX_EXTENT = (1 << 31) - 1


def spatial_axes(x: Value) -> tuple[int, ...]:
    if x.rank < 3:
        raise TypingError(f"the input needs batch, channel and spatial axes, but is {x.type}")
    return tuple(range(2, x.rank))


def geometry(
    x: Value,
    kernel_shape: Shape,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
) -> list[Axis]:
    rank = len(spatial_axes(x))
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads or (0,) * 2 * rank
    for name, entries, count, least in (
        ("kernel_shape", [n if isinstance(n, int) else 1 for n in kernel_shape], rank, 1),
        ("strides", strides, rank, 1),
        ("dilations", dilations, rank, 1),
        ("pads", pads, 2 * rank, 0),
    ):
        if len(entries) != count or not all(least <= n <= _MAX_EXTENT for n in entries):
            raise ModelError(
                f"{name} is {list(entries)}, and needs {count} entries from {least} to 2**31 - 1"
            )
    axes = list(map(Axis, x.shape[2:], kernel_shape, strides, dilations, pads, pads[rank:]))
    if auto_pad in ("NOTSET", ""):
        return [axis.rounded_up() for axis in axes] if ceil_mode else axes
    if auto_pad not in ("VALID", "SAME_UPPER", "SAME_LOWER"):
        raise UnsupportedError(f"auto_pad={auto_pad!r} is not supported")
    if any(pads):
        raise ModelError("pads and auto_pad can't be used together")
    # With auto_pad, the formulas with and without ceil_mode give the same sizes.
    if auto_pad == "VALID":
        return axes
    return [axis.padded_same(extra_goes_high=auto_pad == "SAME_UPPER") for axis in axes]


def conv_axes(
    x: Value,
    w: Value,
    kernel_shape: Shape,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
) -> list[Axis]:
    if not w.type.is_static:
        raise UnsupportedError(f"the weights need a fixed shape, but are {w.type}")
    window = tuple(dims.evaluate(size, {}) for size in w.shape[2:])
    if w.rank != x.rank or kernel_shape not in ((), window):
        raise TypingError(f"the weights {w.type} don't suit {x.type} and the kernel_shape")
    return geometry(x, window, strides, dilations, pads, auto_pad)


def _window(ops: NodeOps, x: Value, w: Value, kernel_shape: Ints) -> Shape:
    problem = f"the weights {w.type} don't suit {x.type} and the kernel_shape"
    if w.rank != x.rank or len(kernel_shape) not in (0, w.rank - 2):
        raise TypingError(problem)
    for stated, size in zip(kernel_shape, w.shape[2:], strict=False):
        ops.require_zero(size - stated, (problem,))
    return w.shape[2:]


def _biased(ops: NodeOps, x: Value, bias: Value | None) -> Value:
    if bias is None:
        return x
    message = "the bias has shape ", *describe(bias.shape), ", for ", x.shape[1], " filters"
    ops.require_zero(bias.type.size - x.shape[1], message)
    return ops.apply(P.add, x, ops.reshape(bias, [x.shape[1], *[1] * (x.rank - 2)]))


@converts("Conv")
def conv(
    ops: NodeOps,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    axes = geometry(x, _window(ops, x, w, kernel_shape), strides, dilations, pads, auto_pad)
    return _biased(ops, convolution.convolved(ops, x, w, axes, group), bias)


@converts("ConvTranspose")
def conv_transpose(
    ops: NodeOps,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    given = geometry(x, _window(ops, x, w, kernel_shape), strides, dilations, pads, auto_pad)
    rank, is_same = len(given), auto_pad.startswith("SAME")
    # Some exporters list the batch and the channels too.
    wanted = output_shape[2:] if len(output_shape) == x.rank else output_shape
    for name, entries in ("output_padding", output_padding), ("output_shape", wanted):
        if len(entries) not in (0, rank) or not all(0 <= n <= _MAX_EXTENT for n in entries):
            raise ModelError(f"{name} needs {rank} entries from 0 to 2**31 - 1")
    axes = []
    for number, (axis, extra) in enumerate(zip(given, output_padding or (0,) * rank, strict=True)):
        low, high = axis.low, axis.high
        if wanted or is_same:
            size = wanted[number] if wanted else axis.size * axis.stride
            total = (axis.size - 1) * axis.stride + axis.span + extra - size
            low = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            low = low if is_same else dims.maximum(low, 0)
            high = total - low
        axes.append(axis._replace(low=low, high=high - extra))
    return _biased(ops, convolution.conv_transposed(ops, x, w, axes, group), bias)


@converts("DeformConv")
def deform_conv(
    ops: NodeOps,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    axes = geometry(x, _window(ops, x, w, kernel_shape), strides, dilations, pads, "")
    result = convolution.deformed_conv(ops, x, w, offsets, mask, axes, group, offset_group)
    return _biased(ops, result, bias)


@converts("Col2Im")
def col2im(
    ops: NodeOps,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    if x.rank != 3:
        raise TypingError(f"the input needs three axes, but is {x.type}")
    sizes, window = ops.shape_from(image_shape), ops.shape_from(block_shape)
    image = ops.broadcast(ops.scalar(0, x.dtype), (1, 1, *sizes))
    axes, taps = geometry(image, window, strides, dilations, pads, ""), dims.product(window)
    blocks = dims.product(convolution.window_count(ops, axis) for axis in axes)
    channels = x.shape[1] // taps
    x = with_shape(ops, x, (x.shape[0], channels * taps, blocks), "the input")
    return convolution.folded(ops, ops.reshape(x, (x.shape[0], channels, taps, blocks)), axes)
