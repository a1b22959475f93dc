"""Pooling and its transpose.

A *choice* holds one place of each window, counted in row-major order. Max pooling is the sum over
each window of just its "argmax", and its gradient is that sum's.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sorus.ir.dims import Shape
from sorus.ir.dtypes import NUMBERS, Array, DType, extremes, i32
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample
from sorus.ir.types import TensorType
from sorus.primitives.rules import Batch
from sorus.primitives.sharding import PLANES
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


def pool_filler(reduction: str, dtype: DType) -> float:
    """What a pooling's padding holds."""
    return 0 if reduction == "sum" else extremes(dtype)[0]


def _pool_type(
    checks: Checks, x: TensorType, *choice: TensorType, reduction: str, **attrs: Any
) -> TensorType:
    checks.that(x.rank >= 3, "the input needs at least 3 axes")
    checks.that(reduction in ("max", "argmax", "sum"), "the reduction must be max, argmax or sum")
    shape = (*x.shape[:2], *window_counts(checks, x.shape[2:], **attrs))
    if choice or reduction == "argmax":
        checks.that(math.prod(attrs["window"]) < 1 << 31, "the window has too many places")
    for type_ in choice:
        checks.that(reduction == "sum" and type_.dtype == i32, "a choice is i32, and for a sum")
        check_sizes(checks, "the choice", type_.shape, shape)
    return TensorType(i32 if reduction == "argmax" else x.dtype, shape)


def _unpool_type(
    checks: Checks, g: TensorType, *choice: TensorType, sizes: Shape, **attrs: Any
) -> TensorType:
    x = TensorType(g.dtype, (*g.shape[:2], *sizes))
    checks.shape(x.shape)
    pooled = _pool_type(checks, x, *choice, reduction="sum", **attrs)
    check_sizes(checks, "the input", g.shape, pooled.shape)
    return x


def _chosen(patches: Array, *choice: Array) -> Array:
    """`patches`, whose last axis is the window, with zeros at the places not chosen."""
    for places in choice:
        patches = np.where(places[..., None] == np.arange(patches.shape[-1]), patches, 0)
    return patches


def _pool(x: Array, *choice: Array, reduction: str, **attrs: Any) -> Array:
    patches = windows_of(widened(x), pool_filler(reduction, x.dtype), **attrs)
    if choice or reduction == "argmax":
        patches = patches.reshape(*patches.shape[: x.ndim], math.prod(attrs["window"]))
    if reduction == "argmax":
        return np.asarray(patches.argmax(-1), i32)
    combine = np.max if reduction == "max" else np.sum
    pooled = combine(_chosen(patches, *choice), tuple(range(x.ndim, patches.ndim)))
    return np.asarray(pooled).astype(x.dtype)


def _unpool(g: Array, *choice: Array, window: tuple[int, ...], **attrs: Any) -> Array:
    patches = np.broadcast_to(widened(g)[..., None], (*g.shape, math.prod(window)))
    return overlaid(_chosen(patches, *choice).reshape(*g.shape, *window), **attrs).astype(g.dtype)


def _pool_gradient(
    ops: Ops, g: Value, result: Value, x: Value, *given: Value, reduction: str, **attrs: Any
) -> list[Value | None]:
    # The first of equal elements takes it all, as in PyTorch and JAX.
    choice = [ops.emit(pool, x, reduction="argmax", **attrs)] if reduction == "max" else given
    return [ops.emit(unpool, g, *choice, sizes=x.shape[2:], **attrs), *[None] * len(given)]


def _unpool_gradient(
    ops: Ops, x: Value, result: Value, g: Value, *choice: Value, sizes: Shape, **attrs: Any
) -> list[Value | None]:
    return [ops.emit(pool, x, *choice, reduction="sum", **attrs), *[None] * len(choice)]


def _batching(ops: Ops, batch: Batch, *inputs: Value, **attrs: Any) -> Value:
    return batch_as_images(ops, batch, inputs, **attrs)


_SQUARE = sliding(2, 2, 1, 1, 1) | {"window": (3, 3)}
_LINE = sliding(1, 3, 2, 0, 4) | {"window": (4,)}
_CHOICE = {1: np.arange(18, dtype=i32).reshape(1, 3, 6) * 3 % 4}

#: A reduction over each window. An "argmax" gives the first NaN, or else the first largest.
pool = Primitive(
    "pool",
    ("x", "choice?"),
    _pool_type,
    _pool,
    attrs=("reduction", "window", *SLIDING),
    dtypes=NUMBERS,
    free_inputs=("choice",),
    fusion=Fusion.ANCHOR,
    folds=False,
    gradient=_pool_gradient,
    batching=_batching,
    sharding=PLANES,
    samples=[
        Sample([(2, 16, 9, 8)], _SQUARE | {"reduction": "max"}),
        Sample([(1, 3, 20)], _LINE | {"reduction": "sum"}),
        Sample([(1, 3, 20)], _LINE | {"reduction": "argmax"}),
        Sample([(1, 3, 20), (1, 3, 6)], _LINE | {"reduction": "sum"}, _CHOICE),
    ],
)

#: Adds each element of `g` to its window, or to its chosen place there, in zeros of `sizes`.
unpool = Primitive(
    "unpool",
    ("g", "choice?"),
    _unpool_type,
    _unpool,
    attrs=("window", *SLIDING, "sizes"),
    dtypes=NUMBERS,
    free_inputs=("choice",),
    fusion=Fusion.ANCHOR,
    folds=False,
    gradient=_unpool_gradient,
    batching=_batching,
    sharding=PLANES,
    samples=[
        Sample([(2, 16, 5, 4)], _SQUARE | {"sizes": (9, 8)}),
        Sample([(1, 3, 6), (1, 3, 6)], _LINE | {"sizes": (20,)}, _CHOICE),
    ],
)
