"""Recognize softmax(q @ kᵀ * scale + bias) @ v."""

import math

import numpy as np

from sorus import primitives as P
from sorus.ir.core import scalar_of
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Node, Value
from sorus.passes.rules.common import producer
from sorus.primitives.attention import scoring
from sorus.rewrite import any_of, node, rule, scalar

_PRODUCT = node(P.matmul, "q", "keys").named("product").used_once()
_SCORES = (
    any_of(_PRODUCT, node(P.mul, _PRODUCT, scalar()), node(P.div, _PRODUCT, scalar()))
    .named("scores")
    .used_once()
)
_WEIGHTS = node(P.softmax, any_of(_SCORES, node(P.add, _SCORES, "bias").used_once()))


@rule(node(P.matmul, _WEIGHTS.named("weights").used_once(), "v"))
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
    # Neither the scale nor the bias may add to the shape of the scores.
    if weights.shape != product.shape or producer(weights).attrs["axes"] != (weights.rank - 1,):
        return None
    (q, on_q), (keys, on_keys), (unscaled, on_scores) = map(_split_scale, (q, keys, scores))
    scale = on_q * on_keys * on_scores
    limits = np.finfo(accumulator(q.dtype))
    if unscaled is not product or not float(limits.tiny) <= abs(scale) <= float(limits.max):
        return None
    inputs = [q, ops.swap_last_axes(keys), v, *([bias] if bias else [])]
    return ops.emit(P.attention, *inputs, **scoring(scale))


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


RULES = [recognize_attention]
