"""Activation functions, and dropout. Each passes a NaN on."""

import numpy as np

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir import core
from sorus.ir.dtypes import FLOATS, boolean
from sorus.ir.graph import Value

_GELUS = {"none": P.gelu, "tanh": P.gelu_tanh}


def _where_negative(ops: NodeOps, x: Value, replacement: Value) -> Value:
    return ops.apply(P.where, ops.apply(P.less, x, 0), replacement, x)


@converts("Relu")
def relu(ops: NodeOps, x: Value) -> Value:
    return ops.apply(P.maximum, x, 0)


@converts("LeakyRelu")
def leaky_relu(ops: NodeOps, x: Value, *, alpha: float) -> Value:
    return _where_negative(ops, x, ops.apply(P.mul, x, alpha))


@converts("PRelu")
def prelu(ops: NodeOps, x: Value, slope: Value) -> Value:
    return _where_negative(ops, x, ops.apply(P.mul, x, ops.fitted(slope, x.shape)))


@converts("Elu")
def elu(ops: NodeOps, x: Value, *, alpha: float) -> Value:
    return _where_negative(ops, x, ops.apply(P.mul, ops.apply(P.expm1, x), alpha))


@converts("Clip")
def clip(ops: NodeOps, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    for op, bound, sign in ((P.maximum, min, -1), (P.minimum, max, 1)):
        if bound:
            x = ops.apply(op, x, ops.cast(ops.as_scalar(bound, "a bound"), x.dtype))
        elif x.dtype in FLOATS:
            # The default bounds are finite, so they do clip an infinity.
            largest = np.nextafter(np.array(np.inf, x.dtype), np.zeros((), x.dtype))
            x = ops.apply(op, x, sign * float(largest))
    return x


@converts("HardSigmoid")
def hard_sigmoid(ops: NodeOps, x: Value, *, alpha: float, beta: float) -> Value:
    line = ops.apply(P.add, ops.apply(P.mul, x, alpha), beta)
    return ops.apply(P.minimum, ops.apply(P.maximum, line, 0), 1)


@converts("HardSwish")
def hard_swish(ops: NodeOps, x: Value) -> Value:
    return ops.apply(P.mul, x, hard_sigmoid(ops, x, alpha=1 / 6, beta=0.5))


@converts("Gelu")
def gelu(ops: NodeOps, x: Value, *, approximate: str) -> Value:
    if approximate not in _GELUS:
        raise UnsupportedError(f"approximate={approximate!r} is not supported")
    return ops.apply(_GELUS[approximate], x)


@converts("Softplus")
def softplus(ops: NodeOps, x: Value) -> Value:
    # log(1 + exp(x)) as it stands would overflow.
    decay = ops.apply(P.exp, ops.apply(P.neg, ops.apply(P.abs_, x)))
    return ops.apply(P.add, relu(ops, x), ops.apply(P.log1p, decay))


@converts("Dropout")
def dropout(
    ops: NodeOps,
    x: Value,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    seed: int = 0,
) -> list[Value]:
    if training_mode and core.scalar_of(training_mode) != 0:
        raise UnsupportedError("training_mode must be a constant false")
    if ops.output_count == 1:
        return [x]
    return [x, ops.broadcast(ops.scalar(1, boolean if ops.opset >= 10 else x.dtype), x.shape)]
