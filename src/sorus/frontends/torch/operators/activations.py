"""Activations and softmax, forward and backward."""

import math

from sorus import primitives as P
from sorus.frontends.compose.classification import log_probabilities
from sorus.frontends.compose.terms import where
from sorus.frontends.torch.node_ops import NodeOps
from sorus.frontends.torch.operators.elementwise import pointwise
from sorus.frontends.torch.registry import converts
from sorus.ir.graph import Value
from sorus.primitives.rules import Term, apply

pointwise("relu")(lambda x: apply(P.relu, x))
pointwise("sigmoid")(lambda x: apply(P.sigmoid, x))
pointwise("silu")(lambda x: x * apply(P.sigmoid, x))
pointwise("leaky_relu")(lambda x, slope: where(x > 0, x, x * slope))
pointwise("threshold_backward")(lambda g, x, threshold: where(x <= threshold, 0, g))
pointwise("sigmoid_backward")(lambda g, y: g * (y * (1 - y)))
pointwise("tanh_backward")(lambda g, y: g * (1 - y * y))


@pointwise("elu")
def elu(x: Term, alpha: Term, scale: Term, input_scale: Term) -> Term:
    return where(x > 0, x * scale, apply(P.expm1, x * input_scale) * (alpha * scale))


@pointwise("gelu")
def gelu(x: Term, *, approximate: str) -> Term:
    return apply(P.gelu_tanh if approximate == "tanh" else P.gelu, x)


@pointwise("gelu_backward")
def gelu_backward(g: Term, x: Term, *, approximate: str) -> Term:
    return g * apply(P.gelu_tanh_slope if approximate == "tanh" else P.gelu_slope, x)


def _rows(ops: NodeOps, x: Value, dim: int) -> tuple[Term, tuple[int]]:
    x, axis = ops.along(ops.fitted(x), dim)
    return ops.wide(x), (axis,)


@converts("_softmax")
def softmax(ops: NodeOps, x: Value, dim: int, half_to_float: bool) -> Value:
    rows, axes = _rows(ops, x, dim)
    return rows.emit(P.softmax, axes=axes).value


@converts("_safe_softmax")
def safe_softmax(ops: NodeOps, x: Value, dim: int, dtype: object) -> Value:
    """A row of only -inf gives zeros."""
    rows, axes = _rows(ops, ops.value(x), dim)
    is_masked = rows.emit(P.reduce_max, axes=axes).equals(-math.inf)
    return where(is_masked, 0, rows.emit(P.softmax, axes=axes)).value


@converts("_log_softmax")
def log_softmax(ops: NodeOps, x: Value, dim: int, half_to_float: bool) -> Value:
    rows, axes = _rows(ops, x, dim)
    return log_probabilities(rows, axes=axes).value


@converts("_softmax_backward_data")
def softmax_backward(ops: NodeOps, g: Value, y: Value, dim: int, dtype: object) -> Value:
    (by_y, axes), (weights, _) = _rows(ops, g, dim), _rows(ops, y, dim)
    return (weights * (by_y - (by_y * weights).emit(P.reduce_sum, axes=axes))).value
