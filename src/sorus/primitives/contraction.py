"""Matrix products, convolution, pooling and attention: the operations with loops of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sorus.ir import dims
from sorus.ir.dims import Dim, Shape
from sorus.ir.dtypes import FLOATS, NUMBERS, Array, DType, accumulator, extremes
from sorus.ir.primitive import Checks, Fusion, Primitive, Sample, describe
from sorus.ir.types import TensorType
from sorus.primitives.movement import padded
from sorus.primitives.shapes import implicit_broadcast


def _product_shape(checks: Checks, a: Shape, b: Shape) -> Shape:
    checks.that(min(len(a), len(b)) >= 2, "matrices have at least two axes")
    checks.equal(a[-1], b[-2], "can't multiply ", *describe(a), " by ", *describe(b))
    return (*implicit_broadcast(checks, a[:-2], b[:-2]), a[-2], b[-1])


def _widened(x: Array) -> Array:
    return x.astype(accumulator(x.dtype), copy=False)


matmul = Primitive(
    "matmul",
    ("a", "b"),
    lambda checks, a, b: TensorType(a.dtype, _product_shape(checks, a.shape, b.shape)),
    lambda a, b: np.matmul(_widened(a), _widened(b)).astype(a.dtype),
    dtypes=NUMBERS,
    fusion=Fusion.ANCHOR,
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


pool = Primitive(
    "pool",
    ("x",),
    _pool_type,
    _pool,
    attrs=("reduction", "window", *_WINDOW_ATTRS),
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


#: softmax(q @ kᵀ * scale + bias) @ v, with keys and values one to a row.
attention = Primitive(
    "attention",
    ("q", "k", "v", "bias?"),
    _attention_type,
    _attention,
    attrs=("scale",),
    dtypes=FLOATS,
    flops=lambda q, k, v, *rest, scale: (
        2 * dims.product(rest[-1].shape[:-1]) * k.shape[-2] * (k.shape[-1] + v.shape[-1])
    ),
    samples=[
        Sample([(2, 3, 7, 8), (2, 3, 19, 8), (2, 3, 19, 20), (2, 1, 1, 19)], {"scale": 0.3}),
        Sample([(2, 31, 5), (1, 4, 5), (4, 3), (31, 1)], {"scale": -0.5}),
        Sample([(3, 4), (0, 4), (0, 2)], {"scale": 1.0}),
    ],
)
