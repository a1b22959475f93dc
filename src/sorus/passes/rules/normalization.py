"""Recognize layer normalization and softmax."""

import math

from sorus import primitives as P
from sorus.ir import dims
from sorus.ir.core import scalar_of
from sorus.ir.graph import Node, Value
from sorus.passes.rules.common import is_near, near, producer, squared
from sorus.rewrite import Pattern, any_of, node, rule, scalar


def _quotient(dividend: Pattern, divisor: Pattern) -> Pattern:
    reciprocal = any_of(node(P.div, near(1), divisor), node(P.pow_, divisor, near(-1)))
    return any_of(node(P.div, dividend, divisor), node(P.mul, dividend, reciprocal))


def _mean(x: Pattern | str, name: str) -> Pattern:
    """A mean of `x`, or its sum over a count. `name` is bound to the reduction."""
    total = node(P.reduce_sum, x).named(name)
    averaged = any_of(node(P.div, total, scalar()), node(P.mul, total, scalar()))
    return any_of(node(P.reduce_mean, x).named(name), averaged.where(_divides_by_count))


def _divides_by_count(mean: Value) -> bool:
    scaling = producer(mean)
    total, factor = sorted(scaling.inputs, key=lambda value: scalar_of(value) is not None)
    reduction = producer(total)
    count = dims.product(reduction.inputs[0].shape[axis] for axis in reduction.attrs["axes"])
    if not isinstance(count, int) or count == 0:
        return False
    return scalar_of(factor) == count if scaling.op is P.div else is_near(factor, 1 / count)


_CENTRED = node(P.sub, "x", _mean("x", "first")).named("centred")
_VARIANCE = node(P.add, _mean(squared("centred"), "second"), scalar(name="epsilon"))
_DEVIATION = any_of(node(P.sqrt, _VARIANCE), node(P.pow_, _VARIANCE, near(0.5)))


@rule(
    any_of(
        _quotient(_CENTRED, _DEVIATION),
        node(P.mul, _CENTRED, node(P.pow_, _VARIANCE, near(-0.5))),
    )
)
def recognize_layer_norm(
    ops: P.Ops, root: Node, x: Value, first: Value, second: Value, epsilon: Value, **_: Value
) -> Value | None:
    axes, number = producer(first).attrs["axes"], scalar_of(epsilon)
    assert number is not None
    # A scalar with more axes than `x` would renumber them.
    if root.output.shape != x.shape or producer(second).attrs["axes"] != axes:
        return None
    if not 0 <= number < math.inf:
        return None
    return ops.emit(P.layer_norm, x, axes=axes, epsilon=float(number))


# Without the maximum taken out, the quotient overflows where softmax doesn't, so it stays as is.
_WEIGHTS = node(P.exp, node(P.sub, "x", node(P.reduce_max, "x").named("peak"))).named("weights")


@rule(_quotient(_WEIGHTS, node(P.reduce_sum, "weights").named("total")))
def recognize_softmax(
    ops: P.Ops, root: Node, x: Value, peak: Value, total: Value, **_: Value
) -> Value | None:
    axes = producer(peak).attrs["axes"]
    if root.output.shape != x.shape or producer(total).attrs["axes"] != axes:
        return None
    return ops.emit(P.softmax, x, axes=axes)


RULES = [recognize_layer_norm, recognize_softmax]
