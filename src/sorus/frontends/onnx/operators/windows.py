"""Convolution and pooling."""

from typing import TypeAlias

from sorus import primitives as P
from sorus.errors import ModelError, TypingError, UnsupportedError
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.frontends.windows import Axis, averaged, sliding
from sorus.ir import dims
from sorus.ir.graph import Value
from sorus.ir.primitive import describe

Ints: TypeAlias = tuple[int, ...]
#: Products of two window attributes must not overflow an index.
_MAX_EXTENT = (1 << 31) - 1


def _spatial_axes(x: Value) -> tuple[int, ...]:
    if x.rank < 3:
        raise TypingError(f"the input needs batch, channel and spatial axes, but is {x.type}")
    return tuple(range(2, x.rank))


def _geometry(
    x: Value,
    kernel_shape: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
) -> list[Axis]:
    rank = len(_spatial_axes(x))
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    pads = pads or (0,) * 2 * rank
    for name, entries, count, least in (
        ("kernel_shape", kernel_shape, rank, 1),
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
    if not w.type.is_static:
        raise UnsupportedError(f"the weights need a fixed shape, but are {w.type}")
    window = tuple(dims.evaluate(size, {}) for size in w.shape[2:])
    if w.rank != x.rank or kernel_shape not in ((), window):
        raise TypingError(f"the weights {w.type} don't suit {x.type} and the kernel_shape")
    axes = _geometry(x, window, strides, dilations, pads, auto_pad)
    result = ops.emit(P.conv, x, w, groups=group, **sliding(axes))
    if bias is None:
        return result
    message = "the bias has shape ", *describe(bias.shape), f", for {w.shape[0]} filters"
    ops.require_zero(bias.type.size - w.shape[0], message)
    return ops.apply(P.add, result, ops.reshape(bias, [w.shape[0], *[1] * len(axes)]))


# `storage_order` applies only to the output Indices, which is refused.
@converts("MaxPool")
def max_pool(
    ops: NodeOps,
    x: Value,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Value:
    axes = _geometry(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return ops.emit(P.pool, x, reduction="max", window=kernel_shape, **sliding(axes))


@converts("AveragePool")
def average_pool(
    ops: NodeOps,
    x: Value,
    *,
    auto_pad: str,
    count_include_pad: int,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Value:
    axes = _geometry(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return averaged(ops, x, axes, bool(count_include_pad))


@converts("GlobalAveragePool")
def global_average_pool(ops: NodeOps, x: Value) -> Value:
    return ops.emit(P.reduce_mean, x, axes=_spatial_axes(x))


@converts("GlobalMaxPool")
def global_max_pool(ops: NodeOps, x: Value) -> Value:
    return ops.emit(P.reduce_max, x, axes=_spatial_axes(x))
