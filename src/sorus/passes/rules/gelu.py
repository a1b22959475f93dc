"""Recognize GELU in its erf and tanh forms, however the products are grouped."""

import math

from sorus import primitives as P
from sorus.ir.graph import Node, Value
from sorus.passes.rules.common import near, squared
from sorus.rewrite import Pattern, any_of, node, rule, var

_X = var("x")
_SLOPE = math.sqrt(2 / math.pi)
_BEND = 0.044715


def _scaled(a: Pattern, factor: float) -> Pattern:
    return any_of(node(P.mul, a, near(factor)), node(P.div, a, near(1 / factor)))


def _scaled_product(a: Pattern, b: Pattern, factor: float) -> Pattern:
    return any_of(
        _scaled(node(P.mul, a, b), factor),
        node(P.mul, _scaled(a, factor), b),
        node(P.mul, a, _scaled(b, factor)),
    )


def _quadratic(factor: float) -> Pattern:
    return any_of(_scaled(squared(_X), factor), node(P.mul, _scaled(_X, factor), _X))


def _cubic(factor: float) -> Pattern:
    return any_of(
        _scaled(any_of(node(P.mul, squared(_X), _X), node(P.pow_, _X, near(3))), factor),
        node(P.mul, _quadratic(factor), _X),
        node(P.mul, _scaled(_X, factor), squared(_X)),
    )


def _gated(curve: Pattern) -> Pattern:
    """x * (1 + curve) / 2."""
    return any_of(
        _scaled_product(node(P.add, curve, near(1)), _X, 0.5),
        node(P.mul, node(P.add, _scaled(curve, 0.5), near(0.5)), _X),
    )


@rule(_gated(node(P.erf, _scaled(_X, math.sqrt(0.5)))))
def recognize_gelu(ops: P.Ops, root: Node, x: Value) -> Value:
    # A scalar with more axes than `x` adds leading ones.
    return ops.reshape(ops.emit(P.gelu, x), root.output.shape)


_TANH_ARGUMENT = any_of(
    _scaled(node(P.add, _X, _cubic(_BEND)), _SLOPE),
    _scaled_product(_X, node(P.add, _quadratic(_BEND), near(1)), _SLOPE),
    node(P.mul, _X, node(P.add, _quadratic(_BEND * _SLOPE), near(_SLOPE))),
    node(P.add, _scaled(_X, _SLOPE), _cubic(_BEND * _SLOPE)),
)


@rule(_gated(node(P.tanh, _TANH_ARGUMENT)))
def recognize_gelu_tanh(ops: P.Ops, root: Node, x: Value) -> Value:
    return ops.reshape(ops.emit(P.gelu_tanh, x), root.output.shape)


RULES = [recognize_gelu, recognize_gelu_tanh]
