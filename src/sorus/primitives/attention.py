"""Attention and its gradient, each as one operation, so that no kernel need hold all the scores."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sorus.ir import dims
from sorus.ir.dims import Dim
from sorus.ir.dtypes import FLOATS, Array, accumulator
from sorus.ir.graph import Value
from sorus.ir.primitive import Checks, Primitive, Sample, Sharding, describe
from sorus.ir.types import TensorType
from sorus.primitives import elementwise as E
from sorus.primitives.contraction import matmul, product_shape
from sorus.primitives.movement import iota
from sorus.primitives.normalization import softmax
from sorus.primitives.ops import Ops
from sorus.primitives.reduction import reduce_max, reduce_sum
from sorus.primitives.rules import Batch
from sorus.primitives.shapes import implicit_broadcast
from sorus.primitives.sharding import Loop, Shapes, labelled
from sorus.primitives.windows import widened

_ATTRS = ("scale", "causal", "zero_masked", "zero_nan")


def _attention_type(
    checks: Checks, q: TensorType, k: TensorType, v: TensorType, *bias: TensorType, **_: Any
) -> TensorType:
    checks.that(k.rank >= 2, "the keys need at least two axes")
    scores = product_shape(checks, q.shape, (*k.shape[:-2], k.shape[-1], k.shape[-2]))
    biased = implicit_broadcast(checks, scores, *(type_.shape for type_ in bias))
    checks.that(biased == scores, "the bias must broadcast to the scores")
    return TensorType(q.dtype, product_shape(checks, scores, v.shape))


def _gradient_type(
    checks: Checks, q: TensorType, k: TensorType, v: TensorType, *rest: TensorType, **_: Any
) -> tuple[TensorType, ...]:
    g, *bias = rest
    result = _attention_type(checks, q, k, v, *bias)
    checks.that(g.rank >= 2, "the cotangent needs at least two axes")
    for axis in -2, -1:
        message = "the cotangent is ", *describe(g.shape), " for ", *describe(result.shape)
        checks.equal(g.shape[axis], result.shape[axis], *message)
    batch = implicit_broadcast(checks, result.shape[:-2], g.shape[:-2])
    return tuple(TensorType(q.dtype, (*batch, *x.shape[-2:])) for x in (q, k, v))


def _weights(
    q: Array, k: Array, bias: Sequence[Array], *, scale: float, causal: bool, **zeros: bool
) -> Array:
    scores = q @ k.swapaxes(-1, -2) * scale + sum(bias)
    if causal:
        scores = np.where(
            np.tri(scores.shape[-2], scores.shape[-1], dtype=np.bool_), scores, -np.inf
        )
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - peak)
    weights = weights / weights.sum(-1, keepdims=True)
    is_masked = zeros["zero_masked"] & (peak == -np.inf)
    return np.where(is_masked | (zeros["zero_nan"] & np.isnan(weights)), 0, weights)


def _attention(*inputs: Array, **attrs: Any) -> Array:
    q, k, v, *bias = map(widened, inputs)
    return np.asarray(_weights(q, k, bias, **attrs) @ v, inputs[0].dtype)


def _gradients(*inputs: Array, **attrs: Any) -> tuple[Array, ...]:
    q, k, v, g, *bias = map(widened, inputs)
    weights, by_weights = _weights(q, k, bias, **attrs), g @ v.swapaxes(-1, -2)
    expected = (weights * by_weights).sum(-1, keepdims=True)
    by_products = weights * (by_weights - expected) * attrs["scale"]
    by_v = weights.swapaxes(-1, -2) @ g
    by_v = np.broadcast_to(by_v, (*by_products.shape[:-2], *by_v.shape[-2:]))
    found = by_products @ k, by_products.swapaxes(-1, -2) @ q, by_v
    return tuple(by_x.astype(inputs[0].dtype, copy=False) for by_x in found)


def weights_of(
    ops: Ops, q: Value, k: Value, *bias: Value, scale: float, causal: bool, **zeros: bool
) -> Value:
    """The matrix that `attention` multiplies the values by, in simpler primitives."""
    scores = ops.apply(E.mul, ops.emit(matmul, q, ops.swap_last_axes(k)), scale)
    for term in bias:
        scores = ops.apply(E.add, scores, term)
    if causal:
        query, key = (ops.emit(iota, size=size) for size in scores.shape[-2:])
        is_seen = ops.apply(E.less_equal, key, ops.unsqueeze(query, [1]))
        scores = ops.apply(E.where, is_seen, scores, -math.inf)
    axes = (scores.rank - 1,)
    if zeros["zero_nan"]:
        weights = ops.emit(softmax, scores, axes=axes)
        return ops.apply(E.where, ops.apply(E.not_equal, weights, weights), 0, weights)
    if not zeros["zero_masked"]:
        return ops.emit(softmax, scores, axes=axes)
    is_masked = ops.apply(E.equal, ops.emit(reduce_max, scores, axes=axes), -math.inf)
    weights = ops.emit(softmax, ops.apply(E.where, is_masked, 0, scores), axes=axes)
    return ops.apply(E.where, is_masked, 0, weights)


def _weights_and_score_gradient(
    ops: Ops, inputs: Sequence[Value], **attrs: Any
) -> tuple[Value, Value]:
    q, k, v, g, *bias = inputs
    weights = weights_of(ops, q, k, *bias, **attrs)
    by_weights = ops.emit(matmul, g, ops.swap_last_axes(v))
    by_weights = ops.reshape(by_weights, (*by_weights.shape[:-2], *weights.shape[-2:]))
    weighted = ops.apply(E.mul, weights, by_weights)
    expected = ops.emit(reduce_sum, weighted, axes=(weighted.rank - 1,))
    return weights, ops.apply(E.mul, weights, ops.apply(E.sub, by_weights, expected))


def _widened(ops: Ops, values: Sequence[Value]) -> list[Value]:
    return [ops.cast(x, accumulator(x.dtype)) for x in values]


def _gradient_parts(ops: Ops, *inputs: Value, **attrs: Any) -> list[Value]:
    wide = _widened(ops, inputs)
    q, k, v, g = wide[:4]
    weights, by_scores = _weights_and_score_gradient(ops, wide, **attrs)
    by_products = ops.apply(E.mul, by_scores, attrs["scale"])
    weights = ops.broadcast(weights, by_scores.shape)
    found = [
        ops.emit(matmul, by_products, k),
        ops.emit(matmul, ops.swap_last_axes(by_products), q),
        ops.emit(matmul, ops.swap_last_axes(weights), g),
    ]
    pairs = zip((ops.cast(by_x, inputs[0].dtype) for by_x in found), (q, k, v), strict=True)
    return [ops.reshape(by_x, (*by_x.shape[:-2], *x.shape[-2:])) for by_x, x in pairs]


def _attention_gradient(
    ops: Ops, g: Value, result: Value, *inputs: Value, **attrs: Any
) -> list[Value]:
    operands = [*inputs[:3], g, *inputs[3:]]
    cotangents = list(ops.emit_all(attention_gradient, operands, attrs))
    if len(inputs) > 3:
        # This does hold all scores, and is dropped unless the bias is differentiated.
        by_scores = _weights_and_score_gradient(ops, _widened(ops, operands), **attrs)[1]
        cotangents.append(ops.cast(by_scores, g.dtype))
    return cotangents


def _batching(ops: Ops, batch: Batch, *inputs: Value, **attrs: Any) -> tuple[Value, ...]:
    # A bias can't add axes to the scores, so the queries bring the batch.
    inputs = (*batch.filled(ops, inputs[:1]), *inputs[1:])
    aligned = batch._replace(flags=(True, *batch.flags[1:])).aligned(ops, inputs)
    return ops.emit_all(batch.op, aligned, attrs)


def _loops(shapes: Shapes, results: int, causal: bool) -> Iterator[Loop]:
    """A causal query needs to know its place, so those stay together."""
    batch = range(len(shapes[-1]) - 2)
    query, key = (*batch, None if causal else "query", None), (*batch, None, None)
    inputs = [query, key, key, *[query] * (len(shapes) - results - 3)]
    return labelled(shapes, [*inputs, *(query, key, key)[:results]], results)


def _flops(k: TensorType, result: TensorType, depth: Dim, causal: bool) -> Dim:
    """Of products over all scores, whose depths add up to `depth`."""
    queries, keys = result.shape[-2], k.shape[-2]
    side = dims.minimum(queries, keys)
    twice = side * (side + 1) + 2 * (queries - side) * keys if causal else 2 * queries * keys
    return dims.product(result.shape[:-2]) * twice * depth


def scoring(
    scale: float, causal: bool = False, zero_masked: bool = False, zero_nan: bool = False
) -> dict[str, Any]:
    """The attributes of `attention`."""
    return {"scale": scale, "causal": causal, "zero_masked": zero_masked, "zero_nan": zero_nan}


#: softmax(q @ kᵀ * scale + bias) @ v, with keys and values one to a row. If `causal`, query i sees
#: keys 0 to i, and a NaN or an infinity in the other keys and values may or may not reach it.
#: A query whose scores are all -inf gives zeros if `zero_masked`, and otherwise NaN.
#: If `zero_nan`, weights that would be NaN, for that reason or another, are 0.
attention = Primitive(
    "attention",
    ("q", "k", "v", "bias?"),
    _attention_type,
    _attention,
    attrs=_ATTRS,
    dtypes=FLOATS,
    gradient=_attention_gradient,
    batching=_batching,
    sharding=Sharding(lambda shapes, *, causal, **_: _loops(shapes, 1, causal)),
    flops=lambda q, k, v, *rest, causal, **_: _flops(
        k, rest[-1], k.shape[-1] + v.shape[-1], causal
    ),
    samples=[
        Sample([(2, 3, 7, 8), (2, 3, 19, 8), (2, 3, 19, 20), (2, 1, 1, 19)], scoring(0.3)),
        Sample([(2, 31, 5), (1, 4, 5), (4, 3), (31, 1)], scoring(-0.5, zero_masked=True)),
        Sample([(9, 4), (7, 4), (2, 7, 3)], scoring(0.5, causal=True)),
        Sample([(3, 4), (0, 4), (0, 2)], scoring(1.0)),
    ],
)

#: The cotangents of q, k and v, each with all the batch axes, given that of attention's result.
attention_gradient: Primitive = Primitive(
    "attention_gradient",
    ("q", "k", "v", "g", "bias?"),
    _gradient_type,
    _gradients,
    attrs=_ATTRS,
    dtypes=FLOATS,
    decompose=_gradient_parts,
    batching=_batching,
    sharding=Sharding(lambda shapes, *, causal, **_: _loops(shapes, 3, causal)),
    flops=lambda q, k, v, *rest, causal, **_: _flops(
        k, rest[-3], 3 * k.shape[-1] + 2 * v.shape[-1], causal
    ),
    samples=[
        Sample([(2, 7, 3), (1, 9, 3), (9, 5), (2, 7, 5), (2, 1, 9)], scoring(0.3, False, True)),
        Sample([(9, 4), (7, 4), (2, 7, 3), (9, 3)], scoring(-0.5, causal=True)),
        Sample([(3, 4), (0, 4), (0, 2), (3, 2)], scoring(1.0)),
        Sample([(0, 4), (3, 4), (3, 2), (0, 2)], scoring(1.0)),
    ],
)
