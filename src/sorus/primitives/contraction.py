"""Matrix products, convolution, pooling and attention: the operations with loops of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import FLOATS, NUMBERS, Array, DType, accumulator, extremes, i32
from sorus.ir.graph import Value
from sorus.ir.primitive import PRIMITIVES, Checks, Fusion, Primitive, Sample, describe
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives import movement as M
from sorus.primitives.movement import padded
from sorus.primitives.reduction import reduce_min, reduce_sum
from sorus.primitives.rules import Batch, Term, apply, move_axis, over_leading_axes, zeros
from sorus.primitives.shapes import implicit_broadcast, with_size

if TYPE_CHECKING:
    from sorus.primitives.ops import Ops


def _product_shape(checks: Checks, a: Shape, b: Shape) -> Shape:
    checks.that(min(len(a), len(b)) >= 2, "matrices have at least two axes")
    checks.equal(a[-1], b[-2], "can't multiply ", *describe(a), " by ", *describe(b))
    return (*implicit_broadcast(checks, a[:-2], b[:-2]), a[-2], b[-1])


def _widened(x: Array) -> Array:
    return x.astype(accumulator(x.dtype), copy=False)


def _matmul_gradient(ops: Ops, g: Value, result: Value, a: Value, b: Value) -> list[Value]:
    swapped = ops.swap_last_axes

    def rows(x: Value) -> Value:
        return ops.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))

    def summed_over_rows(x: Value, y: Value, target: Value) -> Value:
        # For one matrix, the batch is just more rows, and needs no sum of its own.
        if dims.product(target.shape[:-2]) == 1:
            x, y = rows(x), rows(y)
        return ops.emit(matmul, swapped(x), y)

    return [summed_over_rows(swapped(g), swapped(b), a), summed_over_rows(a, g, b)]


matmul = Primitive(
    "matmul",
    ("a", "b"),
    lambda checks, a, b: TensorType(a.dtype, _product_shape(checks, a.shape, b.shape)),
    lambda a, b: np.matmul(_widened(a), _widened(b)).astype(a.dtype),
    dtypes=NUMBERS,
    fusion=Fusion.ANCHOR,
    gradient=_matmul_gradient,
    batching=over_leading_axes,
    flops=lambda a, b, result: 2 * result.size * a.shape[-1],
    samples=[
        Sample([(13, 21), (21, 35)]),
        Sample([(2, 1, 5, 4), (3, 4, 7)]),
        Sample([(4, 0), (0, 4)]),
    ],
)

_WINDOW_ATTRS = ("strides", "dilations", "low", "high")


def _window_counts(
    checks: Checks,
    sizes: Shape,
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Shape,
    high: Shape,
) -> Shape:
    """How many windows fit along each spatial axis."""
    lengths = {len(item) for item in (sizes, window, strides, dilations, low, high)}
    checks.that(len(lengths) == 1, f"each of the {len(sizes)} spatial axes needs one entry")
    checks.that(
        all(isinstance(n, int) and n > 0 for n in (*window, *strides, *dilations)),
        "window sizes, strides and dilations must be fixed and positive",
    )
    counts = []
    for axis, size in enumerate(sizes):
        checks.at_least(dims.minimum(low[axis], high[axis]), 0, "the padding is negative")
        span = (window[axis] - 1) * dilations[axis] + 1
        room = size + low[axis] + high[axis]
        checks.at_least(room, span, "a window of ", span, " doesn't fit a padded size of ", room)
        counts.append((room - span) // strides[axis] + 1)
    return tuple(counts)


def _windows(
    x: Array,
    filler: Any,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    low: Sequence[int],
    high: Sequence[int],
) -> Array:
    """`x` with the axes N, C, places..., window..."""
    x = padded(x, filler, low=(0, 0, *low), high=(0, 0, *high))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    return view[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]


def _window_places(ops: Ops, count: Dim, size: Dim, stride: int, dilation: int) -> Value:
    """For each element of a window and each window, its index along one padded axis."""
    within = ops.apply(E.mul, ops.unsqueeze(ops.emit(M.iota, size=size), [1]), dilation)
    return ops.apply(E.add, within, ops.apply(E.mul, ops.emit(M.iota, size=count), stride))


def _patches(
    ops: Ops, x: Value, filler: float, counts: Shape, window: Shape, attrs: dict[str, Any]
) -> list[Value]:
    """Padded `x`, and then what each gather makes of it. The last has the axes N, C, and for each
    spatial axis, the place in the window and the window."""
    low, high = (0, 0, *attrs["low"]), (0, 0, *attrs["high"])
    stages = [ops.emit(M.pad, x, ops.scalar(filler, x.dtype), low=low, high=high)]
    axes = zip(counts, window, attrs["strides"], attrs["dilations"], strict=True)
    for axis, spacing in enumerate(axes):
        stages.append(
            ops.emit(M.gather, stages[-1], _window_places(ops, *spacing), axis=2 + 2 * axis)
        )
    return stages


def _conv_type(
    checks: Checks, x: TensorType, w: TensorType, *, groups: int, **window: Any
) -> TensorType:
    checks.that(x.rank == w.rank >= 3, "the input and the weights need the same rank, at least 3")
    checks.that(w.is_static, "the weights need a fixed shape")
    checks.that(groups > 0 and w.shape[0] % groups == 0, f"the filters don't form {groups} groups")
    channels = w.shape[1] * groups
    checks.equal(x.shape[1], channels, "expected ", channels, " channels, got ", x.shape[1])
    counts = _window_counts(checks, x.shape[2:], w.shape[2:], **window)
    return TensorType(x.dtype, (x.shape[0], w.shape[0], *counts))


def _conv(x: Array, w: Array, *, groups: int, **window: Any) -> Array:
    spatial = x.ndim - 2
    patches = np.split(_windows(_widened(x), 0, w.shape[2:], **window), groups, 1)
    summed = [1, *range(2 + spatial, 2 + 2 * spatial)], list(range(1, w.ndim))
    filters = np.split(_widened(w), groups)
    parts = [np.tensordot(a, b, summed) for a, b in zip(patches, filters, strict=True)]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1).astype(x.dtype)


def _conv_gradient(
    ops: Ops, g: Value, result: Value, x: Value, w: Value, *, groups: int, **attrs: Any
) -> list[Value | None]:
    if 0 in (x.type.size, w.type.size):
        return [None, None]
    (count, _, *counts), (filters, channels, *window) = g.shape, w.shape
    spatial, per_group = len(window), filters // groups
    ones, none = (1,) * spatial, (0,) * spatial

    # For `x`: spread `g` out by the strides, and convolve it with the filters turned around.
    reach = [(size - 1) * step for size, step in zip(window, attrs["dilations"], strict=True)]
    seen = [size + more for size, more in zip(x.shape[2:], reach, strict=True)]
    room = map(dims.total, zip(attrs["low"], seen, attrs["high"], strict=True))
    spread = zeros(ops, TensorType(g.dtype, (count, filters, *room)))
    spread = ops.emit(
        M.update_slice, spread, g, starts=(0, 0, *reach), steps=(1, 1, *attrs["strides"])
    )
    spread = ops.emit(
        M.slice_,
        spread,
        starts=(0, 0, *attrs["low"]),
        shape=(count, filters, *seen),
        steps=(1, 1, *ones),
    )
    turned = move_axis(ops, ops.reshape(w, (groups, per_group, channels, *window)), 1, 2)
    turned = ops.reshape(turned, (groups * channels, per_group, *window))
    for axis, size in enumerate(window, 2):
        turned = ops.slice_axis(turned, axis, size - 1, size, -1)
    by_x = ops.emit(
        conv, spread, turned, **attrs | {"strides": ones, "low": none, "high": none}, groups=groups
    )

    # For `w`: one matrix product for each group, over the batch and all windows.
    patches = _patches(ops, x, 0, tuple(counts), tuple(window), attrs)[-1]
    patches = ops.transpose(patches, [1, *range(2, patches.rank, 2), 0, *range(3, patches.rank, 2)])
    depth = count * dims.product(counts)
    patches = ops.reshape(patches, (groups, channels * dims.product(window), depth))
    rows = ops.reshape(move_axis(ops, g, 0, 1), (groups, per_group, depth))
    return [by_x, ops.reshape(ops.emit(matmul, rows, ops.swap_last_axes(patches)), w.shape)]


def _batch_as_images(ops: Ops, batch: Batch, x: Value, *rest: Value, **attrs: Any) -> Value:
    images = ops.reshape(x, (batch.size * x.shape[1], *x.shape[2:]))
    result = ops.emit(batch.op, images, *rest, **attrs)
    return ops.reshape(result, (*x.shape[:2], *result.shape[1:]))


def _conv_batching(ops: Ops, batch: Batch, x: Value, w: Value, **attrs: Any) -> Value | None:
    if not batch.flags[1]:
        return _batch_as_images(ops, batch, x, w, **attrs)
    if not isinstance(batch.size, int) or batch.size == 0:
        return None  # The batch becomes more groups, and their number is fixed.
    (x,) = batch.filled(ops, [x])
    x = ops.reshape(move_axis(ops, x, 0, 1), (x.shape[1], batch.size * x.shape[2], *x.shape[3:]))
    filters = ops.reshape(w, (batch.size * w.shape[1], *w.shape[2:]))
    result = ops.emit(conv, x, filters, **attrs | {"groups": attrs["groups"] * batch.size})
    return move_axis(ops, ops.reshape(result, (x.shape[0], *w.shape[:2], *result.shape[2:])), 1, 0)


def _window(rank: int, stride: int, dilation: int, low: int, high: int) -> dict[str, Any]:
    amounts = zip(_WINDOW_ATTRS, (stride, dilation, low, high), strict=True)
    return {name: (amount,) * rank for name, amount in amounts}


#: Cross-correlation of N, C, spatial... with filters M, C/groups, window..., over zero padding.
conv = Primitive(
    "conv",
    ("x", "w"),
    _conv_type,
    _conv,
    attrs=(*_WINDOW_ATTRS, "groups"),
    dtypes=FLOATS,
    fusion=Fusion.ANCHOR,
    gradient=_conv_gradient,
    batching=_conv_batching,
    flops=lambda x, w, result, **_: 2 * result.size * dims.product(w.shape[1:]),
    samples=[
        Sample([(2, 3, 9, 8), (5, 3, 3, 2)], _window(2, 2, 1, 1, 2) | {"groups": 1}),
        Sample([(1, 16, 7, 7), (32, 16, 3, 3)], _window(2, 1, 2, 2, 2) | {"groups": 1}),
        Sample([(2, 6, 11), (4, 3, 3)], _window(1, 1, 1, 0, 0) | {"groups": 2}),
        Sample([(1, 16, 6, 5), (16, 1, 3, 3)], _window(2, 1, 1, 1, 1) | {"groups": 16}),
    ],
)


def pool_filler(reduction: str, dtype: DType) -> float:
    """What a pooling's padding holds."""
    return extremes(dtype)[0] if reduction == "max" else 0


