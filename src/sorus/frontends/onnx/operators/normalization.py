"""Softmax, and the normalizations. Their statistics are taken in at least float32."""

import math
from collections.abc import Sequence

from onnx import TensorProto

from sorus import primitives as P
from sorus.errors import ModelError, TypingError
from sorus.frontends.compose import normalization as N
from sorus.frontends.compose.indexing import with_shape
from sorus.frontends.compose.terms import cast, magnitude, reshaped, where
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.frontends.onnx.tensors import dtype_of
from sorus.ir.dtypes import FLOATS, DType, accumulator, f32, f64
from sorus.ir.graph import Value
from sorus.primitives.rules import Term
from sorus.rewrite.patterns import Match, node

_SHIFTED = node(P.sub, "scores", node(P.reduce_max, "scores")).named("shifted")
_TOTAL = node(P.reduce_sum, node(P.exp, _SHIFTED))


def _softmax_axes(ops: NodeOps, x: Value, axis: int) -> tuple[int, ...]:
    first = ops.axis(axis, x.rank)
    return (first,) if ops.opset >= 13 else tuple(range(first, x.rank))


@converts("Softmax")
def softmax(ops: NodeOps, x: Value, *, axis: int) -> Value:
    return ops.emit(P.softmax, x, axes=_softmax_axes(ops, x, axis))


def precise_log_softmax(ops: NodeOps, wide: Value, axes: tuple[int, ...]) -> Value:
    """ONNX's tests ask for a small relative error even where a probability is nearly 1."""
    shifted = ops.apply(P.sub, wide, ops.emit(P.reduce_max, wide, axes=axes))
    return ops.apply(P.sub, shifted, _log_of_total(ops, shifted, axes))


@converts("Log")
def log(ops: NodeOps, x: Value) -> Value:
    """A LogSoftmax that a model spells out is as precise as the operator."""
    for values, nodes in _TOTAL.matches(x, Match({}, ())):
        axes = nodes[0].attrs["axes"]
        if nodes[-1].attrs["axes"] == axes:
            wide = ops.cast(values["shifted"], accumulator(x.dtype))
            return ops.cast(_log_of_total(ops, wide, axes), x.dtype)
    return ops.apply(P.log, x)


def _log_of_total(ops: NodeOps, shifted: Value, axes: tuple[int, ...]) -> Value:
    # The greatest element adds exactly 1 to the sum. Kept apart, it can't swamp the tiny terms.
    is_greatest = ops.apply(P.equal, shifted, 0)
    lesser = ops.apply(P.where, is_greatest, 0, ops.apply(P.exp, shifted))
    ties = ops.apply(
        P.sub, ops.emit(P.reduce_sum, ops.cast(is_greatest, shifted.dtype), axes=axes), 1
    )
    rest = ops.apply(P.add, ops.emit(P.reduce_sum, lesser, axes=axes), ties)
    return ops.apply(P.log1p, rest)


@converts("LogSoftmax")
def log_softmax(ops: NodeOps, x: Value, *, axis: int) -> Value:
    wide = ops.cast(x, accumulator(x.dtype))
    return ops.cast(precise_log_softmax(ops, wide, _softmax_axes(ops, x, axis)), x.dtype)


def _widened(ops: NodeOps, x: Value, stash_type: int = TensorProto.FLOAT) -> Term:
    """A stash type can only add precision."""
    return cast(Term(ops, x), f64 if _stash(stash_type) == f64 else accumulator(x.dtype))


def _stash(stash_type: int) -> DType:
    if dtype_of(stash_type) not in FLOATS:
        raise ModelError(f"stash_type={stash_type} is not a type of floats")
    return dtype_of(stash_type)


def _with_channels(x: Value) -> Value:
    if x.rank < 2:
        raise TypingError(f"the input needs an axis of channels, and is {x.type}")
    return x


def _scaled(normal: Term, scale: Value, bias: Value) -> Term:
    """With a scale and a bias for each index of axis 1."""
    factor, shift = (
        N.per_channel(with_shape(normal.ops, x, normal.value.shape[1:2], name), normal)
        for x, name in ((scale, "the scale"), (bias, "the bias"))
    )
    return normal * factor + shift


