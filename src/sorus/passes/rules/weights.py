"""Fold a constant scale and shift for each channel, which is what BatchNorm is, into the weights
and the bias of the convolution or matrix product before it. The new weights are stated as
operations on constants, so the builder defers them and no weight is read here."""

import numpy as np

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.core import literal_of
from sorus.ir.dtypes import accumulator
from sorus.ir.graph import Node, Value
from sorus.ir.literal import SMALL
from sorus.passes.rules.common import producer
from sorus.primitives.shapes import aligned, with_size
from sorus.rewrite import any_of, const, node, rule, var

_PRODUCT = (
    any_of(node(P.conv, var(), const()), node(P.matmul, var(), const()))
    .named("product")
    .used_once()
    # In half precision, a folded constant would lose too much to rounding and range.
    .where(lambda value: accumulator(value.dtype) == value.dtype)
)
_BIASED = node(P.add, _PRODUCT, const("bias")).used_once()
_SCALABLE = any_of(_PRODUCT, _BIASED)


def _channel_axes(product: Value) -> tuple[int, int]:
    """The axis of the output channels: in the result, and in the weights."""
    layer = producer(product)
    return (1, 0) if layer.op is P.conv else (product.rank - 1, layer.inputs[1].rank - 1)


def _is_per_channel(constant: Value, product: Value, *, nonzero: bool = False) -> bool:
    """Whether `constant` is one finite number for each channel of `product`, or one for all."""
    axis, _ = _channel_axes(product)
    ones = (1,) * product.rank
    if aligned(constant.shape, product.rank) not in (
        ones,
        with_size(ones, axis, product.shape[axis]),
    ):
        return False
    literal = literal_of(constant)
    assert literal is not None
    numbers = literal.read()
    return bool(np.isfinite(numbers).all() and (not nonzero or numbers.all()))


@rule(any_of(node(P.mul, _SCALABLE, const("scale")), node(P.div, _SCALABLE, const("scale"))))
def fold_scale_into_weights(
    ops: P.Ops, root: Node, product: Value, scale: Value, bias: Value | None = None
) -> Value | None:
    layer = producer(product)
    x, weights = layer.inputs
    if len(weights.users) > 1 and dims.evaluate(weights.type.size, {}) > SMALL:
        return None  # Shared weights would be stored twice.
    if not _is_per_channel(scale, product, nonzero=root.op is P.div):
        return None
    if bias and not _is_per_channel(bias, product):
        return None
    _, axis = _channel_axes(product)
    factors = ops.reshape(scale, with_size((1,) * weights.rank, axis, scale.type.size))
    inputs = [x, ops.emit(root.op, weights, factors)]
    scaled = ops.append(layer.op, inputs, layer.attrs, [product.type]).output
    return ops.emit(P.add, scaled, ops.emit(root.op, bias, scale)) if bias else scaled


@rule(node(P.sub, _PRODUCT, const("shift")))
def subtract_as_bias(ops: P.Ops, root: Node, product: Value, shift: Value) -> Value | None:
    if not _is_per_channel(shift, product):
        return None
    return ops.emit(P.add, product, ops.emit(P.neg, shift))


@rule(any_of(node(P.add, _BIASED, const("shift")), node(P.sub, _BIASED, const("shift"))))
def fold_shift_into_bias(
    ops: P.Ops, root: Node, product: Value, bias: Value, shift: Value
) -> Value | None:
    if not (_is_per_channel(bias, product) and _is_per_channel(shift, product)):
        return None
    return ops.emit(P.add, product, ops.emit(root.op, bias, shift))


RULES = [fold_scale_into_weights, subtract_as_bias, fold_shift_into_bias]