def _pool_type(checks: Checks, x: TensorType, *, reduction: str, **window: Any) -> TensorType:
    checks.that(x.rank >= 3, "the input needs at least 3 axes")
    checks.that(reduction in ("max", "sum"), 'the reduction must be "max" or "sum"')
    return TensorType(x.dtype, (*x.shape[:2], *_window_counts(checks, x.shape[2:], **window)))


def _pool(x: Array, *, reduction: str, **window: Any) -> Array:
    patches = _windows(_widened(x), pool_filler(reduction, x.dtype), **window)
    combine = np.max if reduction == "max" else np.sum
    return np.asarray(combine(patches, tuple(range(x.ndim, patches.ndim)))).astype(x.dtype)


def _pool_gradient(
    ops: Ops, g: Value, result: Value, x: Value, *, reduction: str, window: Shape, **attrs: Any
) -> list[Value]:
    stages = _patches(ops, x, pool_filler(reduction, x.dtype), g.shape[2:], window, attrs)
    patches = Term(ops, stages[-1])
    within = tuple(range(2, stages[-1].rank, 2))
    g = ops.unsqueeze(g, within)
    if reduction == "max":
        # The first of equal elements takes it all, as in PyTorch and JAX.
        size = dims.evaluate(dims.product(window), {})
        order = ops.reshape(ops.emit(M.iota, size=size), [n for side in window for n in (side, 1)])
        rank = Term(ops, ops.cast(order, i32))
        largest = patches.equals(Term(ops, ops.unsqueeze(result, within)))
        chosen = apply(E.where, largest | apply(E.not_equal, patches, patches), rank, size)
        g = ops.apply(E.where, rank.equals(chosen.emit(reduce_min, axes=within)).value, g, 0)
    g = ops.broadcast(g, patches.value.shape)
    for stage in reversed(stages[1:]):
        assert stage.node is not None
        source, places = stage.node.inputs
        g = ops.emit(M.scatter, zeros(ops, source.type), places, g, **stage.node.attrs, add=True)
    return [ops.emit(M.slice_, g, starts=(0, 0, *attrs["low"]), shape=x.shape, steps=(1,) * x.rank)]


