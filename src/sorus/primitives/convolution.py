"""Convolution and its two transposes.

The sum of `conv(x, w) * g` is linear in each of the three. The three primitives are its
derivatives by `g`, `x` and `w`, so the gradients of each are the other two.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import FLOATS, Array
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample, Sharding
from sorus.ir.types import TensorType
from sorus.primitives.rules import Batch, move_axis
from sorus.primitives.sharding import Along, Loop, Shapes, labelled
from sorus.primitives.windows import (
    SLIDING,
    batch_as_images,
    check_sizes,
    overlaid,
    sliding,
    widened,
    window_counts,
    windows_of,
)

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops


def _conv_type(
    checks: Checks, x: TensorType, w: TensorType, *, groups: int, **attrs: Any
) -> TensorType:
    checks.that(x.rank == w.rank >= 3, "the input and the weights need the same rank, at least 3")
    checks.that(w.is_static, "the weights need a fixed shape")
    checks.that(groups > 0 and w.shape[0] % groups == 0, f"the filters don't form {groups} groups")
    channels = w.shape[1] * groups
    checks.equal(x.shape[1], channels, "expected ", channels, " channels, got ", x.shape[1])
    counts = window_counts(checks, x.shape[2:], w.shape[2:], **attrs)
    return TensorType(x.dtype, (x.shape[0], w.shape[0], *counts))


def _transpose_type(
    checks: Checks, g: TensorType, w: TensorType, *, sizes: Shape, **attrs: Any
) -> TensorType:
    checks.that(g.rank == w.rank >= 3, "the input and the weights need the same rank, at least 3")
    x = TensorType(g.dtype, (g.shape[0], w.shape[1] * attrs["groups"], *sizes))
    checks.shape(x.shape)
    check_sizes(checks, "the input", g.shape, _conv_type(checks, x, w, **attrs).shape)
    return x


def _filters_type(
    checks: Checks, x: TensorType, g: TensorType, *, shape: Shape, **attrs: Any
) -> TensorType:
    w = TensorType(x.dtype, shape)
    checks.shape(shape)
    check_sizes(checks, "the gradient", g.shape, _conv_type(checks, x, w, **attrs).shape)
    return w


def _conv(x: Array, w: Array, *, groups: int, **attrs: Any) -> Array:
    patches = np.split(windows_of(widened(x), 0, w.shape[2:], **attrs), groups, 1)
    summed = [1, *range(x.ndim, 2 * x.ndim - 2)], list(range(1, w.ndim))
    filters = np.split(widened(w), groups)
    parts = [np.tensordot(a, b, summed) for a, b in zip(patches, filters, strict=True)]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1).astype(x.dtype)


def _transpose(g: Array, w: Array, *, groups: int, **attrs: Any) -> Array:
    pairs = zip(np.split(widened(g), groups, 1), np.split(widened(w), groups), strict=True)
    parts = [np.moveaxis(np.tensordot(a, b, (1, 0)), g.ndim - 1, 1) for a, b in pairs]
    return overlaid(np.concatenate(parts, 1), **attrs).astype(g.dtype)


def _filters(x: Array, g: Array, *, shape: tuple[int, ...], groups: int, **attrs: Any) -> Array:
    patches = np.split(windows_of(widened(x), 0, shape[2:], **attrs), groups, 1)
    summed = [0, *range(2, x.ndim)]
    pairs = zip(np.split(widened(g), groups, 1), patches, strict=True)
    return np.concatenate([np.tensordot(a, b, (summed, summed)) for a, b in pairs]).astype(x.dtype)


def _by_image(ops: Ops, g: Value, w: Value, x: Value, attrs: dict[str, Any]) -> Value:
    return ops.emit(conv_transpose, g, w, sizes=x.shape[2:], **attrs)


def _conv_gradient(
    ops: Ops, g: Value, result: Value, x: Value, w: Value, **attrs: Any
) -> list[Value]:
    # The weights are read for the last time before their gradient exists, which can then be
    # applied to them in place.
    return [_by_image(ops, g, w, x, attrs), ops.emit(conv_filters, x, g, shape=w.shape, **attrs)]


def _transpose_gradient(
    ops: Ops, x: Value, result: Value, g: Value, w: Value, *, sizes: Shape, **attrs: Any
) -> list[Value]:
    return [ops.emit(conv, x, w, **attrs), ops.emit(conv_filters, x, g, shape=w.shape, **attrs)]


def _filters_gradient(
    ops: Ops, w: Value, result: Value, x: Value, g: Value, *, shape: Shape, **attrs: Any
) -> list[Value]:
    return [_by_image(ops, g, w, x, attrs), ops.emit(conv, x, w, **attrs)]


def _is_fixed(batch: Batch) -> bool:
    """Whether the batch can become more groups, whose number is fixed."""
    return isinstance(batch.size, int) and batch.size > 0


def _as_channels(ops: Ops, x: Value) -> Value:
    size, count, channels, *rest = x.shape
    return ops.reshape(move_axis(ops, x, 0, 1), (count, size * channels, *rest))


def _image_batching(ops: Ops, batch: Batch, x: Value, w: Value, **attrs: Any) -> Value | None:
    if not batch.flags[1]:
        return batch_as_images(ops, batch, [x], w, **attrs)
    if not _is_fixed(batch):
        return None
    images = _as_channels(ops, *batch.filled(ops, [x]))
    filters = ops.reshape(w, (batch.size * w.shape[1], *w.shape[2:]))
    result = ops.emit(batch.op, images, filters, **attrs | {"groups": attrs["groups"] * batch.size})
    count, channels, *rest = result.shape
    apart = ops.reshape(result, (count, batch.size, channels // batch.size, *rest))
    return move_axis(ops, apart, 1, 0)


def _filters_batching(
    ops: Ops, batch: Batch, *inputs: Value, shape: Shape, groups: int, **attrs: Any
) -> Value | None:
    if not _is_fixed(batch):
        return None
    x, g = (_as_channels(ops, value) for value in batch.filled(ops, inputs))
    stacked = (batch.size * shape[0], *shape[1:])
    result = ops.emit(conv_filters, x, g, shape=stacked, groups=groups * batch.size, **attrs)
    return ops.reshape(result, (batch.size, *shape))


def _sharding(roles: str) -> Sharding:
    """`roles` has x, w and g, in the order of the inputs and the result."""

    def loops(shapes: Shapes, *, groups: int, **_: Any) -> Iterator[Loop]:
        into, out = ("in", "out") if groups == 1 else (None, None)
        rest = [None] * (len(shapes[0]) - 2)
        labels = {"x": ("image", into), "w": (out, into), "g": ("image", out)}
        yield from labelled(shapes, [(*labels[role], *rest) for role in roles])
        yield Loop(groups, tuple(Along(0 if role == "w" else 1) for role in roles))

    def resized(whole: Shapes, part: Shapes, **_: Any) -> dict[str, Any]:
        x, w = (part[roles.index(role)] for role in "xw")
        return {"groups": x[1] // w[1]} | ({"shape": w} if roles[-1] == "w" else {})

    return Sharding(loops, resized)


def _flops(g: TensorType, w: TensorType) -> Dim:
    return 2 * g.size * dims.product(w.shape[1:])


#: The shapes of `x`, `w` and `g`, and the attributes.
_USES: list[tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...], dict[str, Any]]] = [
    ((2, 3, 9, 8), (5, 3, 3, 2), (2, 5, 5, 5), sliding(2, 2, 1, 1, 2) | {"groups": 1}),
    ((1, 16, 7, 7), (32, 16, 3, 3), (1, 32, 7, 7), sliding(2, 1, 2, 2, 2) | {"groups": 1}),
    ((2, 6, 11), (4, 3, 3), (2, 4, 9), sliding(1, 1, 1, 0, 0) | {"groups": 2}),
    ((1, 16, 6, 5), (16, 1, 3, 3), (1, 16, 6, 5), sliding(2, 1, 1, 1, 1) | {"groups": 16}),
]

#: Cross-correlation of N, C, spatial... with filters M, C/groups, window..., over zero padding.
conv = Primitive(
    "conv",
    ("x", "w"),
    _conv_type,
    _conv,
    attrs=(*SLIDING, "groups"),
    dtypes=FLOATS,
    fusion=Fusion.ANCHOR,
    folds=False,
    gradient=_conv_gradient,
    batching=_image_batching,
    sharding=_sharding("xwg"),
    flops=lambda x, w, g, **_: _flops(g, w),
    samples=[Sample([x, w], attrs) for x, w, _, attrs in _USES],
)

#: The gradient of `conv` by an input with the spatial `sizes`, given its result's gradient `g`.
conv_transpose = Primitive(
    "conv_transpose",
    ("g", "w"),
    _transpose_type,
    _transpose,
    attrs=(*SLIDING, "groups", "sizes"),
    dtypes=FLOATS,
    fusion=Fusion.ANCHOR,
    folds=False,
    gradient=_transpose_gradient,
    batching=_image_batching,
    sharding=_sharding("gwx"),
    flops=lambda g, w, x, **_: _flops(g, w),
    samples=[Sample([g, w], attrs | {"sizes": x[2:]}) for x, w, g, attrs in _USES],
)

#: The gradient of `conv` by filters of this `shape`.
conv_filters = Primitive(
    "conv_filters",
    ("x", "g"),
    _filters_type,
    _filters,
    attrs=(*SLIDING, "groups", "shape"),
    dtypes=FLOATS,
    fusion=Fusion.ANCHOR,
    folds=False,
    gradient=_filters_gradient,
    batching=_filters_batching,
    sharding=_sharding("xgw"),
    flops=lambda x, g, w, **_: _flops(g, w),
    samples=[Sample([x, g], attrs | {"shape": w}) for x, w, g, attrs in _USES],
)