@converts("BatchNormalization")
def batch_normalization(
    ops: NodeOps,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    if x.rank == 0:
        raise TypingError("the input can't be a scalar")
    dtype = f64 if f64 in (x.dtype, scale.dtype, mean.dtype) else f32
    wide = reshaped(cast(Term(ops, x), dtype), x.shape + (1,) * (x.rank == 1))
    features = wide.value.shape[1 : 2 if spatial else None]
    ones = (1,) * (wide.value.rank - 1 - len(features))
    gain, shift, *running = (
        reshaped(
            cast(Term(ops, with_shape(ops, p, features, "a parameter")), dtype), features + ones
        )
        for p in (scale, bias, mean, variance)
    )
    # Before opset 14, it is the further outputs that ask for training.
    if not training_mode and (ops.opset >= 14 or ops.output_count == 1):
        factor = gain / (running[1] + epsilon).emit(P.sqrt)
        result = wide * factor + (shift - running[0] * factor)
        return [reshaped(cast(result, x.dtype), x.shape).value]
    axes = N.across_batch(wide) if spatial else (0,)
    result = N.standardized(wide, axes, epsilon) * gain + shift
    seen = N.moments(wide, axes)
    moved = [old * momentum + new * (1 - momentum) for old, new in zip(running, seen, strict=True)]
    statistics = [reshaped(cast(term, mean.dtype), features) for term in (*moved, *seen)]
    return [term.value for term in (reshaped(cast(result, x.dtype), x.shape), *statistics)]


@converts("LayerNormalization")
def layer_normalization(
    ops: NodeOps,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Value]:
    axes, stash = range(ops.axis(axis, x.rank), x.rank), _stash(stash_type)
    normal = N.standardized(cast(Term(ops, x), f64 if stash == f64 else x.dtype), axes, epsilon)
    result = ops.apply(P.mul, ops.cast(normal.value, x.dtype), ops.fitted(scale, x.shape))
    if bias:
        result = ops.apply(P.add, result, ops.fitted(bias, x.shape))
    if ops.output_count == 1:
        return [result]
    mean, variance = N.moments(_widened(ops, x, stash_type), axes)
    return [result, *(cast(t, stash).value for t in (mean, N.inverse_deviation(variance, epsilon)))]


@converts("RMSNormalization")
def rms_normalization(
    ops: NodeOps, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int
) -> list[Value]:
    """The second result is for the operators of ONNX Runtime that return it."""
    wide = _widened(ops, x, stash_type)
    factor = N.inverse_rms(wide, range(ops.axis(axis, x.rank), x.rank), epsilon)
    result = cast(wide * factor, scale.dtype) * Term(ops, ops.fitted(scale, x.shape))
    return [result.value, cast(factor, _stash(stash_type)).value]


@converts("InstanceNormalization")
def instance_normalization(
    ops: NodeOps, x: Value, scale: Value, bias: Value, *, epsilon: float
) -> Value:
    normal = N.instance_normalized(_widened(ops, _with_channels(x)), epsilon)
    return cast(_scaled(normal, scale, bias), x.dtype).value


@converts("GroupNormalization")
def group_normalization(
    ops: NodeOps,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int = TensorProto.FLOAT,
) -> Value:
    if num_groups < 1:
        raise ModelError(f"num_groups must be at least 1, not {num_groups}")
    grouped = N.in_groups(_widened(ops, _with_channels(x), stash_type), num_groups)
    normal = N.instance_normalized(grouped, epsilon)
    # Before opset 21 there is a scale for each group, and not for each channel.
    result = _scaled(normal if ops.opset < 21 else reshaped(normal, x.shape), scale, bias)
    return reshaped(cast(result, x.dtype), x.shape).value


@converts("MeanVarianceNormalization")
def mean_variance_normalization(
    ops: NodeOps, x: Value, *, axes: Sequence[int], epsilon: float = 1e-9
) -> Value:
    wide, chosen = _widened(ops, x), sorted(ops.axis(axis, x.rank) for axis in axes)
    mean, variance = N.moments(wide, chosen or range(x.rank))
    return cast((wide - mean) / (variance.emit(P.sqrt) + epsilon), x.dtype).value


@converts("LpNormalization")
def lp_normalization(ops: NodeOps, x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise ModelError(f"p must be 1 or 2, not {p}")
    wide, axes = _widened(ops, x), (ops.axis(axis, x.rank),)
    # Over the greatest magnitude, the sum neither overflows nor vanishes.
    peak = magnitude(wide.emit(P.stop_gradient)).emit(P.reduce_max, axes=axes)
    unit = wide / where((peak > 0) & (peak < math.inf), peak, 1)
    total = (magnitude(unit) if p == 1 else unit * unit).emit(P.reduce_sum, axes=axes)
    total = where(total.equals(0), 1, total)
    return cast(unit / (total if p == 1 else total.emit(P.sqrt)), x.dtype).value
