"""Recognize softmax(q @ kᵀ * scale + bias) @ v."""

import math

import numpy as np

from sorus import primitives as P
from sorus.ir.core import literal_of, scalar_of
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Node, Value
from sorus.passes.rules.common import filled_with, producer, unchecked
from sorus.passes.rules.views import merge_transposes
from sorus.primitives.attention import scoring
from sorus.primitives.shapes import aligned, with_size
from sorus.rewrite import any_of, node, rule, scalar

_PRODUCT = node(P.matmul, "q", "keys").named("product").used_once()
_SCORES = (
    any_of(_PRODUCT, node(P.mul, _PRODUCT, scalar()), node(P.div, _PRODUCT, scalar()))
    .named("scores")
    .used_once()
)
_BIASED = any_of(_SCORES, node(P.add, _SCORES, "bias").used_once())
_WEIGHTS = node(P.softmax, _BIASED).named("weights")
#: How PyTorch's exporter gives zeros to a query that sees no key.
_GUARDED = node(
    P.where,
    node(P.not_equal, "weights", "weights").used_once(),
    filled_with(0.0),
    _WEIGHTS.where(lambda weights: len(weights.users) == 2),
)


@rule(node(P.matmul, any_of(_WEIGHTS, _GUARDED).used_once(), "v"))
def recognize_attention(
    ops: P.Ops,
    root: Node,
    q: Value,
    keys: Value,
    v: Value,
    product: Value,
    scores: Value,
    weights: Value,
    bias: Value | None = None,
) -> Value | None:
    # Neither the scale, the bias nor the zeros may add to the shape of the scores.
    mixing = root.inputs[0]
    if mixing.shape != product.shape or producer(weights).attrs["axes"] != (weights.rank - 1,):
        return None
    if producer(weights).graph is not root.graph:
        return None
    (q, on_q), (keys, on_keys), (unscaled, on_scores) = map(_split_scale, (q, keys, scores))
    scale = on_q * on_keys * on_scores
    limits = np.finfo(accumulator(q.dtype))
    if unscaled is not product or not float(limits.tiny) <= abs(scale) <= float(limits.max):
        return None
    inputs = [q, ops.swap_last_axes(keys), v, *([bias] if bias and not _is_zeros(bias) else [])]
    return ops.emit(P.attention, *inputs, **scoring(scale, zero_nan=mixing is not weights))


@rule(node(P.reshape, node(P.transpose, node(P.reshape, "x")).named("swapped").used_once()))
def swap_without_flattening(ops: P.Ops, root: Node, x: Value, swapped: Value) -> Value | None:
    """Exporters flatten the batch axes of keys to transpose them, which can take a copy."""
    shape, last = root.output.shape, swapped.rank - 1
    is_swap = producer(swapped).attrs["perm"] == (*range(last - 1), last, last - 1)
    if not is_swap or len(shape) <= swapped.rank or shape[-2:] != swapped.shape[-2:]:
        return None
    unswapped = unchecked(ops, P.reshape, [x], shape=(*shape[:-2], shape[-1], shape[-2]))
    return unswapped and ops.swap_last_axes(unswapped)


@rule(node(P.attention))
def share_repeated_heads(ops: P.Ops, root: Node) -> Value | None:
    """Keys and values that are repeated for a group of heads broadcast instead, with no copy."""
    q, k, v, *bias = root.inputs
    keys, values = _before_repeating(k), _before_repeating(v)
    if not (keys and values and q.shape[:-2] == k.shape[:-2] == v.shape[:-2]):
        return None
    shared = keys.shape[-4]
    if values.shape[-4] != shared:
        return None

    def grouped(x: Value) -> Value:
        shape = aligned(x.shape, q.rank)
        heads = (1, 1) if shape[-3] == 1 else (shared, shape[-3] // shared)
        return ops.reshape(x, (*shape[:-3], *heads, *shape[-2:]))

    result = ops.emit(P.attention, grouped(q), keys, values, *map(grouped, bias), **root.attrs)
    return ops.reshape(result, root.output.shape)


def _before_repeating(x: Value) -> Value | None:
    """For (..., heads, rows, columns), the (..., fewer heads, 1, rows, columns) that it repeats."""
    spread = x.node.inputs[0].node if x.node and x.node.op is P.reshape else None
    if spread is None or spread.op is not P.broadcast or spread.output.rank != x.rank + 1:
        return None
    (source,), shape = spread.inputs, spread.output.shape
    if x.rank < 3 or not all(isinstance(size, int) and size > 0 for size in shape[-4:-2]):
        return None
    is_merged = x.shape == (*shape[:-4], shape[-4] * shape[-3], *shape[-2:])
    return source if is_merged and source.shape == with_size(shape, len(shape) - 3, 1) else None


def _is_zeros(bias: Value) -> bool:
    """Such as a mask that hides nothing. The sign of a score that is 0 changes no weight."""
    literal = literal_of(bias)
    return literal is not None and not literal.read().any()


def _split_scale(value: Value) -> tuple[Value, float]:
    """`value` as a tensor of the same shape, times a finite number other than 0."""
    scaling = value.node
    if scaling and scaling.op in (P.mul, P.div):
        orders = [scaling.inputs, scaling.inputs[::-1]][: 1 + scaling.op.commutative]
        for x, factor in orders:
            number = scalar_of(factor)
            if number and math.isfinite(number) and x.shape == value.shape:
                return x, number if scaling.op is P.mul else 1 / number
    return value, 1.0


RULES = [recognize_attention, swap_without_flattening, merge_transposes, share_repeated_heads]