pool = Primitive(
    "pool",
    ("x",),
    _pool_type,
    _pool,
    attrs=("reduction", "window", *_WINDOW_ATTRS),
    gradient=_pool_gradient,
    batching=_batch_as_images,
    dtypes=NUMBERS,
    fusion=Fusion.ANCHOR,
    samples=[
        Sample([(2, 16, 9, 8)], _window(2, 2, 1, 1, 1) | {"reduction": "max", "window": (3, 3)}),
        Sample([(1, 3, 20)], _window(1, 3, 2, 0, 4) | {"reduction": "sum", "window": (4,)}),
    ],
)


def _attention_type(
    checks: Checks, q: TensorType, k: TensorType, v: TensorType, *bias: TensorType, scale: float
) -> TensorType:
    checks.that(k.rank >= 2, "the keys need at least two axes")
    scores = _product_shape(checks, q.shape, (*k.shape[:-2], k.shape[-1], k.shape[-2]))
    biased = implicit_broadcast(checks, scores, *(type_.shape for type_ in bias))
    checks.that(biased == scores, "the bias must broadcast to the scores")
    return TensorType(q.dtype, _product_shape(checks, scores, v.shape))


def _attention(q: Array, k: Array, v: Array, *bias: Array, scale: float) -> Array:
    scores = _widened(q) @ _widened(k).swapaxes(-1, -2) * scale + sum(map(_widened, bias))
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(-1, keepdims=True) @ _widened(v), q.dtype)


