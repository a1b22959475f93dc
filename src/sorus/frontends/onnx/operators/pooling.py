"""Pooling and its inverse, and the normalization over a window of channels."""

import math

from sorus import primitives as P
from sorus.errors import ExecutionIndexError, ModelError, UnsupportedError
from sorus.frontends.compose.convolution import max_pool_places
from sorus.frontends.compose.indexing import flat_places, flattened, with_shape
from sorus.frontends.compose.terms import cast, check, counting, magnitude, reshaped
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.operators.windows import Ints, geometry, spatial_axes
from sorus.frontends.onnx.registry import converts
from sorus.frontends.windows import Axis, averaged, sliding
from sorus.ir import dims
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply

#: Finding the greatest element of a window takes a table of its places.
_MAX_INDEXED_WINDOW = 1 << 22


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
) -> list[Value]:
    axes = geometry(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    maxima = ops.emit(P.pool, x, reduction="max", window=kernel_shape, **sliding(axes))
    if ops.output_count == 1:
        return [maxima]
    if math.prod(kernel_shape) > _MAX_INDEXED_WINDOW:
        raise UnsupportedError("the output Indices needs a window of at most 2**22 elements")
    planes, order = x.shape[0] * x.shape[1], -1 if storage_order else 1
    plane = reshaped(counting(ops, planes), (*x.shape[:2], *(1,) * len(axes)))
    places = [plane.value, *max_pool_places(ops, x, axes)[::order]]
    return [maxima, flat_places(ops, places, [planes, *x.shape[2:][::order]])]


@converts("MaxUnpool")
def max_unpool(
    ops: NodeOps,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Value:
    axes = geometry(x, kernel_shape, strides, (), pads, "")
    sizes = [(a.size - 1) * a.stride + a.span - a.low - a.high for a in axes]
    shape = ops.shape_from(output_shape) if output_shape else (*x.shape[:2], *sizes)
    if len(shape) != x.rank:
        raise ModelError(f"output_shape has {len(shape)} entries, and needs {x.rank}")
    indices = with_shape(ops, indices, x.shape, "the indices")
    check(Term(ops, indices) >= 0, ExecutionIndexError, "an index is negative")
    zeros = flattened(ops, ops.broadcast(ops.scalar(0, x.dtype), shape))
    return ops.reshape(ops.emit(P.scatter, zeros, indices, x, axis=0, add=False), shape)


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
    axes = geometry(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return averaged(ops, x, axes, bool(count_include_pad))


@converts("GlobalAveragePool")
def global_average_pool(ops: NodeOps, x: Value) -> Value:
    return ops.emit(P.reduce_mean, x, axes=spatial_axes(x))


@converts("GlobalMaxPool")
def global_max_pool(ops: NodeOps, x: Value) -> Value:
    return ops.emit(P.reduce_max, x, axes=spatial_axes(x))


def _sums(x: Term, axes: list[Axis]) -> Term:
    window = tuple(axis.window for axis in axes)
    return x.emit(P.pool, reduction="sum", window=window, **sliding(axes))


def _powers(ops: NodeOps, x: Value, p: int) -> Term:
    if p < 1:
        raise ModelError(f"p must be positive, not {p}")
    return apply(P.pow_, magnitude(Term(ops, ops.cast(x, accumulator(x.dtype)))), p)


def _root(x: Term, p: int) -> Term:
    return apply(P.sqrt, x) if p == 2 else apply(P.pow_, x, 1 / p)


@converts("LpPool")
def lp_pool(
    ops: NodeOps,
    x: Value,
    *,
    auto_pad: str,
    p: int,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Value:
    axes = geometry(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return cast(_root(_sums(_powers(ops, x, p), axes), p), x.dtype).value


@converts("GlobalLpPool")
def global_lp_pool(ops: NodeOps, x: Value, *, p: int) -> Value:
    total = _powers(ops, x, p).emit(P.reduce_sum, axes=spatial_axes(x))
    return cast(_root(total, p), x.dtype).value


@converts("LRN")
def local_response_norm(
    ops: NodeOps, x: Value, *, alpha: float, beta: float, bias: float, size: int
) -> Value:
    if x.rank < 2 or size < 1:
        raise ModelError(f"{x.type} has no window of {size} channels")
    channels, places = x.shape[1], dims.product(x.shape[2:])
    if 0 in x.shape:
        return x
    # A window needn't reach further than the other end.
    low, high = (min(n, dims.bounds(channels)[1] - 1) for n in ((size - 1) // 2, size // 2))
    values = Term(ops, ops.cast(x, accumulator(x.dtype)))
    rows = reshaped(values * values, (x.shape[0], 1, channels, places))
    axes = geometry(rows.value, (low + 1 + high, 1), (), (), (low, 0, high, 0), "")
    base = reshaped(_sums(rows, axes), x.shape) * (alpha / size) + bias
    # The usual exponent is much faster by square roots.
    root = apply(P.sqrt, base)
    divisor = root * apply(P.sqrt, root) if beta == 0.75 else apply(P.pow_, base, beta)
    return cast(values / divisor, x.dtype).value
