"""Softmax, and batch and layer normalization."""

from onnx import TensorProto

from sorus import primitives as P
from sorus.errors import TypingError, UnsupportedError
from sorus.frontends.onnx.node_ops import NodeOps
from sorus.frontends.onnx.registry import converts
from sorus.ir.dtypes import accumulator, f32, f64
from sorus.ir.graph import Value
from sorus.ir.primitive import describe


def _softmax_axes(ops: NodeOps, x: Value, axis: int) -> tuple[int, ...]:
    first = ops.axis(axis, x.rank)
    return (first,) if ops.opset >= 13 else tuple(range(first, x.rank))


@converts("Softmax")
def softmax(ops: NodeOps, x: Value, *, axis: int) -> Value:
    return ops.emit(P.softmax, x, axes=_softmax_axes(ops, x, axis))


@converts("LogSoftmax")
def log_softmax(ops: NodeOps, x: Value, *, axis: int) -> Value:
    axes, wide = _softmax_axes(ops, x, axis), ops.cast(x, accumulator(x.dtype))
    shifted = ops.apply(P.sub, wide, ops.emit(P.reduce_max, wide, axes=axes))
    # The greatest element adds exactly 1 to the sum. Kept apart, it can't swamp the tiny terms.
    is_greatest = ops.apply(P.equal, shifted, 0)
    lesser = ops.apply(P.where, is_greatest, 0, ops.apply(P.exp, shifted))
    ties = ops.apply(P.sub, ops.emit(P.reduce_sum, ops.cast(is_greatest, wide.dtype), axes=axes), 1)
    rest = ops.apply(P.add, ops.emit(P.reduce_sum, lesser, axes=axes), ties)
    return ops.cast(ops.apply(P.sub, shifted, ops.apply(P.log1p, rest)), x.dtype)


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
) -> Value:
    if training_mode:
        raise UnsupportedError("training_mode is not supported")
    wide = f64 if f64 in (x.dtype, scale.dtype, mean.dtype) else f32
    features = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    for parameter in (scale, bias, mean, variance):
        if parameter.rank != len(features) or x.rank == 0:
            raise TypingError(f"a parameter of type {parameter.type} doesn't suit {x.type}")
        message = (
            "a parameter has shape ",
            *describe(parameter.shape),
            ", not ",
            *describe(features),
        )
        for have, want in zip(parameter.shape, features, strict=True):
            ops.require_zero(have - want, message)
    scale, bias, mean, variance = (ops.cast(p, wide) for p in (scale, bias, mean, variance))
    factor = ops.apply(P.div, scale, ops.apply(P.sqrt, ops.apply(P.add, variance, epsilon)))
    shift = ops.apply(P.sub, bias, ops.apply(P.mul, mean, factor))
    ones = (1,) * (x.rank - 1 - len(features))
    factor, shift = (ops.fitted(ops.reshape(p, p.shape + ones), x.shape) for p in (factor, shift))
    return ops.cast(ops.apply(P.add, ops.apply(P.mul, ops.cast(x, wide), factor), shift), x.dtype)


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
    if stash_type != TensorProto.FLOAT:
        raise UnsupportedError(f"stash_type={stash_type} is not supported")
    axes = tuple(range(ops.axis(axis, x.rank), x.rank))
    normalized = ops.emit(P.layer_norm, x, axes=axes, epsilon=epsilon)
    result = ops.apply(P.mul, normalized, ops.fitted(scale, x.shape))
    if bias:
        result = ops.apply(P.add, result, ops.fitted(bias, x.shape))
    if ops.output_count == 1:
        return [result]
    stashed = ops.cast(x, f32)
    mean = ops.emit(P.reduce_mean, stashed, axes=axes)
    centred = ops.apply(P.sub, stashed, mean)
    variance = ops.emit(P.reduce_mean, ops.apply(P.mul, centred, centred), axes=axes)
    deviation = ops.apply(P.sqrt, ops.apply(P.add, variance, epsilon))
    return [result, mean, ops.apply(P.div, 1, deviation)]