def _attention_gradient(
    ops: Ops, g: Value, result: Value, q: Value, k: Value, v: Value, *bias: Value, scale: float
) -> list[Value]:
    def product(a: Value, b: Value) -> Value:
        return ops.emit(matmul, a, b)

    dtype, swapped = g.dtype, ops.swap_last_axes
    g, result, q, k, v = (ops.cast(x, accumulator(dtype)) for x in (g, result, q, k, v))
    scores = ops.apply(E.mul, product(q, swapped(k)), scale)
    for term in bias:
        scores = ops.apply(E.add, scores, ops.cast(term, scores.dtype))
    # By name, since softmax is built on `Ops`, which is built on this file.
    weights = ops.emit(PRIMITIVES["softmax"], scores, axes=(scores.rank - 1,))
    expected = ops.emit(reduce_sum, ops.apply(E.mul, g, result), axes=(g.rank - 1,))
    by_weights = ops.reshape(product(g, swapped(v)), with_size(g.shape, g.rank - 1, k.shape[-2]))
    by_scores = ops.apply(E.mul, weights, ops.apply(E.sub, by_weights, expected))
    by_q = ops.apply(E.mul, product(by_scores, k), scale)
    by_k = ops.apply(E.mul, product(swapped(by_scores), q), scale)
    cotangents = [by_q, by_k, product(swapped(weights), g), *[by_scores] * len(bias)]
    return [ops.cast(cotangent, dtype) for cotangent in cotangents]


def _attention_batching(ops: Ops, batch: Batch, *inputs: Value, scale: float) -> Value:
    # A bias can't add axes to the scores, so the queries bring the batch.
    inputs = (*batch.filled(ops, inputs[:1]), *inputs[1:])
    aligned = batch._replace(flags=(True, *batch.flags[1:])).aligned(ops, inputs)
    return ops.emit(attention, *aligned, scale=scale)


#: softmax(q @ kᵀ * scale + bias) @ v, with keys and values one to a row.
attention = Primitive(
    "attention",
    ("q", "k", "v", "bias?"),
    _attention_type,
    _attention,
    attrs=("scale",),
    dtypes=FLOATS,
    gradient=_attention_gradient,
    batching=_attention_batching,
    flops=lambda q, k, v, *rest, scale: (
        2 * dims.product(rest[-1].shape[:-1]) * k.shape[-2] * (k.shape[-1] + v.shape[-1])
    ),
    samples=[
        Sample([(2, 3, 7, 8), (2, 3, 19, 8), (2, 3, 19, 20), (2, 1, 1, 19)], {"scale": 0.3}),
        Sample([(2, 31, 5), (1, 4, 5), (4, 3), (31, 1)], {"scale": -0.5}),
        Sample([(3, 4), (0, 4), (0, 2)], {"scale": 1.0}),
    ],
)
