"""Activation functions. Each passes a NaN on, unless it is defined by a comparison that fails."""

import numpy as np

from sorus import primitives as P
from sorus.errors import UnsupportedError
from sorus.frontends.compose.terms import cast, magnitude, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir.dtypes import FLOATS, accumulator, f64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term

_GELUS = {"none": P.gelu, "tanh": P.gelu_tanh}


def _where_negative(ops: P.Ops, x: Value, replacement: Value) -> Value:
    return ops.apply(P.where, ops.apply(P.less, x, 0), replacement, x)


@converts("Relu")
def relu(ops: P.Ops, x: Value) -> Value:
    return ops.apply(P.maximum, x, 0)


@converts("LeakyRelu")
def leaky_relu(ops: P.Ops, x: Value, *, alpha: float) -> Value:
    return _where_negative(ops, x, ops.apply(P.mul, x, alpha))


@converts("PRelu")
def prelu(ops: NodeOps, x: Value, slope: Value) -> Value:
    return _where_negative(ops, x, ops.apply(P.mul, x, ops.fitted(slope, x.shape)))


@converts("Elu")
def elu(ops: P.Ops, x: Value, *, alpha: float) -> Value:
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
def hard_sigmoid(ops: P.Ops, x: Value, *, alpha: float, beta: float) -> Value:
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
def softplus(ops: P.Ops, x: Value) -> Value:
    # log(1 + exp(x)) as it stands would overflow.
    decay = ops.apply(P.exp, ops.apply(P.neg, ops.apply(P.abs_, x)))
    return ops.apply(P.add, relu(ops, x), ops.apply(P.log1p, decay))


def _widened(ops: P.Ops, x: Value) -> Term:
    """For a formula of several steps, whose result is rounded once."""
    return cast(Term(ops, x), accumulator(x.dtype) if x.dtype in FLOATS else f64)


@converts("Selu")
def selu(ops: NodeOps, x: Value, *, alpha: float, gamma: float) -> Value:
    return cast(Term(ops, elu(ops, _widened(ops, x).value, alpha=alpha)) * gamma, x.dtype).value


@converts("Celu")
def celu(ops: NodeOps, x: Value, *, alpha: float) -> Value:
    wide = _widened(ops, x)
    return cast(where(wide < 0, (wide / alpha).emit(P.expm1) * alpha, wide), x.dtype).value


@converts("Softsign")
def softsign(ops: P.Ops, x: Value) -> Value:
    wide = _widened(ops, x)
    return cast(wide / (1 + magnitude(wide)), x.dtype).value


@converts("Mish")
def mish(ops: NodeOps, x: Value) -> Value:
    wide = _widened(ops, x)
    return cast(wide * Term(ops, softplus(ops, wide.value)).emit(P.tanh), x.dtype).value


@converts("Swish")
def swish(ops: NodeOps, x: Value, *, alpha: float) -> Value:
    wide = _widened(ops, x)
    return cast(wide * (wide * alpha).emit(P.sigmoid), x.dtype).value


@converts("ThresholdedRelu")
def thresholded_relu(ops: P.Ops, x: Value, *, alpha: float) -> Value:
    return where(_widened(ops, x) > alpha, Term(ops, x), 0).value


@converts("Shrink")
def shrink(ops: NodeOps, x: Value, *, bias: float, lambd: float) -> Value:
    wide = _widened(ops, x)
    return cast(
        where(wide < -lambd, wide + bias, where(wide > lambd, wide - bias, 0)), x.dtype
    ).value
